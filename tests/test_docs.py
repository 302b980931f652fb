"""Every example in the README and the manual runs, and prints what is shown under it."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

import formulareg as fr
from formulareg.cli import main
from formulareg.formula.vocabulary import MATHEMATICS, TRANSFORMS
from formulareg.methods import METHODS

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(
    r"^```(python|sh)\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.DOTALL | re.MULTILINE
)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_and_links(page, tmp_path, monkeypatch, capfd):
    text, names = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    shutil.copytree(ROOT / "data", tmp_path / "data")
    monkeypatch.chdir(tmp_path)
    for language, code, shown in BLOCK.findall(text):
        if language == "python":
            exec(compile(code, str(page), "exec"), names)
        for command in re.findall(
            r"(?:^|bin/)formulareg (.*)", code * (language == "sh"), re.MULTILINE
        ):
            assert main(shlex.split(command)) == 0
        printed = capfd.readouterr().out
        if shown:
            assert [line.rstrip() for line in printed.splitlines()] == shown.splitlines()
    for target in re.findall(r"\]\(([\w./-]+)(?:#[\w-]+)?\)", text):
        assert (page.parent / target).exists(), target


def test_the_manual_names_everything_public():
    pages = (ROOT / "docs" / name for name in ("reference.md", "architecture.md"))
    reference = "".join(page.read_text(encoding="utf-8") for page in pages)
    results = {name for method in METHODS.values() for name in dir(method.result) if name[0] != "_"}
    assert not [
        name
        for name in {*fr.__all__, *METHODS, *results}
        if not re.search(rf"[`\"]{name}\b", reference)
    ]
    language = (ROOT / "docs/formulas.md").read_text(encoding="utf-8")
    assert not [
        name for name in {*TRANSFORMS, *MATHEMATICS} if not re.search(rf"\b{name}\b", language)
    ]
