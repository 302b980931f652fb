import io
import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import formulareg as fr
from formulareg.cli import main
from formulareg.methods import METHODS
from tests.random_models import for_method

FORMULA = "sales ~ TV * radio + C(diet)"
COMMAND = [sys.executable, "-m", "formulareg"]


@pytest.fixture
def run(simulated, tmp_path, monkeypatch, capfd):
    """Runs a command beside data.csv, and gives its status, output and errors."""
    monkeypatch.chdir(tmp_path)
    simulated.to_csv("data.csv", index=False)

    def run(*words, stdin=""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        return main(words), *capfd.readouterr()

    return run


def exactly(text):
    return pd.read_csv(io.StringIO(text), dtype=str, keep_default_na=False)


@pytest.mark.parametrize("method", METHODS)
def test_fit_save_and_predict(run, simulated, method):
    formula = for_method(FORMULA, method, "I(radio // 10)")
    expected = fr.fit(formula, "data.csv", method, weights="newspaper")
    printed = run(
        "fit", formula, "data.csv", "--method", method, "--weights", "newspaper", "--save", "m.json"
    )
    assert printed == (0, f"{expected}\n", "")
    predicted = exactly(run("predict", "m.json", "data.csv")[1])
    assert (
        list(predicted) == ["fit"]
        and predicted.fit.map(float).tolist() == expected.predict("data.csv").tolist()
    )


@pytest.mark.parametrize(
    "words, settings",
    [
        ("--method quantile --q 0.9", {"method": "quantile", "q": 0.9}),
        (
            "--method knn --k cv --no-standardize --metric 3",
            {"method": "knn", "k": "cv", "standardize": False, "metric": 3},
        ),
        (
            "--method gd --batch-size 8 --tol none --epochs 3",
            {"method": "gd", "batch_size": 8, "tol": None, "epochs": 3},
        ),
        ("--cov-type HAC --lags 2", {"cov_type": "HAC", "lags": 2}),
        ("--cluster newspaper", {"cluster": "newspaper"}),
    ],
)
def test_options_reach_the_fit(run, words, settings):
    assert (
        run("fit", FORMULA, "data.csv", *words.split())[1]
        == f"{fr.fit(FORMULA, 'data.csv', **settings)}\n"
    )


def test_formats_validation_and_plot(run, tmp_path):
    expected = fr.fit(FORMULA, "data.csv")
    for form in ("markdown", "latex", "html"):
        assert (
            run("fit", FORMULA, "data.csv", "--format", form)[1].strip()
            == getattr(expected.summary(), f"to_{form}")()
        )
    status, text, _ = run(
        "fit", FORMULA, "data.csv", "--format", "json", "--validate", "--plot", "p.png"
    )
    figures = json.loads(text)
    assert (
        status == 0
        and figures["params"] == expected.params.to_dict()
        and figures["validation"]["ok"]
    )
    assert (tmp_path / "p.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.filterwarnings("ignore:The prediction is NaN")
def test_predict_keeps_every_row_and_copies_columns(run):
    run("fit", "sales + newspaper ~ TV + diet", "data.csv", "--save", "m.json")
    new = 'id;TV;diet\n007;1,5;zero\n"a;b";;zero\n008;3;new\n'
    words = "predict m.json - --keep id --interval prediction --unseen nan --decimal ,".split()
    table = exactly(run(*words, stdin=new)[1])
    assert list(table.id) == ["007", "a;b", "008"] and list(table)[1:4] == [
        "sales_fit",
        "sales_lower",
        "sales_upper",
    ]
    expected = fr.load("m.json").predict(
        {"TV": [1.5, np.nan, np.nan], "diet": "zero"}, "prediction"
    )
    np.testing.assert_allclose(table.iloc[:, 1:].astype(float), expected, rtol=1e-14)
    assert run("predict", "m.json", "-", stdin="TV,diet\n")[1] == "sales,newspaper\n"


def test_compare_and_select(run, simulated):
    formulas = ["sales ~ TV", "sales ~ TV * radio"]
    rows = json.loads(
        run(
            "compare", *formulas, "data.csv", "--test-size", "0.2", "--cv", "5", "--format", "json"
        )[1]
    )
    train, test = fr.split(simulated, 0.2)
    expected = fr.compare(formulas, train, test=test, cv=5)
    np.testing.assert_allclose(pd.DataFrame(rows)[expected.columns], expected)
    text = run(
        "compare",
        *formulas,
        "data.csv",
        "--method",
        "ols",
        "--method",
        "knn",
        "--k",
        "9",
        "--cv",
        "loo",
    )[1]
    assert "mse_cv" in text and "k=9" in text
    assert "OLS: sales ~ TV + radio + diet\n" in run("select", "sales ~ .", "data.csv")[1]


@pytest.mark.parametrize(
    "words, message",
    [
        (["fit", "sales ~ TVs", "data.csv"], "Did you mean 'TV'"),
        (["fit", FORMULA, "dta.csv"], "Did you mean 'data.csv'"),
        (["fit", FORMULA, "data.csv", "--k", "3"], "--method knn"),
        (["fit", FORMULA, "data.csv", "--method", "knn", "--k", "many"], "k must be"),
        (["fit", FORMULA, "data.csv", "--save", "data.csv"], "overwrite"),
        (["fit", FORMULA, "data.csv", "--plot", "nowhere/p.png"], "folder"),
        (["fit", FORMULA, "-"], "standard input"),
        (["fit", "sales ~ I(TV + len(open('x', 'w').name))", "data.csv"], "vocabulary"),
        (["fit", "sales ~ TV.to_csv('x')", "data.csv"], "vocabulary"),
        (["select", "sales ~ TV + __import__('os').mkdir('x')", "data.csv"], "vocabulary"),
        (["compare", "sales ~ np.save('x', TV)", "data.csv"], "vocabulary"),
        (["predict", "absent.json", "data.csv"], "absent.json"),
        (["predict", "data.csv", "data.csv"], "not a saved"),
    ],
)
def test_a_mistake_is_a_short_message(run, words, message):
    status, printed, errors = run(*words)
    assert (status, printed) == (1, "") and message in errors and len(errors.splitlines()) <= 3
    assert os.listdir() == ["data.csv"]


def test_a_closed_pipe_is_quiet_and_any_encoding_prints(run, simulated):
    pd.concat([simulated] * 100).rename(columns={"TV": "télé"}).to_csv("long.csv", index=False)
    fit = [*COMMAND, "fit", "sales ~ télé", "long.csv", "--save", "m.json"]
    printed = subprocess.check_output(fit, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert b"sigma^2 (MLE)" in printed
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, "predict", "m.json", "long.csv"], **pipes) as process:
        assert process.stdout.readline() == b"fit\n"
        process.stdout.close()
        assert process.stderr.read() == b""


def test_check(run, simulated):
    expected = fr.fit(FORMULA, simulated).check()
    assert str(expected) in run("fit", FORMULA, "data.csv", "--check")[1]
    checks = json.loads(run("fit", FORMULA, "data.csv", "--check", "--format", "json")[1])["checks"]
    assert [each["flagged"] for each in checks["sales"]] == expected.table.flagged.tolist()
    status, _, error = run("fit", FORMULA, "data.csv", "--check", "--method", "lad")
    assert status == 1 and "--check belongs to" in error


def test_file_options_are_named_as_flags(run):
    assert "use --decimal ," in run("fit", "y ~ x", "-", stdin="y;x\n1,5;1\n2,5;2\n4,5;3\n")[2]
    codes = "y,g\n1,01\n2,01\n5,1\n7,1\n"
    assert "C(g)[T.1]" in run("fit", "y ~ C(g)", "-", "--text", "g", stdin=codes)[1]


@pytest.mark.parametrize(
    "cells, advice, flags",
    [
        ("1 2 4 ? 5", "--na-values '?'", ["--na-values", "?"]),
        ("980 1.020 1.500", "--thousands .", ["--thousands", "."]),
        (
            "13/01/2024 14/01/2024 20/02/2024",
            "--date-format %d/%m/%Y",
            ["--date-format", "x=%d/%m/%Y"],
        ),
    ],
)
def test_advice_is_in_flags(run, cells, advice, flags):
    text = "y;x\n" + "".join(f"{at};{cell}\n" for at, cell in enumerate(cells.split()))
    status, _, errors = run("fit", "y ~ x", "-", stdin=text)
    assert status == 1 and advice in errors and "csv_file" not in errors
    assert run("fit", "y ~ x", "-", *flags, stdin=text)[0] == 0


def test_sheets_and_names(run, simulated):
    simulated.to_excel("book.xlsx", sheet_name="ads", index=False)
    simulated.to_csv("bare.csv", header=False, index=False)
    expected = run("fit", FORMULA, "data.csv")
    assert run("fit", FORMULA, "book.xlsx", "--sheet", "ads") == expected
    assert run("fit", FORMULA, "bare.csv", "--names", ",".join(simulated)) == expected
    assert "--sheet does not apply" in run("fit", FORMULA, "data.csv", "--sheet", "ads")[2]


@pytest.mark.parametrize("data", ["*.csv", "."])
def test_a_model_is_not_saved_over_any_of_the_data(run, data):
    assert "overwrite" in run("fit", FORMULA, data, "--save", "data.csv")[2]


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on the size of files")
def test_output_that_is_cut_short_is_an_error(run):
    import resource

    run("fit", FORMULA, "data.csv", "--save", "m.json")
    with open("out.csv", "wb") as output:
        process = subprocess.run(
            [*COMMAND, "predict", "m.json", "data.csv"],
            stdout=output,
            stderr=subprocess.PIPE,
            env=os.environ | {"PYTHONUNBUFFERED": "1", "PYTHONDONTWRITEBYTECODE": "1"},
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)),
        )
    assert process.returncode == 1 and len(process.stderr.splitlines()) == 1


