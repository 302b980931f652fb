"""How numbers are written."""

from __future__ import annotations

import math


def number(value: float, decimals: int = 0) -> str:
    """At least four significant digits at any scale, and at least this many decimals."""
    if not math.isfinite(value):
        return "NaN" if math.isnan(value) else str(value)
    if value == 0:
        return "0"
    scientific = f"{value:.3e}"
    exponent = int(scientific.partition("e")[2])
    if not -4 <= exponent < (9 if decimals else 6):
        return scientific
    return f"{value:.{max(3 - exponent, decimals)}f}"


def statistic(value: float) -> str:
    return f"{value:.2f}" if abs(value) < 1000 else number(value)


def p_value(value: float) -> str:
    return "NaN" if math.isnan(value) else "<0.001" if value < 0.001 else f"{value:.3f}"


def p_clause(value: float) -> str:
    return "p < 0.001" if value < 0.001 else f"p = {p_value(value)}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def degrees_of_freedom(df: float) -> str:
    return "NaN" if math.isnan(df) else f"{df:.{int(df < 999.95)}f}"
