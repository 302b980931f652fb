"""Text to responses, terms and offsets."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from patsy import PatsyError
from patsy.parse_formula import parse_formula

from formulareg.errors import FormulaError
from formulareg.formula.bars import SPELLING, Parts, outer_marks, split_parts
from formulareg.formula.expansion import MAX_ORDER, CheckedExpansion
from formulareg.formula.expression import MAKES_LEVELS, Expression, function_name
from formulareg.formula.origin import Origin
from formulareg.formula.spelling import Respelling, written

Term = tuple[str, ...]  # The names of its variables. The intercept has none.

_ROLES = {"main": "a control", "absorbed": "absorbed", "endogenous": "endogenous"}
_TWICE = {
    "absorbed": f"{{0}} is on both sides of the bar, which factors to absorb follow. {SPELLING}.",
    "endogenous": "{0} is both {1} and endogenous. Write it in one place.",
    "instruments": "{0} is {1}, so it cannot also be an instrument. Write it in one place.",
}


@dataclass(frozen=True, eq=False)
class RandomTerm:
    """Correlated effects that vary between groups. (x || a/b) makes four such terms."""

    factors: Term  # As they are written after the bar.
    variable: str  # The factor that has a level for each of their combinations.
    effects: tuple[Term, ...]
    origin: Origin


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
    random: tuple[RandomTerm, ...] = ()
    absorbed: tuple[Term, ...] = ()  # Each variable in them is a factor.
    endogenous: tuple[Term, ...] = ()  # They are among the terms too.
    instruments: tuple[Term, ...] = ()


def split_sides(text: str) -> tuple[str, str] | None:
    """The text before and after the formula's "~", if it has one."""
    tilde = next((mark for mark in outer_marks(text) if mark[0] == "~"), None)
    return None if tilde is None else (text[: tilde.start()], text[tilde.end() :])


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
    parts = split_parts(text)
    if parts.main.end == len(text):
        return read_part(parts.main, responses, known, taken)
    return _with_bars(parts, responses, known, taken)


def read_part(
    part: Origin, responses: dict[str, Expression], known: Collection[str], taken: Collection[str]
) -> Formula:
    """The terms in one part of a formula. "." stands for the columns that are not taken."""
    text = part.text
    respelling = Respelling(text, known, [name for name in known if name not in taken], part=part)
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


def _with_bars(
    parts: Parts, responses: dict[str, Expression], known: Collection[str], taken: set[str]
) -> Formula:
    later = {}
    for role, part in vars(parts).items():
        if part is not None and part is not parts.main:
            later[role] = each = read_part(part, responses, known, known)
            if each.offsets or not any(each.terms):
                raise part.error(
                    "This part needs a term. An offset, 0 or 1 goes before the first bar."
                )
    main = read_part(
        parts.main, responses, known, taken.union(*(f.columns for f in later.values()))
    )
    terms = {role: tuple(filter(None, each.terms)) for role, each in later.items()}
    roles = dict.fromkeys(map(frozenset, main.terms), "main")
    for role, term in [(key, term) for key in terms for term in terms[key]]:
        if (other := roles.setdefault(frozenset(term), role)) != role:
            origin = later[role].expressions[term[0]].origin
            raise origin.error(_TWICE[role].format(":".join(term), _ROLES[other]))
    expressions = dict(main.expressions)
    for role, each in later.items():
        own = {name: each.expressions[name] for term in terms[role] for name in term}
        if role == "absorbed":
            own = {name: as_factor(expression, known) for name, expression in own.items()}
            crossed = (tuple(dict.fromkeys(own[n].name for n in term)) for term in terms[role])
            terms[role] = tuple(dict.fromkeys(crossed))
        expressions = expressions | {e.name: e for e in own.values()} | expressions
    columns = (column for each in expressions.values() for column in each.columns)
    return replace(
        main,
        terms=main.terms + terms.get("endogenous", ()),
        expressions=expressions,
        columns=tuple(dict.fromkeys(columns)),
        absorbed=terms.get("absorbed", ()),
        endogenous=terms.get("endogenous", ()),
        instruments=terms.get("instruments", ()),
    )


def as_factor(expression: Expression, known: Collection[str]) -> Expression:
    tree, column = expression.syntax.tree, expression.syntax.bare_column
    if isinstance(tree, ast.Call) and function_name(tree) in MAKES_LEVELS:
        return expression
    code = expression.name if column is None else written(column)
    return Expression.parse(f"C({code})", known, expression.origin)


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
