"""A paper's table."""

from pathlib import Path

import pandas as pd
import pytest

import formulareg as fr

grunfeld = pd.read_csv(Path(__file__).parents[2] / "data/grunfeld.csv")


@pytest.fixture(scope="module")
def fits():
    formulas = [
        "invest ~ value",
        "invest ~ value * capital + C(year)",
        "invest ~ value + capital | firm",
        "invest ~ value + capital | firm + year",
    ]
    return [fr.fit(formula, grunfeld, cluster="firm") for formula in formulas]


def test_a_table_with_fixed_effects(fits):
    labels = {"value": "Value", "capital": "Capital", "year": "Year", "nobs": "N"}
    table = fr.table(
        fits, drop=["year", "Intercept"], labels=labels, stats=["nobs", "rsquared"], digits=3
    )
    frame = table.to_frame()
    assert list(frame.columns) == ["(1)", "(2)", "(3)", "(4)"]
    rows = ["Value", "", "Capital", "", "Value × Capital", ""]
    assert list(frame.index) == [*rows, "Year fixed effects", "firm fixed effects", "N", "R²"]
    assert list(frame.loc["Year fixed effects"]) == ["No", "Yes", "No", "Yes"]
    assert list(frame.loc["firm fixed effects"]) == ["No", "No", "Yes", "Yes"]
    assert list(frame.iloc[1]) == [f"({r.bse['value']:.3f})" for r in fits]
    assert list(frame.loc["R²"]) == [f"{r.rsquared:.3f}" for r in fits]
    assert frame.loc["Capital", "(1)"] == "" and r"Value $\times$ Capital" in table.to_latex()


@pytest.mark.parametrize(
    "choice, rows",
    [
        ({"keep": ["capital", "value"]}, ["capital", "value"]),
        ({"keep": "capital : value"}, ["value:capital"]),
        ({"keep": "^val"}, ["value", "value:capital"]),
        ({"keep": "C(year)", "drop": "19[45]|193[6-8]"}, ["C(year)[T.1939]"]),
        ({"keep": "C(year)[T.1939]", "labels": {"year": "Year"}}, ["Year: 1939"]),
    ],
)
def test_rows_are_chosen_by_name_term_or_pattern(fits, choice, rows):
    assert [row[0] for row in fr.table(fits, **choice).sections[0] if row[0]] == rows


def test_responses_that_differ_are_always_named():
    fits = [fr.fit(f"{y} ~ value", grunfeld) for y in ("invest", "capital")]
    assert fr.table(fits, stats=[]).sections[1] == [["Response", "invest", "capital"]]


@pytest.mark.parametrize(
    "options, message",
    [
        ({"keep": "valeu"}, "Did you mean 'value'"),
        ({"drop": "("}, "no coefficient or term"),
        ({"stats": "R2"}, "These results have .*rsquared"),
        ({"digits": -1}, "whole number"),
        ({"labels": ["a"]}, "takes a dict"),
    ],
)
def test_mistakes(fits, options, message):
    with pytest.raises(fr.DataError, match=message):
        fr.table(fits, **options)


def test_mixed_models_show_their_variances():
    firms = fr.load_dataset("grunfeld")
    terms = ["", "+ (1 | firm)", "+ (1 | firm) + (1 | year)"]
    fits = [fr.fit(f"invest ~ value + capital {each}", firms) for each in terms]
    table = fr.table(fits, digits=1, labels={"Levels of firm": "Firms"})
    assert table.sections[1] == [  # As in lme4.
        ["SD Intercept | firm", "", "82.1", "82.4"],
        ["SD Intercept | year", "", "", "5.4"],
        ["SD residual", "", "50.3", "50.0"],
        ["Firms", "", "11", "11"],
        ["Levels of year", "", "", "20"],
    ]
