"""What a generalised linear model says of itself in words."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from formulareg.design.response import Response
from formulareg.errors import DataError, listing, warn
from formulareg.inference.family_checks import overdispersion_advice
from formulareg.numerics.families import Binomial, Family, NegativeBinomial, Tweedie, theta_of
from formulareg.record import Record
from formulareg.report.numbers import counted, number
from formulareg.solvers.glm import GlmSolution

# A summary speaks of overdispersion if it is plain (p < 0.01) and moves errors by 5% or more.
PLAIN_Z, MATERIAL_RATIO = 2.33, 1.1
_TITLES = {"logit": "Logistic", "probit": "Probit", "cloglog": "Cloglog"}


def title(family: Family) -> str:
    if family.name == "binomial":
        return _TITLES[family.link]
    return family.name.replace("_", " ").capitalize()


def about(record: Record[Any]) -> list[str]:
    family, response = record.solution.family, record.schema.variables[record.response]
    power = f" (power {family.power:g})" if isinstance(family, Tweedie) else ""
    facts = [f"{family.name} family{power * (family.name == 'tweedie')}, {family.link} link"]
    if isinstance(response, Response) and isinstance(family, Binomial):
        success = response.levels[1] if response.levels else 1
        facts.append(
            "success is the first column" if response.width == 2 else f"success is {success!r}"
        )
    return facts


def theta(solution: GlmSolution) -> list[str]:
    if not isinstance(family := solution.family, NegativeBinomial):
        return []
    shown, error = f"θ {number(theta_of(family))}", solution.theta_error
    if error is None:
        return [f"{shown} (given)"]
    return [shown if np.isnan(error) else f"{shown} (standard error {number(error)})"]


def runaway(name: str, estimate: float) -> list[str]:
    """A row of the table of coefficients."""
    return [name, f"{'undetermined' if np.isnan(estimate) else f'{estimate:+}'}, by separation"]


def separation(record: Record[GlmSolution]) -> list[str]:
    solution = record.solution
    if solution.separation is None:
        return []
    limits = solution.separation.coefficient_limits
    kinds = {"+inf": limits > 0, "-inf": limits < 0, "undetermined": np.isnan(limits)}
    named = [f"{listing(record.names[each])}: {kind}" for kind, each in kinds.items() if each.any()]
    rows = counted(solution.n_separated, "row")
    if not named:
        return [
            f"Separation: the absorbed factors predict {rows} perfectly, as in a level whose "
            "responses are all zero, so some effects are infinite. The coefficients are those of "
            "the remaining rows."
        ]
    return [
        f"Separation: {rows} can be predicted perfectly, so some coefficients have no finite "
        f"estimate ({'; '.join(named)}). The others are those of the remaining rows. For finite "
        "ones, merge levels, drop those terms or use a penalty."
    ]


def notes(record: Record[GlmSolution], overdispersion: float, df_resid: float) -> Iterator[str]:
    solution, robust = record.solution, record.model.cov_type not in (None, "nonrobust")
    family = solution.family
    yield from separation(record)
    ratio = solution.pearson_chi2 / (df_resid or np.nan)
    if overdispersion > PLAIN_Z and ratio > MATERIAL_RATIO:
        yield (
            f"The counts are overdispersed: Pearson's χ² is {number(ratio)} times its degrees of "
            f"freedom. {overdispersion_advice(family, robust)}"
        )
    if solution.theta_error is not None and theta_of(family) == np.inf:
        yield "The counts vary no more than Poisson's do, so θ is infinite and this is that fit."
    if solution.perfect and (family.fits_dispersion or robust):
        yield "The fit is perfect, so the residuals say nothing of the errors."


def judge_fractions(record: Record[GlmSolution]) -> None:
    """Refuse responses that are not counts, where the errors would take them for counts."""
    model, name, family = record.model, record.response, record.solution.family
    if isinstance(family, Binomial):
        message = (
            f"{name} gives numbers of successes that are not whole. Pass the trials as weights=, "
            "write cbind(successes, failures), or for plain fractions use family='quasibinomial'."
        )
        if model.weights is None and record.schema.variables[name].width == 1:
            raise DataError(message)
        warn(message)
    elif family.name != "poisson" or model.cov_type in (None, "nonrobust"):
        raise DataError(
            f"{name} has fractions, and family={family.name!r} takes counts. Use family="
            "'quasipoisson', or 'poisson' with cov_type='HC1' or cluster=. For a rate, fit the "
            "count with offset(log(exposure))."
        )
