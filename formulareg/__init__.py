"""Regression with R-style formulas."""

from formulareg.errors import FormularegWarning

__all__ = ["FormularegWarning"]
