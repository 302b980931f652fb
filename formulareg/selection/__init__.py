"""Choosing a model: by its error on rows that it has not seen, or by a search among its terms."""

from formulareg.selection.comparison import compare
from formulareg.selection.cross_validation import cross_validate
from formulareg.selection.selecting import select
from formulareg.selection.splitting import split

__all__ = ["compare", "cross_validate", "select", "split"]
