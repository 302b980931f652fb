"""Absorbing: the dummies D of some factors are taken out of the rows, and never become columns."""
