"""The kernels of columns that hold sequences or vectors. `learn` finds an amplitude for each."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

from .._kernels.base import Kernel
from .._kernels.distance import RBF
from .._kernels.dot import MinMax, Tanimoto
from .._kernels.sequences import GappedKmer, Spectrum, WeightedDegree
from .._tables.column_types import Sequence, Vector
from .._tables.table import TableRows

_SAMPLED_ROWS = 1000
# Sequences may be aligned if this fraction of them have one length.
_ALIGNED_FRACTION = 0.9
# On longer sequences, windows of 8 letters do as well as those of 10, in a tenth of the time.
_LONG_LETTERS = 250
# An embedding gets an RBF of its own spread, and one so much wider that it is nearly linear.
_GAMMAS = 1.0, 1 / 16


def own_kernels(rows: TableRows, given: Mapping[int, Kernel]) -> list[tuple[int, Kernel]]:
    """Each is on its column, and follows its position. `given` has the user's choices."""
    labels = list(rows.table.kinds)
    return [
        (place, kernel.on([labels[place]]))
        for place in range(len(labels))
        for kernel in ([given[place]] if place in given else _defaults(rows, place))
    ]


def _defaults(rows: TableRows, place: int) -> Iterator[Kernel]:
    kind = rows.table.columns[place]
    if isinstance(kind, Sequence):
        lengths = np.fromiter(map(len, rows.pools[place].cells), int)
        usual = int(np.median(lengths))
        yield Spectrum(3, alphabet=kind.alphabet)
        if kind.alphabet == "protein":
            yield GappedKmer(5, 3, alphabet="protein")
        else:
            yield GappedKmer(8 if usual > _LONG_LETTERS else 10, 6, alphabet=kind.alphabet)
        if np.mean(lengths == usual) >= _ALIGNED_FRACTION and usual:
            yield WeightedDegree(3, alphabet=kind.alphabet, length=usual)
    elif isinstance(kind, Vector):
        cells = rows.pools[place].cells
        if cells.min() >= 0 and (cells.dtype.kind != "f" or not (cells % 1).any()):
            yield Tanimoto() if cells.max() <= 1 else MinMax()
        else:
            sample = cells[:: len(cells) // _SAMPLED_ROWS + 1]
            yield from (
                RBF(gamma / float(sample.var(axis=0, dtype=np.float64).sum() or 1))
                for gamma in _GAMMAS
            )
