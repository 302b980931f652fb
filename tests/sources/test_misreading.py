"""CSV files that a bare call of a library misreads, and advice that gives the right answer."""

import re

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import formulareg as fr
from formulareg import csv_file
from formulareg.sources import open_source
from tests.chunked import assert_same_fit


def rows(cells, header="y,x", mark=","):
    return header + "\n" + "".join(f"{at**2 % 7}{mark}{cell}\n" for at, cell in enumerate(cells))


def column(source):
    return pd.concat(table.to_frame() for table in open_source(source).tables(["x"])).x


def advised(formula, path, choice=0):
    """The fit that comes of following each message's advice in turn."""
    options = {}
    for _ in range(3):
        try:
            return fr.fit(formula, csv_file(path, **options))
        except fr.DataError as error:
            offers = re.findall(r"csv_file\(path, (.*?['\]])\)", str(error))
            options |= eval(f"dict({offers[choice]})")
    raise AssertionError(options)


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (['"27,3"', "25.461", '"1.200,5"', "4"], [27.3, 25461, 1200.5, 4]),
        (['"1,5"', '"2,25"', "?", "4", "7"], [1.5, 2.25, np.nan, 4, 7]),
        (['"1,200.5"', "980", '"12,000"'], [1200.5, 980, 12000]),
        (["1 200", "980", "12 000.5"], [1200, 980, 12000.5]),
        (["1", "2", "5", "8", "-", "#DIV/0!"], [1, 2, 5, 8, np.nan, np.nan]),
        (["980", "1.020", "12.500"], [980, 1020, 12500]),
    ],
)
def test_advice_on_numbers(cells, numbers, write, size):
    path = write(rows(cells * 2))
    expected = fr.fit("y ~ x", pd.read_csv(path).assign(x=numbers * 2))
    assert_same_fit(advised("y ~ x", path), expected)


def test_grouped_digits_in_another_column_than_the_decimal_commas(write, size):
    path = write('y,x\n"27,3",25.461\n"30,1",31.250\n"22,5",18.020\n')
    with pytest.raises(fr.DataError, match="thousands="):
        fr.fit("y ~ x", path)
    expected = fr.fit("y ~ x", {"y": [27.3, 30.1, 22.5], "x": [25461, 31250, 18020]})
    assert_same_fit(advised("y ~ x", path), expected)


@pytest.mark.parametrize("cells", [["980", "1.020"], ["2.125", "1.021"]])
def test_points_in_a_semicolon_file_are_not_guessed(cells, write, size):
    path = write(rows(cells, "y;x", ";"))
    with pytest.raises(fr.DataError, match="thousands="):
        fr.fit("y ~ x", path)
    assert column(csv_file(path, thousands=".")).tolist() == [
        int(c.replace(".", "")) for c in cells
    ]
    assert column(csv_file(path, decimal=".")).tolist() == list(map(float, cells))
    assert column(write(rows([*cells, "0.5"], "y;x", ";"))).tolist() == [*map(float, cells), 0.5]


@pytest.mark.parametrize(
    ("form", "choice"),
    [("%d %b %Y", 0), ("%B %d, %Y", 0), ("%d.%m.%Y", 0), ("%m/%d/%y", 0), ("%d-%b-%y", 0)],
)
def test_advice_on_dates(form, choice, write, size):
    frame = pd.DataFrame(
        {"y": np.arange(9) ** 2, "x": pd.date_range("2024-01-03", periods=9, freq="9D")}
    )
    path = write(frame.to_csv(index=False, date_format=form))
    assert_same_fit(advised("y ~ x", path, choice), fr.fit("y ~ x", frame))


def test_an_ambiguous_date_gets_both_formats(write):
    with pytest.raises(fr.DataError, match="'%m/%d/%Y'.* or .*'%d/%m/%Y'"):
        fr.fit("y ~ x", write(rows(["01/02/2024", "03/04/2024", "05/06/2024"])))


def test_a_date_format_that_fits_numbers_needs_its_column(write, size):
    path = write("y,x,price\n1,2020,1999\n2,2021,2050\n4,2023,1875\n")
    with pytest.raises(fr.DataError, match="date_format={'x': '%Y'}"):
        csv_file(path, date_format="%Y")
    table = next(csv_file(path, date_format={"x": "%Y"}).tables(["x", "price"])).to_frame()
    assert table.x.dt.year.tolist() == [2020, 2021, 2023] and table.price[0] == 1999
    assert column(csv_file(write(rows(["2020"])), date_format="%Y"))[0] == pd.Timestamp("2020")
    with pytest.raises(fr.DataError, match="do not fit"):
        column(csv_file(write(rows(["soon"])), date_format={"x": "%Y"}))


def test_times(write, size):
    assert column(write(rows(["2024-01-01 09:00:00+09"] * 300))).dt.hour.eq(9).all()
    mixed = ["2024-01-01T09:00:00+09:00"] * 300 + ["2024-01-01T09:00:00Z"]
    assert column(write(rows(mixed))).dt.hour.iloc[[0, -1]].tolist() == [0, 9]
    fine = ["2024-01-01 09:00:00"] * 300 + ["2024-01-01 09:00:00.123456789"]
    assert column(write(rows(fine))).iloc[-1] == pd.Timestamp(fine[-1])
    assert column(write(rows(["9999-12-31"])))[0].year == 9999


