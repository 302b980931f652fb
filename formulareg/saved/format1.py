"""Reads format 1 as the data of format 2. It knows none of our classes, and so never changes."""

from __future__ import annotations

import re
from typing import Any

from formulareg.saved.format1_terms import Term

# Kinds of record, and their keys, that format 2 names differently.
_KINDS = {
    "form": "column",
    "piece": "term_block",
    "part": "coding",
    "tally": "row_counts",
    "affine": "scaling",
    "span": "aliasing",
    "uncertainty": "errors",
    "risk": "residual_sums",
    "knn_space": "knn_scaling",
    "object": "shared",
}
_LINEAR = {"coef": "coefficients", "coef_remainder": "remainders", "span": "aliasing"}
_KEYS = {
    "schema": {"names": "constants", "forms": "columns"},
    "form": {"zone": "time_zone"},
    "design": {"pieces": "blocks"},
    "piece": {"parts": "codings"},
    "part": {"matrix": "contrasts"},
    "tally": {"size": "rows", "weightless": "zero_weight"},
    "affine": {"shift": "centre"},
    "span": {"probes": "null_vectors"},
    "covariance": {"absorbed": "of_levels"},
    "risk": {"mean": "y_mean", "spread": "y_squares"},
    "likelihood": {"law": "distribution", "log": "llf"},
    "least_squares": _LINEAR | {"inverse": "unscaled_covariance"},
    "quantile": _LINEAR,
    "descent": _LINEAR,
    "penalised": _LINEAR | {"path_coef": "path"},
    "knn_space": {"blur": "rounding"},
    "knn_training": {"space": "scaling", "freq": "frequencies"},
}
_FIGURES = {"uncertainty": "errors", "risk": "residual_sums", "loo_risk": "loo_residual_sums"}
_CONTENTS = {
    "numbers": "number",
    "truth values": "bool",
    "text": "text",
    "nothing": "empty",
    "dates": "datetime",
    "dates with a time zone": "zoned_datetime",
    "durations": "duration",
}
_UNSAVED = "(values that were not saved)"


def upgraded(model: dict[str, Any]) -> dict[str, Any]:
    shared = [_value(each) for each in model["objects"]]
    constants = shared[model["schema"]["at"]]["constants"]["value"]
    users_names = {*model["needs"], *(name for name, _ in constants)}
    for record in shared:
        if record["$"] == "column":
            record["content"] = _CONTENTS[record["content"]]
        elif record["$"] == "variable":
            expression, learned = shared[record["expression"]["at"]], record["learned"]["value"]
            term = Term(expression["name"], expression["columns"], users_names)
            transforms = {n for n, v in learned if isinstance(v, dict) and v["$"] == "shared"}
            expression["code"] = term.rewrite({n for n, _ in learned} - transforms, transforms)
            learned[:] = [[term.text(number), value] for number, value in learned]
    settings = {name: _marked(_value(each)) for name, each in model["settings"].items()}
    return {
        "settings": {"formula": model["formula"], "method": model["method"], **settings},
        "needs": model["needs"],
        "schema": _value(model["schema"]),
        "row_counts": _value(model["tally"]),
        "outputs": [
            {
                "position": output["output"],
                "notes": output["notes"],
                "solution": _value(output["solution"]),
                "figures": {_FIGURES.get(n, n): _value(v) for n, v in output["facts"].items()},
            }
            for output in model["outputs"]
        ],
        "shared": shared,
    }


def _marked(setting: Any) -> Any:
    if isinstance(setting, list):
        return [_marked(each) for each in setting]
    return True if setting == _UNSAVED else setting


def _value(data: Any) -> Any:
    match data:
        case list():
            return {"$": "list", "value": _items(data)}
        case {"$": "array"}:
            return data
        case {"$": "csr" | "csc"}:
            return data | {"parts": _items(data["parts"])}
        case {"$": "tuple", "value": items}:
            return _items(items)
        case {"$": "dict", "value": [keys, values]}:
            return {"$": "dict", "value": [_items(pair) for pair in zip(keys, values, strict=True)]}
        case {"$": "timestamp", "value": [time, str(zone)]} if "(" in zone:
            file = re.fullmatch(r"tzfile\('(?:.*zoneinfo/)?(.*)'\)", zone)
            return {"$": "timestamp", "value": [time, file and f"dateutil/{file[1]}"]}
        case {"$": kind, "value": list(parts)}:
            return {"$": kind, "value": _items(parts)}
        case {"$": kind}:
            keys = _KEYS.get(kind, {})
            renamed = {keys.get(key, key): _value(each) for key, each in data.items()}
            return renamed | {"$": _KINDS.get(kind, kind)}
    return data


def _items(items: Any) -> list[Any]:
    return [_value(item) for item in items]
