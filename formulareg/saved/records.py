"""The format's names for our classes, their fields and the figures that need the rows.

The names on the left are the format, and never change. To rename a class or a field, edit the
right. A new field needs a key here and a default, which files without that key then take.
"""

from __future__ import annotations

from formulareg.design.columns import Coding, Design, RandomDesign, Subterm
from formulareg.design.first_stage import TermColumn
from formulareg.design.forms import Form
from formulareg.design.frame import RowCounts
from formulareg.design.groups import Groups
from formulareg.design.lags import Lag, Timeline
from formulareg.design.response import Response
from formulareg.design.schema import Schema
from formulareg.design.steps import Step
from formulareg.design.variables import Variable
from formulareg.formula import lumping, splines, transforms
from formulareg.formula.expression import Expression
from formulareg.inference.conformal import Calibration
from formulareg.inference.instruments import InstrumentTest
from formulareg.inference.reduced_bias import BellMcCaffrey
from formulareg.inference.risk import Likelihood, Risk
from formulareg.inference.uncertainty import Uncertainty
from formulareg.numerics import families
from formulareg.numerics.absorbing.effects import FixedEffects
from formulareg.numerics.aliasing import Span
from formulareg.numerics.blocks import Grouping
from formulareg.numerics.covariance import Covariance, LevelCovariance
from formulareg.record import Search
from formulareg.solvers import descent, glm, knn, penalised, quantile
from formulareg.solvers.glm.absorbed_separation import LevelSeparation
from formulareg.solvers.instruments import InstrumentedSolution
from formulareg.solvers.knn.space import Coordinates
from formulareg.solvers.knn.training import Training
from formulareg.solvers.least_squares import LeastSquaresSolution
from formulareg.solvers.mixed.equations import Equations
from formulareg.solvers.mixed.solution import MixedSolution, RandomEffects


def _keys(alike: str = "", **renamed: str) -> dict[str, str]:
    """Each key's field. To rename a field of `alike`, move it to a keyword: key="field"."""
    return {key: key for key in alike.split()} | renamed


_VARIABLE = _keys("expression learned categorical width in_days row_wise medians")
_LINEAR = _keys(
    "family notes",
    fixed_effects="effects",
    coefficients="coef",
    remainders="coef_remainder",
    aliasing="span",
)
_LEAST_SQUARES = _LINEAR | _keys(
    "ssr perfect centred_tss within_tss", unscaled_covariance="inverse"
)

