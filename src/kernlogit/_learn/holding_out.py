"""The one split of the observations, and the figures that its held-out rows give."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._base import checks
from .._base.losses import Loss, probabilities
from .._base.types import TINY, Array
from .._data import splits
from .._data.dataset import Dataset
from .._features.embedding import DAY
from .._fit.predictor import HeldOutScores
from .._tables.column_types import Date
from .._tables.table import TableRows, TableSchema
from . import related_rows
from .arguments import Task
from .observations import Observations

# Of a larger table, less than a fold is held out.
_MOST_HELD_OUT_ROWS = 10_000
# The latest dates are held out unasked only if they have no more than this fraction of the rows.
_MOST_LATE_FRACTION = 0.5
# A class that first appears among the latest rows joins the training side at this fraction of its
# weight. At its full weight, the trials would take every late row to be of that class.
_LATE_CLASS_WEIGHT = 1e-3
# Of the calibration curve.
_MOST_BINS = 10
# With fewer rows, a bin would say little, and would tell of single rows.
_FEWEST_BIN_ROWS = 20


class Split(NamedTuple):
    """Weights are in units of one observation."""

    train: Dataset
    held_out: Dataset  # which is empty if the rows are too few
    held_out_observations: Array
    evidence: Array  # (training rows, classes that have any weight)
    # Ways in which training rows share an effect that new rows will not. Each numbers the rows.
    groups: tuple[Array, ...]
    method: str  # how the rows were held out, and why
    guessed_groups: bool  # whether groups were held out unasked, though later rows may repeat them
    run_column: int | None  # whose runs those groups are, if any

    @property
    def loss(self) -> Loss:
        """Of the held-out rows. Its weights sum to their effective number, so it is in nats."""
        weights = self.held_out.weights / (self.held_out.weights.max(initial=0) or 1)
        weights *= weights.sum() / (weights @ weights + TINY)
        return Loss(self.held_out.labels.targets(self.train.present), weights)

    def mean_loss(self, scores: Array) -> float | None:
        loss = self.loss
        return float(loss.by_row(scores).sum() / loss.weights.sum()) if len(scores) else None

    def under(self, table: TableSchema) -> Split:
        return self._replace(train=under(self.train, table), held_out=under(self.held_out, table))


def under(data: Dataset, table: TableSchema) -> Dataset:
    """The same rows under a table that has fewer columns or levels in use."""
    return replace(data, schema=table, rows=table.adopted(data.rows))


class _Keys(NamedTuple):
    """A number for each observation, and the words for it in `Split.method`."""

    values: Array
    words: str
    column: int | None = None


def hold_out(task: Task, observed: Observations, seed: int) -> Split:
    """By the first that applies: validation, the splits of cv, time, groups, or chance."""
    sample = observed.sample
    groups = _groups(task, observed)
    times = _times(task, observed)
    n_folds = max(splits.DEFAULT_FOLDS, math.ceil(len(sample) / _MOST_HELD_OUT_ROWS))
    n_folds = task.folds if isinstance(task.folds, int) else n_folds
    is_late = guessed = None
    if times:
        given = groups.values if groups and task.groups is not None else None
        is_late = _latest(times.values, given, n_folds, seed)
        if task.times is None and not 0 < is_late.mean() <= _MOST_LATE_FRACTION:
            times = is_late = None
        elif is_late.all():
            raise ValueError("time is the same in every row, so no rows are later than others")
    if task.validation is not None:
        train = np.arange(len(sample))
        test = np.arange(0)
        method = "the rows in validation"
    elif isinstance(task.folds, list):
        train, test = among_observations(task, observed)[-1]
        method = "the last split of cv"
    elif times and is_late is not None:
        train = np.flatnonzero(~is_late)
        test = np.flatnonzero(is_late)
        method = f"the latest rows, {times.words}"
    else:
        together = groups.values if groups else np.arange(len(sample))
        train, test = splits.stratified(sample, together, n_folds, seed)[-1]
        method = f"whole groups, {groups.words}" if groups else "rows at random"
        guessed = groups if task.groups is None else None
    chosen = train
    train, test = splits.with_every_class(sample, train, test)
    factors = np.ones(len(train))
    if np.count_nonzero(sample[chosen].totals) > 1 and (times or isinstance(task.folds, list)):
        factors[np.bincount(chosen, minlength=len(sample))[train] == 0] = _LATE_CLASS_WEIGHT
    held_out = _copied(sample[test]) if task.validation is None else task.validation
    shared = [groups.values] if groups else []
    shared += [_days(times.values)] if times else []
    return Split(
        replace(_copied(sample[train]), weights=factors * sample.weights[train]),
        held_out.weighted_rows(),
        test[sample.weights[test] > 0],
        factors[:, np.newaxis] * observed.evidence[train],
        tuple(each[train] for each in shared if len(np.unique(each)) < len(each)),
        method,
        guessed is not None,
        guessed.column if guessed else None,
    )


def among_observations(task: Task, observed: Observations) -> list[splits.Split]:
    """The user's splits. The copies of a row go where the first of them does."""
    assert isinstance(task.folds, list)
    if not task.folds:
        raise ValueError("cv has no split")

    def among(rows: Array) -> Array:
        return np.flatnonzero(np.bincount(rows, minlength=len(task.data))[observed.sources])

    return [(among(train), among(test)) for train, test in task.folds]


