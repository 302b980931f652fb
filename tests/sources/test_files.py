"""Files, small and streamed, give the answers of the same rows in memory."""

import bz2
import gzip
import lzma
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import formulareg as fr
from formulareg import csv_file
from formulareg.sources import delimited, open_source
from tests.chunked import assert_close, assert_same_fit, sample

CLEAN = "y,x,g\n2.5,1,a\n5.5,2,a\n4.5,3,b\n9.5,4,b\n8.5,5,c\n13.5,6,c\n12.5,7,a\n20.5,8,b\n"
HEADER, *ROWS = CLEAN.splitlines()
COMMAS = CLEAN.replace(",", ";").replace(".", ",")
LONG = "y,x,g\n" + "".join(f"{i % 7}.5,{i % 5},{i % 3}\n" for i in range(3000))


@pytest.fixture
def clean(write):
    return fr.fit("y ~ .", pd.read_csv(write(CLEAN, "clean/clean.csv")))


def lines(change):
    return "".join(change(at, line) + "\n" for at, line in enumerate(CLEAN.splitlines()))


SAVED = {
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bom": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 3),
    "blank lines": "\n\n" + CLEAN.replace("\n", "\n\n"),
    "a line of spaces": CLEAN.replace("b\n", "b\n  \n"),
    "title": "Sales\n\n" + CLEAN,
    "title with a comma": "Sales, 2024\n" + CLEAN,
    "title with a quote": 'Sales of 5" disks\n' + CLEAN,
    "title of two lines": '"Sales\nby year",,\n' + CLEAN,
    "title over semicolons": "Sales, 2024\n\n" + CLEAN.replace(",", ";"),
    "padded title": "Sales,,\n,,\n" + CLEAN,
    "notes": "# Exported: today\nBy,me\n\n" + CLEAN,
    "excel's hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "index": lines(lambda at, line: f"{at or ''},{line}"),
    "R's index": lines(lambda at, line: f'"{at or ""}",{line}'),
    "index saved twice": lines(lambda at, line: f"{at or 'Unnamed: 0'},{line}"),
    "trailing delimiter": lines(lambda at, line: line + ","),
    "trailing delimiter in rows": lines(lambda at, line: line + "," * bool(at)),
    "spaces": CLEAN.replace(",", " , "),
    "quotes": lines(lambda at, line: '"' + line.replace(",", '","') + '"'),
}


@pytest.mark.parametrize("form", SAVED)
def test_as_people_save_it(form, write, clean, size):
    assert_same_fit(fr.fit("y ~ .", write(SAVED[form])), clean)


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (COMMAS, {"decimal": ","}),
        ("Sales, 2024\n" + COMMAS, {"decimal": ","}),
        (CLEAN.replace(",", ":"), {"delimiter": ":"}),
        ("a,b,c\n1,2,3\n" + CLEAN, {"skip": 2}),
        (("Café\n" + CLEAN).encode("cp1252"), {"encoding": "cp1252"}),
        (CLEAN.replace(",", "\t").encode("utf-16"), {"encoding": "utf-16"}),
    ],
)
def test_options(content, options, write, clean, size):
    assert_same_fit(fr.fit("y ~ .", csv_file(write(content), **options)), clean)


def column(path, **options):
    tables = csv_file(path, **options).tables(["v"])
    return pd.concat(table.to_frame() for table in tables).v.tolist()


def test_notation(write, size):
    assert column(write("v\n1,5\n2\n"), decimal=",") == [1.5, 2]
    assert column(write("v;w\n1.234,5;1\n12;1\n"), decimal=",", thousands=".") == [1234.5, 12]
    assert column(write('v,w\n"1,234",1\n'), thousands=",") == [1234]
    assert column(write("v\n01.02.2024\n"), decimal=",", thousands=".") == ["01.02.2024"]
    assert column(write("v\n€\n".encode("cp1252")), encoding="cp1252") == ["€"]
    assert column(write("v\né\ne\u0301\n")) == ["é", "é"]
    assert column(write("v\n1_1\n0x1F\n")) == ["1_1", "0x1F"]
    assert column(write("v\n0x1F\n")) == ["0x1F"]
    assert column(write("v,w\n9007199254740993,1\n,1\n"))[0] == 2**53 + 1
    assert len(set(column(write(f"v\n{10**22}\n{10**22 + 1}\n")))) == 2
    assert np.isnan(column(write("v\n1.5\n?\n"), na_values="?")[1])


