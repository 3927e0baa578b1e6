"""How good a model is, by the scores that its trial gave to the held-out rows."""

from __future__ import annotations

import numpy as np

from .._base.losses import probabilities
from .._base.types import TINY, Array
from .._fit.training_facts import HeldOutScores
from .arguments import Table
from .holding_out import Split
from .observations import Observations

_MOST_BINS = 10
# With fewer rows, a bin would say little, and would tell of single rows.
_FEWEST_BIN_ROWS = 20


def held_out_scores(split: Split, scores: Array) -> HeldOutScores | None:
    if not len(scores):
        return None
    present = np.flatnonzero(split.train.present)
    proba = probabilities(scores)
    shares = split.held_out.labels.shares(present)
    weights = split.held_out.weights / split.held_out.weights.sum()
    losses = -np.sum(shares * probabilities(scores, True), axis=1)
    by_constant = -shares @ np.log(split.train.totals[present] / split.train.totals.sum())
    rows = np.arange(len(proba))
    likeliest = proba.argmax(axis=1)
    is_binary = len(present) == 2
    shown = np.ones(len(proba), int) if is_binary else likeliest
    return HeldOutScores(
        method=split.method,
        n_rows=len(proba),
        standard_error=_standard_error(losses, weights),
        constant_log_loss=float(weights @ by_constant),
        gain_error=_standard_error(losses - by_constant, weights),
        accuracy=float(weights @ shares[rows, likeliest]),
        auc=_auc(scores[:, 0], weights[:, np.newaxis] * shares) if is_binary else None,
        label=str(split.train.classes[present[1]]) if is_binary else None,
        calibration=_bins(proba[rows, shown], shares[rows, shown], weights),
    )


def held_out_proba(table: Table, observed: Observations, split: Split, scores: Array) -> Array:
    """(the user's rows, classes), with NaN in the rows that were not held out."""
    out = np.full((len(table.is_filled), len(table.data.classes)), np.nan)
    if table.validation is None:
        proba = np.zeros((len(scores), out.shape[1]))
        proba[:, split.train.present] = probabilities(scores)
        places = np.full(len(observed.sample), -1)
        places[split.held_out_observations] = np.arange(len(scores))
        rows, observations = observed.members
        is_held = places[observations] >= 0
        out[np.flatnonzero(table.is_filled)[rows[is_held]]] = proba[places[observations[is_held]]]
    return out


def _standard_error(values: Array, weights: Array) -> float:
    """Of a weighted mean. The weights sum to 1."""
    return float(np.linalg.norm(weights * (values - weights @ values)))


def _auc(scores: Array, weights: Array) -> float | None:
    """`weights` is (rows, 2), by class. A tie counts half."""
    places = np.unique(scores, return_inverse=True)[1]
    negatives, positives = (np.bincount(places, each) for each in weights.T)
    pairs = negatives.sum() * positives.sum()
    return float(positives @ (np.cumsum(negatives) - negatives / 2) / pairs) if pairs else None


def _bins(predicted: Array, observed: Array, weights: Array) -> list[list[float]]:
    count = int(np.clip(len(predicted) // _FEWEST_BIN_ROWS, 1, _MOST_BINS))
    bins = []
    for rows in np.array_split(np.argsort(predicted, kind="stable"), count):
        own = weights[rows] / (weights[rows].sum() + TINY)
        means = 1 / (own @ own + TINY), own @ predicted[rows], own @ observed[rows]
        bins.append(list(map(float, means)))
    return bins
