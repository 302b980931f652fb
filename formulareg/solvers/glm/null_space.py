"""The combinations of columns that vanish in some rows, to the last digit.

Separation turns on ties, which the rounding in a factorisation's own vectors would break.
"""

from __future__ import annotations

from functools import partial

import numpy as np

from formulareg.numerics.aliasing import Span
from formulareg.numerics.arrays import Floats, Matrix, sparse
from formulareg.numerics.blocks import Block
from formulareg.numerics.covariance import Covariance
from formulareg.numerics.exact import SplitBlock
from formulareg.numerics.factorisation import ROUNDING, Factorisation
from formulareg.numerics.rows import Rows

AT_ONCE = 64  # Vectors in a pass.


def null_space(rows: Rows, factorisation: Factorisation, whole: Span) -> Matrix:
    """(p, d) Those that vanish in these rows, and not in the `whole` of which they are part."""
    span, parts = factorisation.span, []
    new = span.aliased & ~whole.aliased
    if (dependences := span.dependences) is not None:
        own = new[dependences.aliased].nonzero()[0]
        vectors = sparse().csr_array(dependences.vectors.T)[own]
        errors = np.sqrt(Covariance.inverse_of(factorisation).diagonal())
        for start in range(0, len(own), AT_ONCE):
            some = vectors[start : start + AT_ONCE].toarray()
            if (some % 1).any():
                some -= factorisation.solve(rows.total(partial(_gradients, some)))
            # An entry is zero if rounding in the data, as noise in a regression, could give it.
            sizes = np.sqrt(some**2 @ factorisation.norms**2)
            parts.append(
                sparse().csr_array(some * (np.abs(some) > ROUNDING * np.outer(sizes, errors)))
            )
        new[dependences.aliased] = False
    units = sparse().eye_array(len(new), format="csr")[new.nonzero()[0]]
    return sparse().vstack([*parts, units]).T.tocsr()


def _gradients(vectors: Floats, block: Block) -> Floats:
    high, low = SplitBlock(block).dot(vectors)
    return block.tdot((high + low) * block.w)