def test_dates_are_never_guessed(write, size):
    days = pd.date_range("2024-01-01", periods=12, freq="MS").append(
        pd.date_range("2025-01-02", periods=11)
    )
    frame = pd.DataFrame({"y": np.arange(23.0) ** 2, "day": days})
    expected = fr.fit("y ~ day", frame)
    assert_same_fit(fr.fit("y ~ day", write(frame.to_csv(index=False))), expected)
    path = write(frame.to_csv(index=False, date_format="%d/%m/%Y"))
    with pytest.raises(fr.DataError, match="01/02/2024.*dates"):
        fr.fit("y ~ day", path)
    assert_same_fit(fr.fit("y ~ day", csv_file(path, date_format="%d/%m/%Y")), expected)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (COMMAS, "decimal=','"),
        (CLEAN.replace(".", ","), "Line 2 .* more fields.*decimal=','"),
        (CLEAN.replace("2.5,1", "#DIV/0!,1"), "#DIV/0!"),
        (LONG + "#DIV/0!,1,1\n", "#DIV/0!"),
        (LONG + "1,?,1\n", "x holds text that is not a number: '\\?'"),
        (CLEAN.replace("5.5,2,a", "5.5,a"), "Line 3 .*'5.5,a', has fewer"),
        (CLEAN.replace("5.5,2,a", "5,5,2,"), "Line 3 .* more"),
        (LONG + "1,2,3,4\n", "Line 3,002 .* more"),
        ("Sales\n\n" + CLEAN + "1\n", "Line 12 .* fewer .* line 3"),
        (LONG + "1,2\n", "Line 3,002 .* fewer"),
        ("y,x\n1,2\n" + CLEAN, "more fields"),
        (CLEAN.replace("3,b", '3,"b'), "quote"),
        (CLEAN.replace("y,x,g", "y,x,x"), "Several columns are named 'x'"),
        (CLEAN.replace("a", "é").encode("latin-1"), "encoding="),
        ("", "is empty"),
        (HEADER, "no rows"),
    ],
    ids=lambda value: str(value)[-12:],
)
def test_faults_are_named(content, message, write, size):
    with pytest.raises(fr.DataError, match=message):
        fr.fit("y ~ x", write(content))


def test_stray_text_among_decimal_commas(write, size):
    with pytest.raises(fr.DataError, match="'\\?'.*na_values"):
        fr.fit("y ~ x", open_source(write(COMMAS + "?;1;a\n"), decimal=","))


def test_missing_values_are_counted(write, size):
    gaps = "".join(f"{gap},1,a\n" for gap in ["", "NA", "N/A", "#N/A", "null", "NaN", "None", '""'])
    result = fr.fit("y ~ C(x)", write(CLEAN + ROWS[0] + "\n" + gaps + ",,\n"))
    assert (result.nobs, result.n_dropped) == (9, 9)
    assert result.params.index[1] == "C(x)[T.2]"


@pytest.mark.parametrize(
    "values",
    [
        "yes no",
        "T F",
        "TRUE FALSE",
        "true false NA",
        "1 2 3",
        "+1 -1",
        "1 2 NA",
        "007 010",
        "a Nan #b",
        "1.0 2",
    ],
)
@pytest.mark.parametrize("last", ["", "2.5", "other"])
def test_levels_are_named_as_by_pandas(values, last, write, size):
    cells = values.split() * 200 + [last] * 2 * bool(last)
    path = write("y,v\n" + "".join(f"{at % 11},{cell}\n" for at, cell in enumerate(cells)))
    assert_same_fit(fr.fit("y ~ C(v)", path), fr.fit("y ~ C(v)", pd.read_csv(path)))


def test_none_is_a_level(write, size):
    result = fr.fit("y ~ 0 + g", write("y,g\n1,None\n2,None\n5,Nan\n7,Nan\n"))
    assert result.params.to_dict() == pytest.approx({"g[Nan]": 6, "g[None]": 1.5})


def test_a_late_fraction_is_not_rounded(write, size):
    path = write(LONG + "99,1.5,1\n")
    assert_same_fit(fr.fit("y ~ x", path), fr.fit("y ~ x", pd.read_csv(path)))


@pytest.mark.parametrize("late", ["", "2.5", "other", "None", " 3 ", "NaN", "1" * 25])
@pytest.mark.parametrize("early", ["1 2", "0.5 1.5", "NA NA", "TRUE FALSE", "01 None"])
def test_a_file_held_whole_is_typed_by_all_its_chunks(early, late, write, monkeypatch):
    path = write("v,w\n" + "".join(f"{cell},1\n" for cell in [*early.split() * 2500, late]))
    expected = pd.Series(column(path))
    monkeypatch.setattr(delimited, "RUN_BYTES", 4096)
    monkeypatch.setattr(delimited, "COLUMN_BYTES", 0)
    pd.testing.assert_series_equal(pd.Series(column(path)), expected)


