"""What a type checker, an IDE and help() make of the public functions."""

import ast
import dataclasses
import re
import subprocess
import sys
from pathlib import Path
from typing import get_args

import pytest

import formulareg as fr
from formulareg.methods import METHODS, AnyResult
from formulareg.recipe import SETTINGS, Arguments, MethodName

ROOT = Path(__file__).parent.parent
PROGRAM = """
import formulareg as fr

df = fr.load_dataset("engel")
r = fr.fit("y ~ x", df, "lasso", penalty=0.1, cluster=["a", "b"], weights=[1.0, 2.0])
fr.fit("y ~ x", df).bse, r.model.fit(df).penalty, fr.load("model.json").params
fr.Model("y ~ x", "knn", k="cv").fit(df).k, fr.select("y ~ x", df).best.aic + r.llf
fr.fit("y ~ x", df).parms  # flagged
fr.fit("y ~ x", df, method="laso")  # flagged
fr.fit("y ~ x", df, cov_type="robust")  # flagged
fr.fit("y ~ x", df, penalti=1)  # flagged
fr.Model("y ~ x").fit(df).parms  # flagged
fr.load("model.json").parms  # flagged
fr.select("y ~ x", df).best.parms  # flagged
r.with_cov("HC1").parms  # flagged
r.rsquared.upper()  # flagged
"""


@pytest.mark.parametrize(
    "command",
    [
        ["mypy", "--ignore-missing-imports", "--follow-imports=silent"],
        ["pyright", "--pythonpath", sys.executable],
    ],
    ids=lambda command: command[0],
)
def test_a_type_checker_flags_the_mistakes_alone(command, tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    (tmp_path / "formulareg").symlink_to(ROOT / "formulareg")
    run = [sys.executable, "-m", *command, "program.py"]
    printed = subprocess.run(run, cwd=tmp_path, capture_output=True, text=True).stdout
    flagged = set(map(int, re.findall(r"program\.py:(\d+)(?::\d+ -|:) error", printed)))
    assert flagged == {n for n, line in enumerate(PROGRAM.split("\n"), 1) if "#" in line}, printed


def test_the_types_and_the_help_follow_the_table_of_methods():
    assert set(get_args(MethodName)) == set(METHODS)
    options = {name: dataclasses.fields(method.options) for name, method in METHODS.items()}
    names = {option.name for each in options.values() for option in each}
    assert set(Arguments.__annotations__) == {"env", *SETTINGS, *names}
    for name, method in METHODS.items():
        (line,) = re.findall(rf"^\s+'{name}': .*", fr.fit.__doc__, re.MULTILINE)
        assert all(f"{option.name}={option.default!r}" in line for option in options[name])
        assert issubclass(AnyResult, method.result)


def test_no_module_reaches_into_the_private_names_of_a_result():
    private = {name for name in dir(AnyResult) if re.match("_[a-z]", name)}
    for path in (ROOT / "formulareg").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Attribute) and node.attr in private:
                assert ast.unparse(node.value) in ("self", "cls", "super()"), (path, node.attr)
