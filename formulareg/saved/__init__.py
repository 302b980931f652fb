"""Saved models. Only this package knows the format."""

from formulareg.saved.models import ByGroup, Fit, load, save

__all__ = ["ByGroup", "Fit", "load", "save"]