def test_a_blank_line_in_one_column_is_a_row(write, d, size):
    predicted = fr.fit("y ~ x", d).predict(write("x\n1\n\n3\n"))
    assert predicted.isna().tolist() == [False, True, False]


def test_columns_can_be_copied_as_text(write, size):
    source = open_source(write("id,x\n007,1.50\nNA,\n"))
    ((table, text),) = source.tables_with_copies(["x"], ["id", "x"])
    assert [each.to_pylist() for each in text] == [["007", "NA"], ["1.50", ""]]
    np.testing.assert_array_equal(table.columns["x"], [1.5, np.nan])


def test_levels_that_look_like_numbers_can_be_read_as_text(write, size):
    fitted = fr.fit("y ~ C(g)", write("y,g\n1,01\n3,01\n5,A\n6,A\n"))
    new = write("g\n01\n", "new.csv")
    assert fitted.predict(new).tolist() == pytest.approx([2])


def test_a_name_may_hold_another_delimiter(write):
    assert open_source(write("y;weight, kg\n1;2\n3;4\n")).names == ("y", "weight, kg")
    assert open_source(write('"y","a;b"\n1,"c;d"\n')).names == ("y", "a;b")
    assert open_source(write("y,x,\nNA,NA,a\n1,2,\n")).names == ("y", "x")


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zst", "zip"])
def test_compression(suffix, write, clean, size):
    packers = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress}
    pack = packers.get(suffix, lambda data: pa.compress(data, "zstd", asbytes=True))
    path = write(pack(CLEAN.encode()), f"data.csv.{suffix}")
    if suffix == "zip":
        pd.read_csv(write(CLEAN)).to_csv(path, index=False)
    assert_same_fit(fr.fit("y ~ .", path), clean)


@pytest.mark.parametrize(("suffix", "codec"), [("gz", "gzip"), ("zst", "zstd"), ("bz2", "bz2")])
def test_a_truncated_archive_is_refused(suffix, codec, write):
    path = write("", f"data.csv.{suffix}")
    with pa.output_stream(path, codec) as stream:
        # Wherever such rows are cut, what is left looks whole.
        stream.write(b"y\n" + b"\n".join(b"%d" % number**2 for number in range(200_000)))
    with pytest.raises(fr.DataError, match="Cannot read"):
        fr.fit("y ~ 1", write(path.read_bytes()[:-3000], path.name))


def test_odd_names_stay_text(write, clean, size):
    write(LONG, "it's a=1/d1.csv")
    path = write(CLEAN.replace("x", '"x ""a\'); [b]"'), "it's a=1/d[1].csv")
    found = fr.fit("y ~ .", str(path))
    np.testing.assert_allclose(found.params, clean.params)


def test_several_files_are_matched_by_name(write, tmp_path, size):
    data = sample()[["y", "x", "g", "f"]]
    parts = [data[:200], data[200:400].iloc[:, ::-1].astype({"f": float}), data[400:]]
    expected = fr.fit("y ~ .", data)
    for number, part in zip([1, 2, 10], parts, strict=True):
        write(part.to_csv(index=False, sep=",;"[number % 2]), f"csv/part{number}.csv")
        part.to_parquet(write("", f"parquet/part{number}.pq"), index=False)
    write("", "parquet/_SUCCESS")
    listed = [tmp_path / f"csv/part{number}.csv" for number in (1, 2, 10)]
    for source in (tmp_path / "csv/*.csv", listed, tmp_path / "parquet", f"{tmp_path}/**/*.pq"):
        assert_close(fr.fit("y ~ .", source).resid, expected.resid)


def test_files_that_do_not_match(write, d, tmp_path, size):
    with pytest.raises(fr.DataError, match="b.csv has no columns named 'x'"):
        fr.fit("y ~ x", [write(CLEAN, "a.csv"), write("y,z\n1,2\n", "b.csv")])
    d.to_parquet(tmp_path / "a.parquet")
    d.astype({"x": str}).to_parquet(tmp_path / "b.parquet")
    with pytest.raises(fr.DataError, match="'x' is int64 in .*a.parquet and .*string in"):
        fr.fit("y ~ x", tmp_path / "*.parquet")
    with pytest.raises(fr.DataError, match="one format"):
        fr.fit("y ~ x", tmp_path / "a.*")


