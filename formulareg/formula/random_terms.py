"""Random terms, which are bars within brackets: y ~ x + (x | g) + (1 | a/b)."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

from formulareg.formula.bars import split_parts
from formulareg.formula.expression import Expression
from formulareg.formula.origin import Origin
from formulareg.formula.parse import (
    Formula,
    RandomTerm,
    Term,
    as_factor,
    parse,
    read_part,
    split_sides,
)
from formulareg.formula.spelling import TOKEN, written


@dataclass(frozen=True)
class Bracket:
    """Where a random term is written."""

    whole: Origin
    bar: Origin
    before: Origin  # The "+" or "~" that it follows.


@lru_cache(maxsize=256)
def brackets(text: str) -> tuple[Bracket, ...]:
    """The random terms of a formula. A bar within a call is R's "or"."""
    return tuple(_brackets(text)) if "|" in text else ()


def _brackets(text: str) -> Iterator[Bracket]:
    tokens = [Origin(text, *t.span()) for t in TOKEN.finditer(text) if t.lastgroup != "space"]
    marks = ["", *(token.quoted for token in tokens), ""]
    depth, start, bars = 0, 0, list[Origin]()
    for place, (token, mark) in enumerate(zip(tokens, marks[1:], strict=False)):
        if mark in ("(", "[", "{"):
            depth += 1
            start, bars = (place, []) if depth == 1 else (start, bars)
        elif mark in ("|", "||") and depth == 1:
            bars.append(token)
        elif mark in (")", "]", "}") and not (depth := depth - 1) and bars:
            before, after = marks[start], marks[place + 2]
            if marks[start + 1] != "(" or before not in ("~", "+", "-", "*", ":", "/", "%in%"):
                continue
            whole = Origin(text, tokens[start].start, token.end)
            if before not in "~+" or after not in ("", "+", "-", "|"):
                raise whole.error("A random term can only be added, as in 'y ~ x + (x | g)'.")
            if bars[1:]:
                raise bars[1].error("A random term has one bar. For nested groups: (1 | a/b).")
            yield Bracket(whole, bars[0], tokens[start - 1])
    if depth > 0 and bars:
        raise tokens[start].error("This bracket is never closed. Add ')'.")


@lru_cache(maxsize=256)
def parse_mixed(
    text: str, columns: tuple[str, ...], not_in_dot: tuple[str, ...] = (), paired: bool = False
) -> Formula:
    """As `parse`, for a formula that may have random terms. "." leaves out their groups."""
    if not (found := brackets(text)) or (sides := split_sides(text)) is None:
        return parse(text, columns, not_in_dot, paired)
    if (parts := split_parts(text)).main.end < len(text):
        raise found[0].whole.error(
            "Random terms do not go with absorbed factors or instruments. Write an absorbed factor "
            "as + C(factor), or the groups as one."
            if parts.absorbed
            else "Random terms do not go with instruments. Absorb the groups, or cluster by them."
        )
    fixed, responses = text, parse(f"{sides[0]}~ 1", columns).expressions
    terms, expressions, labels = list[RandomTerm](), dict[str, Expression](), list[str]()

    def read(bracket: Bracket, start: int, end: int) -> Formula:
        if not text[start:end].strip():
            raise bracket.bar.error("A random term needs both sides, as in (1 | g) or (x | g).")
        part = read_part(Origin(text, start, end), responses, columns, columns)
        if part.offsets:
            raise bracket.whole.error("An offset cannot be random. Add it outside the brackets.")
        return part

    for bracket in found:
        whole, bar = bracket.whole, bracket.bar
        effects = read(bracket, whole.start + 1, bar.start)
        groups = read(bracket, bar.end, whole.end - 1)
        if not effects.terms:
            raise whole.error("This term has no effects. For an intercept, write (1 | g).")
        if not any(groups.terms):
            raise whole.error("After the bar comes the factor that makes the groups: (1 | g).")
        expressions |= effects.expressions
        apart = [(term,) for term in effects.terms] if bar.quoted == "||" else [effects.terms]
        for term in filter(None, groups.terms):
            alike = (t.factors for t in terms if set(t.factors) == set(term))
            factors = next(alike, term)
            factor = _factor([groups.expressions[name] for name in factors], columns)
            expressions[factor.name] = factor
            labels += factor.columns
            for part in apart:
                terms.append(RandomTerm(factors, factor.name, part, whole))
                _refuse_repeats(terms)
        # Blanks take its place, so that errors in the other terms point at the right place.
        is_first = bracket.before.quoted == "~"
        start = whole.start if is_first else bracket.before.start
        fixed = fixed[:start] + ("1" * is_first).ljust(whole.end - start) + fixed[whole.end :]
    formula = parse(fixed, columns, (*not_in_dot, *labels))
    expressions = {n: _within(text, e) for n, e in (formula.expressions | expressions).items()}
    used = dict.fromkeys(column for each in expressions.values() for column in each.columns)
    return replace(
        formula, text=text, expressions=expressions, columns=tuple(used), random=tuple(terms)
    )


def _factor(parts: list[Expression], columns: Collection[str]) -> Expression:
    """The variable with a level for each combination that occurs."""
    if not parts[1:]:
        return as_factor(parts[0], columns)
    codes = [e.name if (c := e.syntax.bare_column) is None else written(c) for e in parts]
    code = f"interaction({', '.join(codes)}, sep=':')"
    return Expression.parse(code, columns, parts[0].origin)


def _refuse_repeats(terms: list[RandomTerm]) -> None:
    *earlier, last = terms
    taken = {frozenset(term) for t in earlier if t.factors == last.factors for term in t.effects}
    repeated: list[Term] = [term for term in last.effects if frozenset(term) in taken]
    if repeated:
        what = ":".join(repeated[0]) or "intercept, which a term has unless it starts with '0 +'"
        raise last.origin.error(
            f"{':'.join(last.factors)} already has a random {what}. Remove one."
        )


def _within(text: str, expression: Expression) -> Expression:
    return replace(expression, place=replace(expression.origin, text=text))
