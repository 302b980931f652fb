"""patsy's expansion of terms, refusing what would be misread or would not end."""

from __future__ import annotations

from functools import cache
from itertools import groupby
from math import comb
from typing import Any

from patsy.desc import Evaluator, IntermediateExpr, Term
from patsy.eval import EvalFactor
from patsy.infix_parser import ParseNode

from formulareg.errors import did_you_mean
from formulareg.formula.origin import Origin
from formulareg.formula.spelling import DOT, MAX_TERMS, Respelling

MAX_ORDER = 12  # Variables in one interaction. patsy visits every subset of its factors.
MAX_DEPTH = 100
MAX_STEPS = 150_000  # Terms that patsy may build on the way: under a second's work.

_INTERCEPT_OR_SUM = ("ZERO", "ONE", "+", "-")


class _Column(EvalFactor):
    """One of the columns in ".". patsy would tokenise each name twice, for seconds in all."""

    def __init__(self, code: str, origin: Any) -> None:
        self.code, self.origin = code, origin


class CheckedExpansion(Evaluator):
    """Looks at the operands of each operator before patsy applies it."""

    def __init__(self, respelling: Respelling) -> None:
        super().__init__()
        self.respelling, self._origin = respelling, cache(respelling.origin)
        self.known: dict[Any, Any] = {}
        self.depth = self.steps = 0
        self.nestings: list[tuple[Any, Origin]] = []  # The terms left of each "/".

    def origin(self, node: Any) -> Origin:
        return self._origin(node.origin.start, node.origin.end)

    def eval(self, tree: Any, require_evalexpr: bool = True) -> Any:
        if tree not in self.known and tree.type == "PYTHON_EXPR" and tree.token.extra == DOT:
            terms = [Term([_Column(code, tree.origin)]) for code in self.respelling.dot_codes]
            self.known[tree] = IntermediateExpr(False, None, False, terms)
        if tree not in self.known:
            self.depth += 1
            if self.depth > MAX_DEPTH:
                message = f"Operators may nest at most {MAX_DEPTH} deep. Group the terms."
                raise self.origin(tree).error(message)
            self._check(tree)
            self.known[tree] = super().eval(tree, require_evalexpr)
            self.depth -= 1
        return self.known[tree]

    def _check(self, tree: Any) -> None:
        if tree.type == "PYTHON_EXPR":
            tree.token.extra = tree.token.extra.strip()  # patsy fails on a leading space.
        negated = tree.type == "-" and len(tree.args) == 1
        if negated and tree.args[0].type not in ("ZERO", "ONE"):
            raise self._arithmetic(tree, "A term cannot be negated here.")
        if len(tree.args) != 2 or tree.type == "~":
            return
        if tree.type != "**" and any(side.type == "NUMBER" for side in tree.args):
            raise self._arithmetic(tree, "Only 0 and 1, for the intercept, can stand as terms.")
        if tree.type in "+-":
            _regroup(tree)
        left = self.eval(tree.args[0]).terms
        if tree.type == "**":
            self._check_power(tree, left)
            return
        right = self.eval(tree.args[1]).terms
        if tree.type == "+":
            self._spend(tree, len(left) + len(right), 0)
        elif tree.type == "-":
            self._check_removal(frozenset(left), tree.args[1], tree)
            self._spend(tree, 0, len(left))
            self.eval(tree.args[1]).terms = frozenset(right)  # patsy searches it for each term.
        else:
            self._check_product(tree, left, right)

    def _arithmetic(self, tree: Any, problem: str) -> Exception:
        origin = self.origin(tree)
        return origin.error(f"{problem} For arithmetic, write I({origin.quoted[:60]}).")

    def _spend(self, tree: Any, terms: int, steps: int, order: int = 0) -> None:
        self.steps += steps
        if terms > MAX_TERMS or self.steps > MAX_STEPS:
            raise self.origin(tree).error(
                f"This expands past the limit of {MAX_TERMS:,} terms, or takes more than "
                f"{MAX_STEPS:,} steps to expand. Cross fewer terms, or to a lower order."
            )
        if order > MAX_ORDER:
            message = f"An interaction may have at most {MAX_ORDER} variables. Use a lower order."
            raise self.origin(tree).error(message)

    def _check_power(self, tree: Any, terms: tuple[Any, ...]) -> None:
        power = tree.args[1].token.extra if tree.args[1].type in ("NUMBER", "ONE") else ""
        if tree.args[1].type == "PYTHON_EXPR":
            raise self._arithmetic(tree, "To cross two factors, write ':' between them.")
        if not (power.isdecimal() and len(power) < 10 and int(power)) or not terms:
            raise self._arithmetic(tree, "A power crosses terms, up to a positive whole order.")
        if len(terms) == 1 and not self.respelling.has_dot:
            base = self.origin(tree.args[0]).quoted
            raise self.origin(tree).error(
                f"In a formula a power crosses terms, so this is just {base}. For the power, "
                f"write I({base}**{power}); for a polynomial, poly({base}, {power})."
            )
        order = min(int(power), len(terms))
        counts = [comb(len(terms), size) for size in range(1, min(order, MAX_ORDER + 1) + 1)]
        steps = len(terms) * sum(count * (order - size) for size, count in enumerate(counts, 1))
        self._spend(tree, sum(counts), steps, order)

    def _check_product(self, tree: Any, left: tuple[Any, ...], right: tuple[Any, ...]) -> None:
        if len(left) == len(right) == 1 and set(left[0].factors) & set(right[0].factors):
            raise self._arithmetic(tree, "A term crossed with itself is just that term.")
        if tree.type == "/":
            self.nestings.append((left, self.origin(tree)))
        count = len(right) * (1 if tree.type == "/" else len(left))
        self._spend(tree, count, count)

    def _check_removal(self, present: frozenset[Any], removed: Any, tree: Any) -> None:
        if removed.type == "+" and len(removed.args) == 2:
            for summand in removed.args:
                self._check_removal(present, summand, tree)
            return
        terms = self.eval(removed).terms
        if not terms or not present.isdisjoint(terms):
            return
        origin, columns = self.origin(removed), self.respelling.columns
        name = origin.quoted.strip("`")
        if name in columns and self.respelling.has_dot:
            return  # The response and the weights are not in ".", and removing them is harmless.
        nearest = "" if name in columns else did_you_mean(name, columns)
        raise origin.error(
            f"'-' removes a term, and {name} is not among the terms before it."
            + (nearest or f" To subtract, write I({self.origin(tree).quoted[-60:]}).")
        )


def _regroup(tree: Any) -> None:
    """Turn a + b + c + d into (a + b) + (c + d), and a - b - c into a - (b + c), in place.

    patsy recurses once for each operator and copies its terms each time, so a long chain would
    overflow the stack. Operands that may touch the intercept keep their place in the order.
    """
    chain, first = [], tree
    while first.type in "+-" and len(first.args) == 2:
        chain.append(first)
        first = first.args[0]
    if len(chain) < 16:
        return

    def run(node: Any) -> Any:
        return node if node.args[1].type in _INTERCEPT_OR_SUM else node.type

    for _, links in groupby(reversed(chain), run):
        nodes = list(links)
        operands = [node.args[1] for node in nodes]
        while len(operands) > 1:
            pairs = (operands[at : at + 2] for at in range(0, len(operands), 2))
            operands = [ParseNode("+", None, p, p[0].origin) if p[1:] else p[0] for p in pairs]
        nodes[-1].args = [first, operands[0]]
        first = nodes[-1]
