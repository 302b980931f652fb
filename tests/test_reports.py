import io
import re
import sys
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import formulareg as fr
from formulareg.report.numbers import number

SNAPSHOTS = Path(__file__).parent / "snapshots"
AWKWARD = ["a_b", "<b>", "50%", "$x$", "a|b", "*c*", "[d]", "e&f#", "\\g{}", "~h^"]


def test_the_summary_of_the_real_advertising_data(advertising):
    expected = (SNAPSHOTS / "summary.txt").read_text(encoding="utf-8")
    assert f"{fr.fit('sales ~ TV * radio', advertising)}\n" == expected


def test_error_messages(d):
    """Each paragraph of the snapshot is a formula, then its error."""
    data = d.assign(price=[*"1234567", "?"], **{"unit price": d.z})
    for paragraph in (SNAPSHOTS / "errors.txt").read_text(encoding="utf-8").strip().split("\n\n"):
        formula, _, message = paragraph.partition("\n")
        with pytest.raises(fr.FormularegError) as raised:
            fr.fit(formula, data, env={})
        assert f"{type(raised.value).__name__}: {raised.value}" == message


def test_four_significant_digits_at_any_scale():
    rng = np.random.default_rng(0)
    for value in [
        *rng.normal(size=500) * 10.0 ** rng.integers(-200, 200, 500),
        9.9996,
        99999.6,
        0.00099996,
    ]:
        assert float(number(value)) == pytest.approx(value, rel=5e-4) and len(number(value)) <= 11


@pytest.mark.parametrize("scale", [1e-120, 1.0, 1e120])
def test_eighty_columns_with_long_names(d, scale):
    name = "a very long name " * 7 + "end"
    r = fr.fit(f"y ~ `{name}` * g + 価格", d.assign(y=-d.y * scale, 価格=d.z, **{name: d.x}))
    for report in (
        r,
        fr.table([r] * 9),
        r.check(),
        fr.validate(r, d.assign(y=-d.y * scale, 価格=d.z, **{name: d.x})),
    ):
        assert max(map(len, str(report).splitlines())) <= 80


@pytest.mark.parametrize("encoding", ["ascii", "cp1252", "cp437", "utf-8"])
def test_printing_in_any_encoding(d, monkeypatch, encoding):
    r = fr.fit("y ~ g", d.assign(g=d.g.replace({"b": "é価", "c": "\x1b[31m\n"})))
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), encoding))
    print(r, r.summary(), fr.table([r]), r.check(), flush=True)
    printed = sys.stdout.buffer.getvalue().decode(encoding)
    assert "(MLE)" in printed and "\x1b" not in printed


@pytest.fixture
def awkward():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(60, 11)), columns=["y", *AWKWARD]).assign(g=AWKWARD * 6)
    r = fr.fit("y ~ " + " + ".join(f"`{name}`" for name in AWKWARD) + " + g", data)
    return r, [r.summary(), fr.table(dict.fromkeys(AWKWARD[:5], r))]


def test_names_stay_text_in_html(awkward):
    class Reader(HTMLParser):
        tags, text = frozenset(), ""

        def handle_starttag(self, tag, attributes):
            self.tags |= {tag}

        def handle_data(self, data):
            self.text += data

    for report in awkward[1]:
        reader = Reader()
        reader.feed(report.to_html())
        assert "b" not in reader.tags and all(
            name in reader.text for name in awkward[0].params.index
        )


def test_names_stay_text_in_markdown(awkward):
    from markdown_it import MarkdownIt

    for report in awkward[1]:
        tokens = (
            MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(report.to_markdown())
        )
        cells = [
            tokens[at + 1].children for at, token in enumerate(tokens) if token.type == "td_open"
        ]
        assert {part.type for cell in cells for part in cell} == {"text"}
        assert set(awkward[0].params.index) <= {
            "".join(part.content for part in cell) for cell in cells
        }
        assert not re.search(r"(?<!\\)\$", report.to_markdown())


def test_names_stay_text_in_latex(awkward):
    for report in awkward[1]:
        latex = report.to_latex()
        for escaped in (
            r"a\_b",
            r"\textless{}b\textgreater{}",
            r"50\%",
            r"\$x\$",
            r"a\textbar{}b",
            r"e\&f\#",
        ):
            assert escaped in latex
        assert not re.search(r"(?<!\\)[%#_]", latex) and latex.isascii()


def test_a_table_of_unlike_models(simulated):
    ols = fr.fit("sales ~ TV * radio", simulated, cov_type="HC3")
    others = [fr.fit("sales ~ TV", simulated, method) for method in ("lad", "knn", "ridge")]
    lines = {
        line.split("  ")[0]: line.split()[1:] for line in str(fr.table([ols, *others])).splitlines()
    }
    assert lines["TV:radio"] == [number(ols.params["TV:radio"]) + "***"]
    left_out = 1 - others[1].loo_mse / simulated.sales.var(ddof=0)
    shares = ols.rsquared, others[0].rsquared, left_out, others[2].rsquared
    assert lines["R²"] == list(map(number, shares))
    assert f"({number(ols.bse['TV'])})" in str(fr.table([ols])) and "*" not in str(
        fr.table([ols], stars=False)
    )
