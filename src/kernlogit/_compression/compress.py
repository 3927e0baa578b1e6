"""`Model.compress`: the search for a size, and the certified fit that ends it."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from .. import _checks, _threads
from .._fitting.data import Dataset
from .._fitting.options import Options
from .._fitting.plan import Plan
from .._inputs.labels import Labels
from .._inputs.rows import Rows
from .._losses import Loss, probabilities
from .._models.model import DEFAULT_MAX_LOSS, Model
from .._models.training import Training
from .._operators.derivatives import has_derivative
from .._operators.expansion import Expansion
from .._solvers.monitor import progress_bar
from .._tuning import duplicates, splits
from .._types import TINY, Array
from .._warnings import warn
from .choosing import better_rows
from .moving import moved

_ROUGH_TOL = 1e-2
# One fold of this many judges the size.
_FOLDS = 5
# Once a size is close enough, the step to it is halved this many times.
_HALVINGS = 2
# Centers are chosen and moved on at most this many rows, or this many for each center.
_SAMPLED_ROWS, _ROWS_PER_CENTER = 16_000, 30
# Bytes for the square of the number of centers: the Hessian of four times as many, and copies.
_SQUARE_BYTES, _FREE_BYTES = 300, 2**26


def compress(model: Model, training: tuple[object, ...], settings: dict[str, object]) -> Model:
    size = (
        None if settings["n_centers"] is None else _checks.whole(settings["n_centers"], "n_centers")
    )
    allowed = _checks.number(settings["max_loss"], "max_loss")
    options = Options.read(settings | {"class_weight": None, "fit_intercept": model.fit_intercept})
    if np.max(model.C) == math.inf:
        raise ValueError(
            "with C=inf there is no certificate and no optimum to stay near; use a finite C"
        )
    most = math.isqrt(int(max(options.local_memory, _FREE_BYTES)) // _SQUARE_BYTES)
    bar = progress_bar(options.solver.progress, "compress", " steps")
    options = replace(options, solver=replace(options.solver, progress=False))
    with _threads.limit(options.n_threads), bar as show:
        seen = Training(model, *training)
        if size and most < size < len(seen.coef):
            raise MemoryError(
                f"max_memory allows {most:,} centers to be chosen, not {size:,}; raise it"
            )
        scores, kept = seen.checked_scores()[1], np.flatnonzero(seen.weights)
        data = Dataset(model._schema, seen.rows, seen.labels, seen.weights)[kept]
        rng = np.random.default_rng(options.random_state)
        whole = Imitation(model, float(model.C), data, scores[kept], options, rng, show)
        found = divergence = None
        if size is None:
            found, divergence = _smallest(whole, allowed, min(most, len(seen.coef) // 2))
        elif size < len(seen.coef):
            found = whole.polished(whole.grown(whole.seed(), size))
        small = copy.copy(model)
        if found is not None:
            small = whole.fitted(found, found.centers.rows, data, options)
        held_out = divergence is not None
        if divergence is None:
            divergence = 0.0 if found is None else whole.divergence(_expansion(small, data.rows))
    small.result.update(divergence=divergence, held_out=held_out)
    if divergence > allowed and (size is None or allowed != DEFAULT_MAX_LOSS):
        warn(
            f"with {len(small.coef):,} centers the divergence is {divergence:.3g} of the log-loss, "
            f"which misses max_loss={allowed:g}; use the full model, or a larger n_centers"
        )
    return small


def _expansion(model: Model, training: Rows) -> Expansion:
    """A precomputed model knows its centers by their places among the `training` rows."""
    coef, intercept = model._solved_columns()
    used = np.count_nonzero(coef, axis=1) > 0
    rows, coef = model._schema.among_training_rows(model._center_rows, coef, training, used)
    return Expansion(model._at(rows), coef, intercept)


@dataclass(frozen=True)
class Imitation:
    """Some rows, and the scores that a full model gives them."""

    model: Model
    C: float
    data: Dataset
    scores: Array
    options: Options
    rng: np.random.Generator
    show: Callable[[str], None]

    def divergence(self, small: Expansion) -> float:
        """The mean KL divergence from the full model, as a share of its log-loss."""
        own = probabilities(self.scores)[:, -self.scores.shape[1] :]
        against = Loss(own, self.data.weights).by_row
        excess = (against(small.scores(self.data.rows)) - against(self.scores)).sum()
        loss = Loss(self.data.labels.targets(self.model._present()), self.data.weights)
        return max(0.0, float(excess / (loss.by_row(self.scores).sum() + TINY)))

    def seed(self) -> Expansion:
        """The constant model."""
        centers = self.model._at(self.data.rows[:0])
        logs = np.log(self.data.totals[self.data.present])
        intercept = (np.diff(logs) if len(logs) == 2 else logs) * self.model.fit_intercept
        return Expansion(centers, np.zeros((0, len(intercept))), intercept)

    def grown(self, current: Expansion, size: int) -> Expansion:
        """Doubling the centers each round."""
        data, options = self._sample(size), self.options.quietly(_ROUGH_TOL)
        while (count := len(current.coef)) < size:
            self.show(f"choosing {size} centers")
            goal = size
            while goal > max(2 * count, 2):
                goal = math.ceil(goal / 2)
            added = better_rows(current, data, self.C, goal - count, self.rng)
            rows = current.centers.rows.joined([added]) if count else added
            current = _expansion(self.fitted(current, rows, data, options), data.rows)
            if len(current.coef) <= count:
                break
        return current

    def polished(self, current: Expansion) -> Expansion:
        if not has_derivative(current.centers):
            return current
        data = self._sample(len(current.coef))
        return moved(current, data, self.C, self.model.fit_intercept, self.rng, self.show)

    def fitted(self, start: Expansion, centers: Rows, data: Dataset, options: Options) -> Model:
        plan = Plan(data, options, centers, start if len(start.coef) else None)
        return plan.fit(self.model._kernel, [self.C])[0]

    def _sample(self, size: int) -> Dataset:
        """Of many rows, some of those in doubt. Their labels would be too noisy to move by, so
        they carry the full model's probabilities."""
        data, count = self.data, max(_SAMPLED_ROWS, _ROWS_PER_CENTER * size)
        if len(data) <= count:
            return data
        proba = probabilities(self.scores)
        shares = np.zeros((len(data), len(data.classes)))
        shares[:, data.present] = proba + TINY
        doubts, soft = np.sqrt(1 - proba.max(axis=1)), Labels(data.classes, shares)
        return replace(data, labels=soft).thinned(
            doubts + doubts.mean() / 4 + TINY, count, self.rng
        )


