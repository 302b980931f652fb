"""The figures of a batch, joined with those of the groups that were fitted apart."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import numpy as np
import pandas as pd

from formulareg.errors import check_alpha
from formulareg.numerics.arrays import Floats
from formulareg.results.batch import Batch
from formulareg.results.group_fits import GroupFits
from formulareg.results.several import joined, key_parts, labelled


@dataclass(frozen=True, eq=False)
class BatchTables:
    """Each gives what joining every group's own result would."""

    fits: GroupFits
    batch: Batch
    labels: pd.Index

    def has(self, name: str) -> bool:
        return name == "pvalues" or name in self.batch.figures

    def figure(self, name: str) -> pd.Series | pd.DataFrame:
        values = self.batch.pvalues if name == "pvalues" else self.batch.figures[name]
        return self._among_others(values, attrgetter(name))

    def conf_int(self, alpha: float) -> pd.DataFrame:
        check_alpha(alpha)
        low, high = self.batch.bounds(alpha)
        lower = self._among_others(low, lambda member: member.conf_int(alpha)[0])
        upper = self._among_others(high, lambda member: member.conf_int(alpha)[1])
        keys = ((*key_parts(key), side) for key in self.labels for side in (0, 1))
        values = np.stack([lower, upper], axis=-1).reshape(len(lower), -1)
        return pd.DataFrame(values, lower.index, labelled(keys, [*self.labels.names, None]))

    def tidy(self, alpha: float) -> pd.DataFrame:
        check_alpha(alpha)
        figures, terms, apart = self.batch.figures, self.batch.schema.design.names, self.fits.apart
        columns = {
            "estimate": figures["params"],
            "std_error": figures["bse"],
            "statistic": figures["tvalues"],
            "pvalue": self.batch.pvalues,
            **dict(zip(("lower", "upper"), self.batch.bounds(alpha), strict=True)),
        }
        numbers, others = self.fits.batched.nonzero()[0], [m.tidy(alpha) for m in apart.values()]
        ours = pd.DataFrame(
            {n: v.T.ravel() for n, v in columns.items()}, np.tile(terms, len(numbers))
        )
        owners = np.repeat([*numbers, *apart], [len(terms)] * len(numbers) + list(map(len, others)))
        table = pd.concat([ours, *others]).iloc[order := np.argsort(owners, kind="stable")]
        index = self.labels[owners[order]].to_frame(index=False)
        index.insert(index.shape[1], "term", table.index, allow_duplicates=True)
        return table.set_axis(pd.MultiIndex.from_frame(index))

    def _among_others(self, values: Floats, of_member: Callable[[Any], Any]) -> Any:
        """The batch's values are (G,) or (p, G)."""
        fits, labels, apart = self.fits, self.labels.view(), self.fits.apart
        everything = np.full((*values.shape[:-1], len(labels)), np.nan)
        everything[..., fits.batched] = values
        own = {fits.groups.keys[at]: of_member(member) for at, member in apart.items()}
        if values.ndim == 1:
            everything[list(apart)] = list(own.values())
            return pd.Series(everything, labels, float if fits.failed else values.dtype)
        table = pd.DataFrame(everything, self.batch.schema.design.names.view(), labels)
        if own:  # Under another reference, a group may have columns that the batch lacks.
            others = joined("", own, labelled(own, labels.names))
            table = table.reindex(table.index.union(others.index, sort=False))
            table.iloc[:, list(apart)] = others.reindex(table.index).to_numpy()
        return table
