"""Reports as Markdown, LaTeX and HTML. Users' text is escaped, so it stays text."""

from __future__ import annotations

import re
import unicodedata
from html import escape

from formulareg.report.content import Content, Row

_NUMBER = re.compile(r"(\(?)([<-]?)(\d[\d,]*\.?\d*)(?:e([-+]\d+))?(\)?)(\**)")
_MARKDOWN_MARKS = re.compile(r"[\\`*_\[\]|$~#@^]|^[-+]|(?<=^\d)[.)]|:(?=//)|(?<=www)\.")
_LATEX_MARKS = {
    **{mark: "\\" + mark for mark in "&%$#_{}"},
    **{mark: "{" + mark + "}" for mark in "[]*"},  # After \\ they would be read as its options.
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    "'": r"\textquotesingle{}",
    '"': r"\texttt{\char34}",
    "-": "{-}",
    "²": "$^2$",
    "≤": r"$\le$",
    "≥": r"$\ge$",
    "−": "$-$",
    "×": r"$\times$",
}
_GREEK = re.compile(r"GREEK (SMALL|CAPITAL) LETTER (\w+)")
_GREEK_CAPITALS = "Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega".split()


def _one_line(text: str) -> str:
    return "".join(c if c.isprintable() else " " for c in text)


def _prose(content: Content) -> list[str]:
    return ["; ".join(figures) for figures in content.figures] + list(content.notes)


def _markdown_text(text: str) -> str:
    if _NUMBER.fullmatch(text):
        return text.replace("*", r"\*").replace("<", "&lt;")
    return _MARKDOWN_MARKS.sub(r"\\\g<0>", escape(_one_line(text).strip(), quote=False))


def markdown(content: Content) -> str:
    def line(row: Row) -> str:
        cells = [*map(_markdown_text, row), *[""] * (len(content.header) - len(row))]
        return "| " + " | ".join(cells) + " |"

    blocks = [f"**{_markdown_text(content.title)}**"] if content.title else []
    blocks += [_markdown_text("; ".join(content.about))] if content.about else []
    if content.header:
        rows = [line(row) for rows in content.sections for row in rows]
        alignment = "|:--|" + "--:|" * (len(content.header) - 1)
        blocks.append("\n".join([line(content.header), alignment, *rows]))
    return "\n\n".join([*blocks, *map(_markdown_text, _prose(content))])


def _latex_character(character: str) -> str:
    greek = None if character.isascii() else _GREEK.fullmatch(unicodedata.name(character, ""))
    if greek:
        name = greek[2].lower().replace("lamda", "lambda")
        if greek[1] == "SMALL":
            return "o" if name == "omicron" else f"$\\{name}$"
        if name.title() in _GREEK_CAPITALS:
            return f"$\\{name.title()}$"
    return _LATEX_MARKS.get(character, character)


def _latex_text(text: str) -> str:
    return "".join(map(_latex_character, _one_line(text)))


def _latex_cell(text: str) -> str:
    if not (found := _NUMBER.fullmatch(text)):
        return _latex_text(text)
    opening, sign, digits, exponent, closing, stars = found.groups()
    power = rf" \times 10^{{{int(exponent)}}}" if exponent else ""
    marks = f"{{}}^{{{stars}}}" if stars else ""
    return (
        f"${opening}{sign.replace('<', '{<}')}{digits.replace(',', '{,}')}{power}{closing}{marks}$"
    )


def latex(content: Content) -> str:
    count = max(len(content.header), 1)

    def line(row: Row) -> str:
        name = _latex_text(row[0])
        if content.is_remark(row):
            return rf"{name} & \multicolumn{{{count - 1}}}{{l}}{{{_latex_text(row[1])}}} \\"
        cells = map(_latex_text if row is content.header else _latex_cell, row[1:])
        return " & ".join([name, *cells]) + r" \\"

    heading = [rf"\textbf{{{_latex_text(content.title)}}}"] if content.title else []
    heading += [_latex_text("; ".join(content.about))] if content.about else []
    # Prose stands outside the tabular, whose last column it would stretch.
    lines = [r"\noindent\begin{minipage}{\linewidth}", *(text + r"\par" for text in heading)]
    if content.header:
        columns = "l" + "r" * (count - 1)
        lines += [r"\smallskip", rf"\begin{{tabular}}{{{columns}}}", r"\toprule"]
        lines.append(line(content.header))
        for rows in content.sections:
            lines += [r"\midrule", *map(line, rows)]
        lines += [r"\bottomrule", r"\end{tabular}\par"]
    lines += [
        r"\smallskip\footnotesize",
        *(_latex_text(text) + r"\par" for text in _prose(content)),
    ]
    return "\n".join([*lines, r"\end{minipage}"])


def _html_text(text: str) -> str:
    # In its own element, a dollar sign starts no mathematics in a notebook.
    return re.sub(r"[$\\]", r"<span>\g<0></span>", escape(_one_line(text)))


def html(content: Content) -> str:
    def cell(tag: str, text: str, side: str, span: int = 1) -> str:
        spanning = f' colspan="{span}"' if span > 1 else ""
        style = f"text-align:{side};padding:2px 10px"
        return f'<{tag}{spanning} style="{style}">{_html_text(text)}</{tag}>'

    def line(row: Row, tag: str = "td") -> str:
        if content.is_remark(row):
            cells = [cell(tag, row[1], "left", len(content.header) - 1)]
        else:
            cells = [cell(tag, text, "right") for text in row[1:]]
        return f"<tr>{cell(tag, row[0], 'left')}{''.join(cells)}</tr>"

    def paragraph(text: str) -> str:
        return f'<p style="margin:4px 10px">{text}</p>'

    lines = ['<div class="formulareg tex2jax_ignore mathjax_ignore">']
    lines += [paragraph(f"<strong>{_html_text(content.title)}</strong>")] if content.title else []
    lines += [paragraph(_html_text(" | ".join(content.about)))] if content.about else []
    if content.header:
        lines.append('<table style="border-collapse:collapse;border-block:2px solid">')
        lines.append(f"<thead>{line(content.header, 'th')}</thead>")
        for rows in content.sections:
            lines += ['<tbody style="border-top:1px solid">', *map(line, rows), "</tbody>"]
        lines.append("</table>")
    return "\n".join([*lines, *(paragraph(_html_text(text)) for text in _prose(content)), "</div>"])