def _smallest(whole: Imitation, allowed: float, most: int) -> tuple[Expansion | None, float | None]:
    """Rows flatter both models that saw them, so a full and a small one are fitted without some."""
    pilot, judge = _held_out(whole)
    if most < 1 or pilot is None or judge is None:
        warn("there are too few centers or rows to judge a smaller model by; pass n_centers")
        return None, None
    tried: list[tuple[Expansion, float]] = []
    short, low, high, halvings = pilot.seed(), 0, most + 1, 0
    while halvings <= _HALVINGS and high - low > 1:
        size = (low + high) // 2 if high <= most else min(most, 2 * low or 1)
        found = pilot.polished(pilot.grown(short, size))
        tried.append((found, judge.divergence(found)))
        if tried[-1][1] <= allowed:
            high = size
        else:
            short, low = found, size if len(found.coef) > len(short.coef) else most
        halvings += high <= most
    best, divergence = min(tried, key=lambda pair: (max(pair[1], allowed), len(pair[0].coef)))
    return whole.polished(best), divergence


def _held_out(whole: Imitation) -> tuple[Imitation, Imitation] | tuple[None, None]:
    model, data, seed = whole.model, whole.data, whole.options.random_state
    copies = duplicates.grouped(data, np.ones(len(data)), seed).of_row
    train, test = splits.stratified(data, copies, _FOLDS, seed)[-1]
    # A class must stay among the training rows, even if that leaves it none to be judged on.
    needed = data.labels[test].share_in(data[train].totals == 0) > 0
    train, test = np.union1d(train, test[needed]), test[~needed]
    if not len(test):
        return None, None
    whole.show("fitting without the held-out rows")
    landmarks = None if model.exact else _expansion(model, data.rows).centers.rows
    plan = Plan(data[train], whole.options.quietly(_ROUGH_TOL**2), landmarks)
    full = _expansion(plan.fit(model._kernel, [whole.C])[0], data.rows)
    pilot, judge = (
        replace(whole, data=data[part], scores=full.scores(data.rows[part]))
        for part in (train, test)
    )
    return pilot, judge
