"""Regression with R-style formulas.

import formulareg as fr
print(fr.fit("sales ~ TV * radio + C(diet)", fr.load_dataset("advertising_simulated")))
"""

from formulareg.datasets import load_dataset
from formulareg.errors import (
    ConvergenceError,
    DataError,
    FormulaError,
    FormularegError,
    FormularegWarning,
)
from formulareg.fitting import Model, design_matrices, fit, load
from formulareg.plotting import plot_errors, plot_fits
from formulareg.results.comparing import anova
from formulareg.results.table import table
from formulareg.selection import compare, cross_validate, select, split
from formulareg.sources import csv_file, excel_file
from formulareg.validation import validate

__version__ = "0.2.0"

__all__ = [
    "ConvergenceError",
    "DataError",
    "FormulaError",
    "FormularegError",
    "FormularegWarning",
    "Model",
    "anova",
    "compare",
    "cross_validate",
    "csv_file",
    "design_matrices",
    "excel_file",
    "fit",
    "load",
    "load_dataset",
    "plot_errors",
    "plot_fits",
    "select",
    "split",
    "table",
    "validate",
]
