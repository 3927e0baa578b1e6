"""The leaves of a forest, as codes. Two rows are alike if many trees put them in one region.

See Davies and Ghahramani (2014), "The random forest kernel and creating other kernels for big data
from random partitions".
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .._base.types import Array
from .._data.rows import DenseRows, Rows
from .maps import Map


@dataclass(frozen=True, eq=False)
class Leaves(Map):
    """Complete binary trees, in which node i has the children 2i + 1 and 2i + 2.

    A row goes to the second child if its feature lies in the node's range.
    """

    features: Array  # (trees, nodes)
    lows: Array
    highs: Array
    has_derivative = False

    @property
    def depth(self) -> int:
        return int(self.features.shape[1]).bit_length()

    def __call__(self, rows: Rows) -> Rows:
        values, (n_trees, n_nodes) = rows.dense(), self.features.shape
        nodes = np.zeros((len(values), n_trees), np.intp)
        for _ in range(self.depth):
            places = nodes + n_nodes * np.arange(n_trees)
            x = np.take_along_axis(values, self.features.take(places), axis=1)
            nodes = 2 * nodes + 1 + ((self.lows.take(places) < x) & (x < self.highs.take(places)))
        return DenseRows(nodes.astype(float))