def test_kept_columns_are_unchanged_or_refused(run):
    run("fit", "sales ~ TV", "data.csv", "--save", "m.json")
    cells = {"month": pd.Period("2024-01"), "wait": pd.Timedelta("1D 2h"), "id": " 007", "na": "NA"}
    others = {"TV": 1, "items": [1, 2], "blob": b"\xff"}
    pd.DataFrame([cells | others]).to_parquet("new.parquet")
    printed = run("predict", "m.json", "new.parquet", *(f"--keep={name}" for name in cells))[1]
    assert exactly(printed).iloc[0, :4].tolist() == list(map(str, cells.values()))
    assert '" 007","NA"' in printed
    for name in ("items", "blob"):
        status, printed, errors = run("predict", "m.json", "new.parquet", "--keep", name)
        assert (status, printed) == (1, "") and f"--keep {name}" in errors


def test_a_family_goes_with_a_penalty_and_with_compare(run):
    formula, flags = "I(sales > 14) ~ radio + diet", ["--family", "binomial", "--format", "json"]
    model = fr.Model(formula, "lasso", family="binomial", penalty="1se")
    _, out, _ = run("fit", formula, "data.csv", "--method", "lasso", "--penalty", "1se", *flags)
    assert json.loads(out)["params"] == model.fit("data.csv").params.to_dict()
    _, out, _ = run("compare", formula, "data.csv", "--method", "glm", "--method", "gd", *flags)
    assert repr(fr.cross_validate(formula, "data.csv", family="binomial").auc) in out