RECORDS: dict[str, tuple[type, dict[str, str]]] = {
    "schema": (
        Schema,
        _keys(
            "responses offsets variables design twins timeline fitting_only",
            constants="names",
            columns="forms",
        ),
    ),
    "column": (
        Form,
        _keys("kind content order", time_zone="zone", untrimmed_levels="kept", untrimmed="exact"),
    ),
    "variable": (Variable, _VARIABLE),
    "timeline": (Timeline, _keys("time panel step lags")),
    "time_step": (Step, _keys("unit size")),
    "lag": (Lag, _keys("operand steps difference part")),
    "expression": (Expression, _keys("name columns code", untrimmed="exact_text")),
    "design": (
        Design,
        _keys("terms levels absorbed endogenous instruments random", blocks="subterms"),
    ),
    "random_design": (RandomDesign, _keys("name variable levels terms")),
    "term_block": (Subterm, _keys("term codings")),
    "coding": (Coding, _keys("variable width reference suffixes", contrasts="matrix")),
    "row_counts": (
        RowCounts,
        _keys("nobs dropped missing log_weights", rows="size", zero_weight="weightless"),
    ),
    "groups": (Groups, _keys("levels cells sizes fills", columns="forms", ungrouped="n_absent")),
    "search": (Search, _keys("formula direction by folds groups seed", constants="names")),
    "scaling": (transforms.Affine, _keys("scale", centre="shift")),
    "polynomial": (transforms.Polynomial, _keys("powers mean centres norms")),
    "bins": (transforms.Bins, _keys("breaks labels right include_lowest")),
    "lumping": (lumping.Lumping, _keys("kept other")),
    "b_spline": (splines.BSpline, _keys("knots degree mixture natural")),
    "cubic_spline": (splines.CubicSpline, _keys("knots cyclic mixture")),
    "tensor": (splines.Tensor, _keys("widths mixture")),
    "family": (families.Gaussian, _keys("name link")),
    "binomial": (families.Binomial, _keys("name link")),
    "tweedie": (families.Tweedie, _keys("name link power")),
    "negative_binomial": (families.NegativeBinomial, _keys("name link theta")),
    "response": (Response, _VARIABLE | _keys("family levels")),
    "separation": (glm.Separation, _keys("directions")),
    "level_separation": (LevelSeparation, _keys("directions cells orders moves rank")),
    "glm": (
        glm.GlmSolution,
        _LINEAR
        | _keys("deviance pearson_chi2 perfect separation n_separated theta_error fractional")
        | _keys(unscaled_covariance="inverse", remaining_aliasing="remaining_span"),
    ),
    "aliasing": (Span, _keys("aliased", null_vectors="probes")),
    "covariance": (Covariance, _keys("lift core scale rounding unsupported", of_levels="absorbed")),
    "level_covariance": (LevelCovariance, _keys("levels left right cross bread lags places")),
    "errors": (Uncertainty, _keys("covariance df label testable notes varying_df")),
    "bell_mccaffrey": (BellMcCaffrey, _keys("basis own left right")),
    "residual_sums": (Risk, _keys("weight squared absolute", y_mean="mean", y_squares="spread")),
    "calibration": (Calibration, _keys("ends count variance refusal")),
    "likelihood": (Likelihood, _keys("variance distribution", llf="log")),
    "least_squares": (
        LeastSquaresSolution,
        _LEAST_SQUARES,
    ),
    "two_stage_least_squares": (InstrumentedSolution, _LEAST_SQUARES),
    "instrument_test": (
        InstrumentTest,
        _keys("test column statistic df df_resid", effective_f="effective"),
    ),
    "fixed_effects": (
        FixedEffects,
        _keys(
            "rank cells values known",
            rank_is_exact="exact",
            null_effects="null",
            aliasing_effects="probes",
        ),
    ),
    "term_column": (TermColumn, _VARIABLE | _keys("schema place")),
    "quantile": (quantile.QuantileSolution, _LINEAR | _keys("q check_loss")),
    "descent": (
        descent.DescentSolution,
        _LINEAR | _keys("history converged threshold", loss="loss_name"),
    ),
    "penalised": (
        penalised.PenalisedSolution,
        _LINEAR
        | _keys("penalty l1_ratio effective_params penalties cv_mse cv_mse_se", path="path_coef"),
    ),
    "mixed": (
        MixedSolution,
        _LINEAR | _keys("reml deviance scale covariance covariance_changes random equations"),
    ),
    "random_effects": (RandomEffects, _keys("root means variations")),
    "grouping": (Grouping, _keys("name levels columns widths intercept")),
    "mixed_equations": (
        Equations,
        _keys("groupings shifts order nested own cross rest nobs log_weights")
        | _keys("exact_columns exact_within"),
    ),
    "knn": (knn.KnnSolution, _keys("family training y k path notes")),
    "knn_options": (knn.KnnOptions, _keys("k standardize metric weighting")),
    "knn_path": (knn.KnnPath, _keys("k mse se")),
    "knn_scaling": (Coordinates, _keys("columns origin scale level_scales", rounding="blur")),
    "knn_training": (
        Training,
        _keys("options points weights", scaling="space", frequencies="freq"),
    ),
}

# For a kind of record and a key, the value of the field that each code stands for.
CODES: dict[tuple[str, str], dict[str, str]] = {
    ("column", "content"): {
        "number": "numbers",
        "bool": "truth values",
        "text": "text",
        "empty": "nothing",
        "datetime": "dates",
        "zoned_datetime": "dates with a time zone",
        "duration": "durations",
    },
}

# The `@fact` of a result that gives each figure.
FIGURES: dict[str, str] = {
    "errors": "uncertainty",
    "residual_sums": "_risk",
    "loo_residual_sums": "_loo_risk",
    "likelihood": "_likelihood",
    "smearing": "_smearing",
    "held_out_errors": "_calibration",
    "constant": "_constant",
    "deviance": "deviance",
    "null_ssr": "_null_ssr",
    "column_sds": "_column_sds",
    "fvalue": "fvalue",
    "loo_mse": "loo_mse",
    "variance_parts": "_variances",
    "prsquared": "prsquared",
    "overdispersion": "_overdispersion",
    "null_deviance": "null_deviance",
    "instrument_tests": "_tests",
    "trials": "_trials",
}
