"""Brackets that make Python group R's operators as R does."""

from __future__ import annotations

from dataclasses import dataclass

# How tightly each operator binds in R. Python's own % and // stay beside *.
LOOSEST, NOT, COMPARISON, SUM, PRODUCT, SPECIAL, SEQUENCE, SIGN, POWER, VALUE = range(10)
BINDING = {
    "!": NOT,
    **dict.fromkeys(["<", ">", "<=", ">=", "==", "!=", "in", "is"], COMPARISON),
    **dict.fromkeys(["+", "-"], SUM),
    **dict.fromkeys(["*", "/", "%", "//", "@"], PRODUCT),
    **dict.fromkeys(["%%", "%/%", "%in%"], SPECIAL),
    **dict.fromkeys(["^", "**"], POWER),
    **dict.fromkeys(".()[]{}", VALUE),
}
_NESTING = {"(": 1, " seq(": 1, "[": 1, "{": 1, ")": -1, "]": -1, "}": -1}


@dataclass(slots=True)
class Token:
    python: str
    span: tuple[int, int]  # In the user's text.
    binding: int


def regroup(tokens: list[Token], sequences: bool) -> None:
    """Add brackets only where Python needs them. With `sequences`, a:b becomes seq(a, b)."""
    present = {token.binding for token in tokens}
    for binding in (NOT, SEQUENCE, SPECIAL) if sequences else (NOT, SPECIAL):
        at = 0
        while binding in present and (at := at + 1) < len(tokens):
            if tokens[at].binding == binding:
                at += _bracket(tokens, at)


def _bracket(tokens: list[Token], at: int) -> bool:
    operator, binding = tokens[at], tokens[at].binding
    before, left = _beyond(tokens, at, -1, VALUE if binding == NOT else binding)
    after, right = _beyond(tokens, at, 1, binding if binding == NOT else binding + 1)
    if binding == SEQUENCE:
        operator.python, needed = ",", True
    elif binding == NOT:
        needed = left >= COMPARISON
    else:
        needed = max(left, right) >= COMPARISON if operator.python == " in " else left == PRODUCT
    if needed:
        tokens.insert(after, Token(")", operator.span, VALUE))
        opening = " seq(" if binding == SEQUENCE else "("
        tokens.insert(before + 1, Token(opening, operator.span, VALUE))
    return needed


def _beyond(tokens: list[Token], at: int, step: int, least: int) -> tuple[int, int]:
    """The place and binding of the first token past the operand on one side of an operator."""
    depth = 0
    while 0 <= (at := at + step) < len(tokens):
        token = tokens[at]
        depth += step * _NESTING.get(token.python, 0)
        if depth < 0:
            break
        if not depth and token.binding < least:
            return at, token.binding
    return at, LOOSEST
