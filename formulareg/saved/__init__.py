"""Saved models. Only this package knows the format."""

from formulareg.saved.models import load, save

__all__ = ["load", "save"]