def test_parquet(tmp_path, size):
    data = sample().iloc[::-1]
    data = data.assign(
        band=pd.Categorical(np.where(data.z > 2, "high", "low"), ["low", "mid", "high"]),
        day=pd.to_datetime(data.firm, unit="D"),
        flag=data.w > 1,
        text=data.f.astype(str),
    ).set_axis(data.index.to_numpy() ** 2)
    path = tmp_path / "data.parquet"
    data.to_parquet(path, row_group_size=170)
    for formula in (
        "y ~ band + g + word + lost",
        "y ~ day + flag + late",
        "y ~ I(g > 'b') + C(text)",
    ):
        found, expected = (fr.fit(formula, each, cluster="text") for each in (path, data))
        assert_same_fit(found, expected)
        assert_close(found.resid, expected.resid)
        assert_close(found.slopes(by="g"), expected.slopes(by="g"), 1e-7)
    assert open_source(path).names == tuple(data.columns)
    with pytest.raises(fr.DataError, match="numbers stored as text"):
        fr.fit("y ~ text", path)


def test_a_partitioned_folder(tmp_path, size):
    data = sample()
    data.to_parquet(tmp_path / "all", partition_cols=["g", "f"])
    assert_same_fit(fr.fit("y ~ x + g + f", tmp_path / "all"), fr.fit("y ~ x + g + f", data))


def test_a_small_file_is_read_once_for_any_method(write, monkeypatch):
    reads, runs = [], delimited.Delimited.runs
    monkeypatch.setattr(delimited.Delimited, "runs", lambda part: reads.append(1) or runs(part))
    path = write(CLEAN)
    source = open_source(path)
    for method in ("knn", "ols"):
        found, expected = (fr.fit("y ~ x", data, method) for data in (source, pd.read_csv(path)))
        assert_close(found.resid, expected.resid)
    assert len(reads) == 1


@pytest.mark.parametrize("name", ["data.csv", "data.parquet"])
def test_a_changed_file_is_refused(name, tmp_path, d, size):
    path = tmp_path / name
    save = pd.DataFrame.to_csv if name.endswith("csv") else pd.DataFrame.to_parquet
    save(d, path)
    result = fr.fit("y ~ x", path)
    save(d.assign(g="other"), path)
    with pytest.raises(fr.DataError, match="has changed"):
        _ = result.with_cov(cluster="g").bse
    if size == "small":
        assert_close(result.resid, fr.fit("y ~ x", d).resid)


def test_a_source_survives_pickling_and_a_change_of_folder(write, clean, monkeypatch, size):
    folder = write("A title\n" + CLEAN).parent
    monkeypatch.chdir(folder)
    source = open_source("data.csv")
    result = fr.fit("y ~ .", source)
    monkeypatch.chdir(folder.parent)
    assert_close(pickle.loads(pickle.dumps(result)).resid, clean.resid)
    assert_same_fit(fr.fit("y ~ .", pickle.loads(pickle.dumps(source))), clean)


def test_paths_that_give_no_data(write, tmp_path):
    write(CLEAN)
    for path, message in [
        (f"file://{tmp_path}/data.csv", "is a URL"),
        (tmp_path / "dta.csv", "Did you mean 'data.csv'"),
        (write("PK", "book.xlsx"), "Cannot read .* as Excel"),
        (write("PAR1", "broken.parquet"), "Cannot read .* as Parquet"),
    ]:
        with pytest.raises(fr.DataError, match=message):
            fr.fit("y ~ x", path)


def test_a_progress_bar(write, capsys, size):
    fr.fit("y ~ x", write(LONG), progress=True)
    assert "Reading" in capsys.readouterr().err
    fr.fit("y ~ x", write(LONG))
    assert not capsys.readouterr().err


def test_a_csv_file_needs_no_further_library(write):
    code = (
        "import sys, formulareg as fr; fr.fit('y ~ x', sys.argv[1]);"
        "print({'dask', 'pyreadstat', 'python_calamine'} & set(sys.modules))"
    )
    run = subprocess.run([sys.executable, "-c", code, write(CLEAN)], capture_output=True, text=True)
    assert run.stdout.strip() == "set()", run.stderr


def test_codes_can_be_kept_as_text(write, size):
    path = write("y,code\n1,1.1\n10,1.10\n3,1.1\n12,1.10\n")
    result = fr.fit("y ~ 0 + C(code)", csv_file(path, text="code"))
    assert result.params.to_dict() == pytest.approx({"C(code)[1.1]": 2, "C(code)[1.10]": 11})
    assert result.predict(path).tolist() == pytest.approx([2, 11, 2, 11])


@pytest.mark.parametrize("late", ["+1.5", '"1.5"', " 1.5 ", "15e-1", ' "1.5"'])
def test_a_late_spelling_among_floats(late, write, size):
    assert column(write("v\n" + "0.25\n" * 3000 + late)) == [0.25] * 3000 + [1.5]


def test_a_late_byte_of_another_encoding(write, size):
    with pytest.raises(fr.DataError, match="encoding="):
        fr.fit("y ~ x", write((LONG + "1,2,é\n").encode("latin-1")))
