"""The schedule of `learn`: read, hold out, learn the kernel, fit a trial, settle, and fit.

Only the last stage fits the held-out rows.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from .._base import parallel
from .._base.messages import progress_bar
from .._base.types import EPSILON, Array
from .._data.dataset import WeightedSample
from .._fit.landmarks import more_landmarks
from .._fit.options import Options
from .._fit.predictor import Expansion, Fit
from .._fit.workspace import most_landmarks
from .._tables.table import TableRows
from . import boosting, holding_out, leaving_out, sizes, sparse_part
from .arguments import Arguments, Task, read
from .ascent import Ascent, count_steps
from .encoding import Encoding
from .final import fit_all, with_vocabularies
from .holding_out import Split, among_observations, hold_out, under
from .monotone import warn_if_contradicted, with_ramps
from .observations import Observations, observe
from .screening import screened
from .trial import TrialFit, best_over, expected_C, first_C, rescaled
from .working_kernel import Learned

# The stages after the kernel's steps, for the progress bar.
_LATER_STAGES = 4
# The log of the factor by which a second attempt narrows the kernel's start.
_NARROWING = 1.5
# If the held-out rows move the log of C by more than this, the trial is fitted again.
_LARGE_LOG_MOVE = 1.5
# On an exact fit's C, if groups were only guessed at. New groups lose little, and known ones gain.
_KNOWN_GROUP_FACTOR = 2.0
# Copied rows are recalled if they are at least this fraction of all.
_LEAST_COPIED_FRACTION = 0.05
# The held-out log-loss must reach this too, or the kernel predicts them anyway.
_LEAST_COPIED_LOSS = 0.2
# The variance of a row's own effect, in squared log-odds, for each unit of that fraction.
_ROW_VARIANCE_PER_FRACTION = 40.0
# The bound on that variance, which a heavy row gets in full.
_MOST_ROW_VARIANCE = 6.0


def learn(given: Arguments, options: Options) -> Fit:
    with parallel.limit(options.n_threads):
        rng = np.random.default_rng(options.seed)
        task = read(given, options)
        observed = observe(task.data, task.groups is None, rng)
        split = hold_out(task, observed, options.seed)
        total = count_steps(split) + _LATER_STAGES
        with progress_bar(given.progress, "learn", " steps", total) as show:
            stages = Stages(task, observed, options, rng, show)
            first = stages.first_trial(split)
            trial = stages.full_trial(first)
            choice = stages.settle(first, trial)
            return stages.final_fit(choice)


class Choice(NamedTuple):
    """All that the final fit takes from the held-out rows."""

    trial: TrialFit
    learned: Learned  # the trial's, perhaps without some columns
    C: float  # for weights in units of one observation
    trees: boosting.Boosting | None
    scores: Array  # of the held-out rows


@dataclass(frozen=True)
class Stages:
    """What all the stages share. `learn` calls the four public methods in their order here."""

    task: Task
    observed: Observations
    options: Options
    rng: np.random.Generator
    show: Callable[[str], None]

    def first_trial(self, split: Split) -> TrialFit:
        """Learn the kernel, and fit it on few centers.

        If that is no better than chance, it tries once more from a narrow start, which sees the
        fine patterns that a wide one averages away.
        """
        rows = split.train.rows
        assert isinstance(rows, TableRows)
        cells = rows.dense()
        weights = split.evidence.sum(axis=1)
        encoding = Encoding.of(rows.table, cells, weights, sparse_part.uncompared_columns(rows))
        encoding = with_ramps(encoding, self.task.directions, cells, split.evidence)
        ascent = Ascent(screened(encoding, split), self.task.own, split, self.rng)
        trial = self._on_few_centers(split, ascent.pool, *ascent.run(0.0, self.show))
        if trial.is_near_chance and encoding.numbers:
            narrow = ascent.run(_NARROWING, lambda _: None)
            again = self._on_few_centers(split, ascent.pool, *narrow)
            trial = trial if again.is_near_chance else again
        self.show(f"first trial: {trial.described}")
        return trial

    def full_trial(self, first: TrialFit) -> TrialFit:
        """With the blocks that the first one's residuals call for, unless they do harm."""
        learned = first.learned
        if blocks := sparse_part.proposed_blocks(first, self.task.term_kinds):
            learned = sparse_part.with_variances(first, blocks, self.options)
        trial = self._on_enough_centers(first, learned)
        # No held-out row can show what the effects of the known groups gain.
        of_groups = ("levels", (first.split.run_column,))
        without = first.learned.with_blocks(x for x in learned.main.blocks if x[:2] == of_groups)
        if learned.main.blocks != without.main.blocks and trial.is_worse_than(first):
            trial = self._on_enough_centers(first, without)
        self.show(f"trial: {trial.described}")
        return trial

    def _on_enough_centers(self, first: TrialFit, learned: Learned) -> TrialFit:
        learned = leaving_out.without_identifiers(first, learned)
        missed = sizes.missed_fraction(first, self.rng) if first.size else 0.0
        size = self._sizes.for_missed(missed)
        # Only an exact fit recalls rows, and that must be worth its time.
        with_copies = self._sizes.for_missed(missed + self.observed.copied_fraction)
        if with_copies is None and self._has_hard_copies(first):
            size = None
        if learned == first.learned and size == self._sizes.first:
            return first
        split = first.split.under(learned.main.schema)
        start = _under(first.function, learned)
        landmarks = more_landmarks(split.train, size, start, self.options.seed) if size else None
        C = expected_C(first, first)
        # Landmarks are a poor start for an exact fit.
        warm = start if size or not first.size else None
        return TrialFit.fit(split, learned, C, landmarks, self.options, warm)

    def settle(self, first: TrialFit, trial: TrialFit) -> Choice:
        """The scale, and then the trees. Without trees, the columns that the kernel ignores go."""
        split = trial.split
        learned = trial.learned
        landmarks = trial.function.centers.rows if trial.size else None
        C, learned, move = rescaled(trial, expected_C(first, trial))
        if isinstance(self.task.folds, list):
            folds = among_observations(self.task, self.observed)
            sample = under(self.observed.sample, learned.main.schema)
            C = best_over(folds, sample, learned.kernel, landmarks, C, self.options)
        if max(move, abs(math.log(C / trial.C))) > _LARGE_LOG_MOVE:
            trial = TrialFit.fit(split, learned, C, landmarks, self.options, trial.function)
            C, learned, _ = rescaled(trial, C)
        if split.run_column is not None and not trial.size:
            C *= _KNOWN_GROUP_FACTOR
        warn_if_contradicted(trial, self.task.directions)
        trees = boosting.tried(trial, self.options.seed)
        if not trees:
            learned = leaving_out.without_idle_columns(first, learned, self.rng)
        scores = trees.scores if trees else trial.scores
        count = trees.growth.n_trees if trees else 0
        self.show(f"{count} trees: held-out log-loss {split.mean_loss(scores) or math.nan:.4f}")
        return Choice(trial, learned.forgetting_unused(), C, trees, scores)

    def final_fit(self, choice: Choice) -> Fit:
        """On every row, with nothing left in them of the columns that the kernel does not use."""
        observed = self.observed
        size = choice.trial.size
        seed = self.options.seed
        learned = self._for_all_rows(choice)
        data = under(observed.data, learned.main.schema)
        start = _under(choice.trial.function, learned)
        landmarks = more_landmarks(data, size, start, seed) if size else None
        growth = choice.trees and choice.trees.growth
        fit = fit_all(
            self.task.data,
            observed,
            learned.kernel,
            choice.C,
            landmarks,
            start,
            growth,
            self.options,
        )
        self.show("done")
        split = choice.trial.split
        assert fit.training is not None
        return fit._replace(
            held_out_log_loss=split.mean_loss(choice.scores),
            held_out_proba=holding_out.held_out_proba(self.task, observed, split, choice.scores),
            training=fit.training._replace(
                held_out=holding_out.held_out_scores(split, choice.scores)
            ),
        )

    def _on_few_centers(
        self, split: Split, pool: Array, learned: Learned, errors: Array
    ) -> TrialFit:
        """They are drawn from the `pool`, more often where the kernel's `errors` are large."""
        drawn_from = split.train[pool]
        landmarks = None
        if size := self._sizes.first:
            chances = drawn_from.weights * (errors + EPSILON)
            times = WeightedSample.times_of(chances, self.options.seed)
            landmarks = WeightedSample(drawn_from.rows, times).cut_to(size).rows
        C = first_C(split.evidence.shape[1])
        return TrialFit.fit(split, learned, C, landmarks, self.options)

    def _for_all_rows(self, choice: Choice) -> Learned:
        """With the words of the held-out rows too, and any effects of single rows."""
        learned = choice.learned
        observed = self.observed
        learned = learned.changed(blocks=with_vocabularies(learned.main.blocks, observed))
        # They match a heavy row, or a copied one, without bending to it everywhere.
        variance = min(_ROW_VARIANCE_PER_FRACTION * observed.copied_fraction, _MOST_ROW_VARIANCE)
        if observed.has_heavy_row:
            variance = _MOST_ROW_VARIANCE
        elif choice.trial.size or not self._has_hard_copies(choice.trial):
            return learned
        return replace(learned, main=learned.main._with_row_effects(variance / choice.C))

    def _has_hard_copies(self, trial: TrialFit) -> bool:
        """Whether new rows will copy training rows whose labels cannot be predicted otherwise."""
        are_many = self.observed.copied_fraction >= _LEAST_COPIED_FRACTION
        return are_many and (trial.split.mean_loss(trial.scores) or 0) >= _LEAST_COPIED_LOSS

    @property
    def _sizes(self) -> sizes.Sizes:
        return sizes.Sizes(
            self.task.n_landmarks,
            int(np.count_nonzero(self.observed.data.weights)),
            self.observed.evidence.shape[1],
            most_landmarks(self.options.local_memory / 2),
            may_be_exact=not self.task.directions,
        )


def _under(function: Expansion, learned: Learned) -> Expansion:
    """A start for a fit whose table has fewer columns or levels in use."""
    centers = function.centers
    return function._replace(centers=centers.like(learned.main.schema.adopted(centers.rows)))
