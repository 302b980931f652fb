"""Text to responses, terms and offsets."""

from __future__ import annotations

import ast
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from patsy import PatsyError
from patsy.parse_formula import parse_formula

from formulareg.errors import FormulaError
from formulareg.formula.expansion import MAX_ORDER, CheckedExpansion
from formulareg.formula.expression import Expression
from formulareg.formula.origin import Origin
from formulareg.formula.spelling import STRING, Respelling

Term = tuple[str, ...]  # The names of its variables. The intercept has none.

_TILDE = re.compile(rf"{STRING}|`[^`]*`|([~(\[)\]])")


@dataclass(frozen=True, eq=False)
class Formula:
    text: str
    responses: tuple[str, ...]
    terms: tuple[Term, ...]  # In the written order.
    offsets: tuple[str, ...]
    expressions: dict[str, Expression]  # By name, for all of the above.
    columns: tuple[str, ...]  # Every column that they read.
    # The variables on the left of each "/", and the text of that nesting.
    nestings: tuple[tuple[Term, str], ...] = ()


def split_sides(text: str) -> tuple[str, str] | None:
    """The text before and after the formula's "~", if it has one."""
    depth = 0
    for found in _TILDE.finditer(text):
        if found[1] == "~" and not depth:
            return text[: found.start()], text[found.end() :]
        if found[1] and found[1] != "~":
            depth += 1 if found[1] in "([" else -1
    return None


@lru_cache(maxsize=256)
def parse(
    text: str, columns: tuple[str, ...], not_in_dot: tuple[str, ...] = (), paired: bool = False
) -> Formula:
    """Read a formula for a table with these columns. If `paired`, cbind() is one response."""
    known, sides = dict.fromkeys(columns), split_sides(text)
    if sides is None or not sides[0].strip():
        Respelling(text, known, columns)  # A stray bracket or quote may be hiding the "~".
        raise Origin(text, 0, len(text)).error(
            "A formula needs a response, then '~', then the terms, as in 'y ~ x + z'."
        )
    responses = _responses(text, len(sides[0]), known, paired)
    taken = {*not_in_dot, *(column for each in responses.values() for column in each.columns)}
    respelling = Respelling(text, known, [name for name in known if name not in taken])
    expansion = CheckedExpansion(respelling)
    try:
        described = expansion.eval(_tree(respelling), require_evalexpr=False)
    except PatsyError as error:
        raise _reworded(error, respelling) from None
    expressions, name_of = dict(responses), {}
    for term in described.rhs_termlist:
        for factor in term.factors:
            if factor.code not in name_of:
                name = name_of[factor.code] = respelling.restore(factor.code)
                origin = expansion.origin(factor)
                if name in responses:
                    raise origin.error(f"{name} is the response. Remove it from the terms.")
                expressions[name] = Expression.parse(name, known, origin)
    terms = [tuple(name_of[f.code] for f in term.factors) for term in described.rhs_termlist]
    offsets = tuple(name for name in name_of.values() if name.startswith("offset("))
    _check_terms(terms, offsets, expressions)
    nestings = tuple(
        (tuple(name_of.get(f.code, "") for term in outer for f in term.factors), origin.quoted)
        for outer, origin in expansion.nestings
    )
    return Formula(
        text,
        tuple(responses),
        tuple(term for term in terms if not (term and term[0] in offsets)),
        offsets,
        expressions,
        tuple(dict.fromkeys(column for each in expressions.values() for column in each.columns)),
        nestings,
    )


def _tree(respelling: Respelling) -> Any:
    try:
        return parse_formula(respelling.python)
    except PatsyError as error:
        raise _reworded(error, respelling) from None
    except (AssertionError, SyntaxError):  # patsy asserts on tokens that Python refuses.
        origin = respelling.origin(0, len(respelling.python))
        raise origin.error("Cannot read this formula. Check its numbers and quotes.") from None


def _reworded(error: PatsyError, respelling: Respelling) -> FormulaError:
    start, end = (error.origin.start, error.origin.end) if error.origin else (0, 0)
    message = str(error.message)
    if "noun" in message:
        message = "A term is missing here. Add one, or remove the operator."
    elif "operator, not" in message:
        message = "An operator is missing here. Join terms with +."
    elif "numbers besides" in message:
        message = "Only 0 and 1 can stand as terms. Put a numeric column name in backticks."
    elif "intercept term" in message:
        message = "The intercept cannot be crossed with a term. For arithmetic, use I(...)."
    else:
        message = f"{message[0].upper()}{message[1:]}."
    return respelling.origin(start, end).error(message)


def _responses(text: str, end: int, known: Collection[str], paired: bool) -> dict[str, Expression]:
    respelling = Respelling(text[:end], known)
    respelling.text = text
    pending, responses = _tree(respelling).args[-1:], {}
    while pending:
        node = pending.pop()
        origin = respelling.origin(node.origin.start, node.origin.end)
        if node.type == "+":
            pending += reversed(node.args)
        elif node.type == "PYTHON_EXPR":
            for code in [node.token.extra] if paired else _unbind(node.token.extra):
                name = respelling.restore(code)
                responses[name] = Expression.parse(name, known, origin)
        elif node.args:
            raise origin.error(
                "Left of '~', only + can join responses. "
                f"For arithmetic, write I({text[:end].strip()[:60]})."
            )
        else:
            raise origin.error("A number cannot be the response. Put a column name in backticks.")
    return responses


def _unbind(code: str) -> Iterator[str]:
    """The responses in cbind(...), or else the code itself."""
    try:
        call = ast.parse(code, mode="eval").body if code.startswith("cbind(") else None
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        call = None
    if isinstance(call, ast.Call) and call.args and not call.keywords:
        yield from (ast.get_source_segment(code, argument) or code for argument in call.args)
    else:
        yield code


def _check_terms(terms: list[Term], offsets: Term, expressions: dict[str, Expression]) -> None:
    for term in terms:
        if len(term) > MAX_ORDER:
            message = f"An interaction may have at most {MAX_ORDER} variables. Use a lower order."
            raise expressions[term[MAX_ORDER]].origin.error(message)
        for name in offsets if len(term) > 1 else ():
            if name in term:
                raise expressions[name].origin.error("An offset cannot be crossed. Add it with +.")
