"""Columns whose direction is required. They leave the kernel, and get ramps of their own."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np
from scipy.special import entr

from .._base import checks
from .._base.messages import warn
from .._base.types import TINY, Array
from .._data.rows import spread
from .._features.sparse_blocks import Ramps, SparseBlock
from .._tables.column_types.numbers import LARGEST
from .encoding import Encoding
from .trial import WORTHWHILE_FRACTION, TrialFit

# Evenly spaced among the knots of a column, beside those of its jumps.
_MOST_RAMPS = 20
# The prior variance of a column's whole rise, in squared log-odds, before it is made positive.
_VARIANCE = 2.0
# A jump gets a ramp of its own if it gains this number of nats more than chance would.
_LEAST_JUMP_NATS = 5.0
# A direction is contradicted if the other would gain this number of nats: four standard errors.
_CONTRARY_NATS = 8.0


def warn_if_contradicted(trial: TrialFit, signs: Mapping[int, int]) -> None:
    """By the score test for a trend in what the trial misses, which its bounds left there."""
    train = trial.split.train
    if not signs:
        return
    at = train.loss().at(trial.training_scores)
    curvatures = at.curvature.diagonal[:, 0]
    for place, sign in signs.items():
        cells = train.rows.dense()[:, place]
        known = ~np.isnan(cells)
        ranks = np.searchsorted(np.sort(cells[known]), cells[known]).astype(float)
        ranks -= ranks @ curvatures[known] / (curvatures[known].sum() + TINY)
        slope = sign * ranks @ at.residuals[known, 0]
        nats = slope**2 / (np.square(ranks) @ curvatures[known] + TINY) / 2
        if slope > 0 and nats > max(_CONTRARY_NATS, WORTHWHILE_FRACTION * at.total):
            moves = "lower" if sign > 0 else "raise"
            warn(
                f"monotone gives {sign} for {checks.column_label(place, train.rows.names)}, but in "
                f"the data its larger values plainly {moves} the probability of "
                f"{train.classes.tolist()[1]!r}, which is the label that 1 raises. The model "
                "keeps to the direction given, and so gains little from that column"
            )


def with_ramps(
    encoding: Encoding, signs: Mapping[int, int], values: Array, evidence: Array
) -> Encoding:
    """Whether such a cell is missing stays in the kernel, since that has no order."""
    blocks = []
    for feature in encoding.numbers:
        if feature.column in signs and feature.transform == "value":
            sign = signs[feature.column]
            knots = np.array(feature.knots)[spread(len(feature.knots), _MOST_RAMPS + 1)]
            ramps = {tuple(knots): _VARIANCE / (len(knots) - 1)}
            for ends, variance in _jumps(values[:, feature.column], evidence, knots, sign):
                ramps[ends] = max(variance, ramps.get(ends, 0))
            for own, amplitude in ramps.items():
                packed = Ramps(feature.fill, np.array(own)[::sign]).packed()
                blocks.append(SparseBlock("ramps", (feature.column,), amplitude, packed))
    free = encoding.only(set(range(len(encoding.table.columns))).difference(signs))
    return free._replace(codes=encoding.codes, ramps=tuple(blocks))


def _jumps(
    cells: Array, evidence: Array, knots: Array, sign: int
) -> Iterator[tuple[tuple[float, ...], float]]:
    """Where the log-odds jump within two neighbouring ramps, and the square of how far.

    The ramps are too wide to place such a jump, and their prior is too narrow for its height.
    """
    known = np.abs(cells) < LARGEST
    values, places = np.unique(cells[known], return_inverse=True)
    by_value = np.transpose([np.bincount(places, each) for each in evidence[known].T])
    edges = np.searchsorted(values, knots)
    for start, stop in zip(edges, edges[min(2, len(edges) - 1) :], strict=False):
        below = np.cumsum(by_value[start : stop + 1], axis=0)
        total = below[-1]
        below = below[:-1]
        # Half a row of each class keeps the odds finite.
        rises = sign * np.diff(np.log((total - below + 0.5) / (below + 0.5)))[:, 0]
        gains = (_entropy(total) - _entropy(below) - _entropy(total - below)) * (rises > 0)
        best = int(gains.argmax())
        if gains[best] > _LEAST_JUMP_NATS + np.log(len(values)):
            yield tuple(values[start + best : start + best + 2]), float(rises[best] ** 2)


def _entropy(counts: Array) -> Array:
    """The summed loss of rows that are predicted by their own shares."""
    counts = counts.clip(0)
    return np.asarray(entr(counts).sum(axis=-1) - entr(counts.sum(axis=-1)))