@pytest.mark.parametrize("codes", [["1.1", "1.10", "2"], ["01", "1", "2"]])
def test_codes_never_merge(codes, write, size):
    path = write(rows(codes[:1] * 400 + codes * 3))
    for merging in (
        lambda: fr.fit("y ~ C(x)", path),
        lambda: fr.fit("y ~ 1", path, cluster="x"),
        lambda: fr.fit("y ~ 1", path).with_cov(cluster="x"),
    ):
        with pytest.raises(fr.DataError, match="text='x'"):
            merging()
    assert len(advised("y ~ C(x)", path).params) == 3
    assert len(fr.fit("y ~ x", path).params) == 2


@pytest.mark.parametrize("first", [10**19, 2**64 - 2])
def test_long_ids_stay_apart(first, write, size):
    ids = [-1, first, first + 1] * 3
    path = write(rows(ids))
    assert len(fr.fit("y ~ C(x)", path).params) == 3
    fitted = fr.fit("y ~ C(x)", {"y": np.arange(9), "x": ids})
    assert fitted.predict(path).tolist() == approx([3, 4, 5] * 3)


def test_a_missing_code_is_a_number(write, size):
    for text, options in [("-99.00", {}), ("-99,0", {"decimal": ","}), ("-99", {})]:
        found = column(csv_file(write(rows(["1", text], "y;x", ";")), na_values=-99, **options))
        assert found.isna().tolist() == [False, True]


def test_the_region_na(write, size):
    frame = pd.DataFrame({"y": [1, 3, 5, 9, 0], "x": ["NA", "NA", "EU", "EU", None]})
    expected = fr.fit("y ~ x", frame)
    bare = write(frame.to_csv(index=False))
    from_r = write('"y","x"\n1,"NA"\n3,"NA"\n5,"EU"\n9,"EU"\n0,NA\n', "r.csv")
    for source in (from_r, csv_file(from_r, text="x"), csv_file(bare, text="x")):
        assert_same_fit(fr.fit("y ~ x", source), expected)
    for path in (bare, from_r):
        np.testing.assert_allclose(expected.predict(path), [2, 2, 7, 7, np.nan])
    assert column(write('y,x\n1,"NA"\n2,"1.5"\n')).isna().tolist() == [True, False]


def test_line_breaks_in_quotes_in_a_large_file(write):
    count = 60_000
    note = 'a "long" note,\nof\r\nlines ' * 6
    frame = pd.DataFrame({"y": np.arange(count) % 11, "note": note, "x": np.arange(count) % 7})
    path = write(frame.to_csv(index=False))
    assert path.stat().st_size > 8 * 2**20
    assert_same_fit(fr.fit("y ~ x", path), fr.fit("y ~ x", frame))


@pytest.mark.parametrize("later", ["c", '"c"', '""c'])
def test_an_unclosed_quote_in_a_column_that_is_not_used(later, write, size):
    text = rows(['1,"a"'] * 400 + ['2,"b', f"3,{later}", "4,d"], "y,x,note")
    with pytest.raises(fr.DataError, match="Line 402 .* quote"):
        fr.fit("y ~ x", write(text))


def test_a_quote_inside_a_field_is_text(write, size):
    assert column(write(rows(['5" disk', '"a,b"', ' "c"']))).tolist() == ['5" disk', "a,b", "c"]


def test_inches_are_not_numbers(write):
    assert column(write(rows(['5"', '12"']))).tolist() == ['5"', '12"']
    assert column(write(rows([' "5"', ' "12" ']))).tolist() == [5, 12]


def test_the_world_banks_title(write, size):
    text = (
        '\ufeff"Data Source","World Development Indicators",\n\n'
        '"Last Updated Date","2024-06-28",\n\n'
        '"Country Name","Country Code","1960","1961",\n'
        '"Aruba","ABW","1","3",\n"Korea, Rep.","KOR","2","5",\n"Chad","TCD","4","9",\n'
    )
    assert fr.fit("`1961` ~ `1960`", write(text)).params.tolist() == approx([1, 2])


def test_a_file_without_a_header(write, size):
    path = write("3.0,1,a\n5.0,2,b\n9.0,4,a\n")
    with pytest.raises(fr.DataError, match="no header.*names="):
        fr.fit("y ~ x", path)
    result = fr.fit("y ~ x", csv_file(path, names=["y", "x", "g"]))
    assert result.nobs == 3 and result.params.tolist() == approx([1, 2])
    assert csv_file(path, skip=0).names == ("3.0", "1", "a")


def test_a_folder_gives_only_its_data_files(write, tmp_path):
    for name in ("a.csv", "a.csv~", "a.csv.bak", "~$a.csv", "README.txt", "notes.md", "b.txt"):
        write(rows([1, 2, 4]), name)
    assert fr.fit("y ~ x", tmp_path).nobs == 6
    assert fr.fit("y ~ x", tmp_path / "a.*").nobs == 3


def test_clusters_spelled_alike_are_pointed_out(write, size):
    path = write(rows(["North", "South"] * 300 + ["north"]))
    for result in (fr.fit("y ~ 1", path, cluster="x"), fr.fit("y ~ 1", path).with_cov(cluster="x")):
        assert "separate levels 'North', 'north'" in " ".join(result.notes)


def test_a_row_of_totals(write, tmp_path, size):
    frame = pd.DataFrame({"g": ["a", "b", "c", "Total"], "y": [1, 2, 4, 7], "x": [1, 3, 4, 8]})
    frame.to_excel(tmp_path / "book.xlsx", index=False)
    for path in (write(frame.to_csv(index=False)), tmp_path / "book.xlsx"):
        with pytest.raises(fr.DataError, match="totals"):
            fr.fit("y ~ x", path)
    assert fr.fit("y ~ x", write(pd.concat([frame, frame]).to_csv(index=False))).nobs == 8
