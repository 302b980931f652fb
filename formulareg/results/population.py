"""A mixed model's fixed terms alone, as its plots show them."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from formulareg.inference.risk import Likelihood
from formulareg.inference.uncertainty import Uncertainty
from formulareg.report.document import Report
from formulareg.results.inferential import InferentialResult
from formulareg.solvers.solution import LinearSolution


class Population(InferentialResult[LinearSolution]):
    """It predicts without any group's effects. All else is the whole model's."""

    whole: InferentialResult[Any]

    @classmethod
    def of(cls, whole: InferentialResult[Any]) -> Population:
        record, schema, design = whole.record, whole.record.schema, whole.record.schema.design
        needed = {
            name for term in (*design.terms, schema.responses, schema.offsets) for name in term
        }
        levels = {name: each for name, each in design.levels.items() if name in needed}
        others = tuple(name for name in schema.variables if name not in needed)
        fixed = replace(
            schema, design=replace(design, levels=levels, random=()), fitting_only=others
        )
        solution = LinearSolution(coef=record.solution.coef, span=record.solution.span)
        population = cls(replace(record, schema=fixed, solution=solution, facts={}))
        vars(population)["whole"] = whole
        return population

    @property
    def title(self) -> str:
        return "Mixed, without the groups' effects"

    @property
    def uncertainty(self) -> Uncertainty:
        return self.whole.uncertainty

    @property
    def _likelihood(self) -> Likelihood:
        return Likelihood(
            variance=self.whole.sigma2_mle, log=self.whole.llf, distribution="Gaussian"
        )

    def _summary(self) -> Report:
        return self.whole.summary()