def _groups(task: Task, observed: Observations) -> _Keys | None:
    if isinstance(task.groups, np.ndarray):
        return _Keys(task.groups[observed.sources], "as in groups")
    if task.groups is False:
        return None
    rows = _in_order(task, observed)
    if (place := related_rows.runs(rows)) is not None:
        sets = related_rows.sets_of_equal(observed.sample.rows.dense()[:, place])
        return _Keys(
            sets,
            f"since {_label(rows, place)} comes in runs",
            place,
        )
    if observed.related is not None:
        return _Keys(observed.related, "since rows agree in more columns than chance allows")
    return None


def _times(task: Task, observed: Observations) -> _Keys | None:
    if isinstance(task.times, np.ndarray):
        return _Keys(task.times[observed.sources], "by time")
    if task.times is False:
        return None
    rows = _in_order(task, observed)
    if (place := related_rows.date_order(rows)) is None:
        return None
    assert isinstance(rows.table.columns[place], Date)
    words = f"since the rows are in the order of {_label(rows, place)}"
    return _Keys(observed.sample.rows.dense()[:, place], words)


def _label(rows: TableRows, reading: int) -> str:
    return checks.column_label(rows.owners[reading], rows.names)


def _in_order(task: Task, observed: Observations) -> TableRows:
    """The rows as the user gave them; but of copies that lie together, only one."""
    rows = task.data.weighted_rows().rows
    assert isinstance(rows, TableRows)
    if observed.data is task.data and len(observed.sample) < len(rows):
        return rows  # a sample of them would break up the runs
    return task.data.rows[np.sort(observed.sources)]  # type: ignore[return-value]


def _latest(times: Array, groups: Array | None, n_folds: int, seed: int) -> Array:
    """A mask of about one fold of the rows. Equal times stay together, and so do groups."""
    times = np.nan_to_num(times, nan=-np.inf)
    if groups is not None:  # those that begin last, and in a tie any
        starts = np.full(groups.max() + 1, np.inf)
        np.minimum.at(starts, groups, times)
        ties = np.random.default_rng(seed).random(len(starts))
        times = np.argsort(np.lexsort((ties, starts)))[groups]
    values, counts = np.unique(times, return_counts=True)
    later = np.cumsum(counts[::-1])[::-1] / len(times)
    misses = np.abs(later[1:] - 1 / n_folds)
    return np.asarray(times >= values[1 + misses.argmin() if len(misses) else 0])


def _days(times: Array) -> Array:
    """Rows of one day share its events. Times that span no days are taken as they are."""
    known = times[~np.isnan(times)]
    is_long = known.max() / 2 - known.min() / 2 > splits.DEFAULT_FOLDS * DAY
    return related_rows.sets_of_equal(times // DAY if is_long else times)


def _copied(data: Dataset) -> Dataset:
    """With rows that lie together, since every stage reads them."""
    return replace(data, rows=data.rows.holding(data.rows.dense()))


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


def held_out_proba(task: Task, observed: Observations, split: Split, scores: Array) -> Array:
    """(the user's rows, classes), with NaN in the rows that were not held out."""
    out = np.full((len(task.is_filled), len(task.data.classes)), np.nan)
    if task.validation is None:
        proba = np.zeros((len(scores), out.shape[1]))
        proba[:, split.train.present] = probabilities(scores)
        places = np.full(len(observed.sample), -1)
        places[split.held_out_observations] = np.arange(len(scores))
        rows, observations = observed.members
        is_held = places[observations] >= 0
        out[np.flatnonzero(task.is_filled)[rows[is_held]]] = proba[places[observations[is_held]]]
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
