"""What `learn` decides before its final fit: the kernel, its columns, the centers and C."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from .._base.line_minimum import minimise
from .._data.rows import Rows
from .._data.splits import Split
from .._data.table import TableRows
from .._fit.held_out import Folds
from .._fit.options import Options
from .._fit.predictor import Expansion
from .._fit.workspace import most_landmarks
from .._gram.linear import SparseBlock
from .._kernels.base import Kernel
from .ascent import Ascent
from .boosting import boosted
from .effort import SHORT_LEVEL, USUAL_LEVEL, Search, default_C
from .encoding import Encoding
from .learned import Learned
from .monotone import with_ramps
from .observations import Observations
from .selection import screened, without_idle_columns
from .sparse_part import level_counts, propose_blocks, weighted_blocks
from .validation import Trial, Validation

# A sparse linear part is solved faster beside landmarks, and needs no more than these. With no
# numbers or dates beside it, the second will do.
_SPARSE_LANDMARKS, _FEW_LANDMARKS = 400, 150
# No more columns are tried once their loss is this many times the least.
_MUCH_WORSE = 1.05
# Fewer observations cannot tell which columns are idle, or correct C.
_FEWEST_JUDGED = 40
# Copied rows are matched from this share of them and this loss, in up to so many rows.
_MANY_COPIES, _HARD_LOSS, _MATCHED_ROWS = 0.05, 0.2, 20_000
_ROW_VARIANCE_PER_SHARE, _MOST_ROW_VARIANCE = 40.0, 6.0
# The user's splits look for C within these powers of ten of the default.
_C_RANGE, _C_STEP = (-3.0, 2.0), 0.4


class Choice(NamedTuple):
    learned: Learned
    C: float  # for weights in units of one observation
    landmarks: Rows | None
    start: Expansion | None
    held_out_log_loss: float | None


@dataclass
class Chooser:
    observed: Observations
    own: list[tuple[int, Kernel]]  # the kernels of sequences and vectors, with their columns
    directions: Mapping[int, int]  # of the monotone columns
    splits: list[Split] | None  # those that the user asked for, among the observations
    n_landmarks: int | Literal["auto"] | None
    options: Options
    show: Callable[[str], None]

    def choose(self) -> Choice:
        observed, rows = self.observed, self.observed.data.weighted_rows().rows
        assert isinstance(rows, TableRows)
        counts = level_counts(rows)
        blocks = propose_blocks(rows, bool(counts), self.options.local_memory)
        values, weights = observed.sample.rows.dense(), observed.class_weights.sum(axis=1)
        encoding = with_ramps(Encoding.of(rows.table, values, weights, counts), self.directions)
        validation = Validation(observed, self.splits, self.options, self.show)
        if not validation.folds:
            return self._unvalidated(encoding, blocks, validation)
        ascents = self._ascents(encoding, validation)
        has_linear = bool(blocks and not self.own) or bool(encoding.ramps)
        search = Search(
            validation,
            ascents,
            len(rows),
            self._most_landmarks(encoding, blocks),
            may_be_exact=not (has_linear or isinstance(self.n_landmarks, int)),
        )
        best = self._without_idle_parts(search, search.best_level(), blocks)
        matches_copies = search.may_be_exact and self._matches_copies(ascents[0].batch_loss)
        size = best.size if self.n_landmarks == "auto" else self.n_landmarks
        if (size := None if matches_copies else size) != best.size:
            best = validation.trial(best.learned, size, best.C, "the final size", best)
        if self.splits:
            best = self._with_C_from(self.splits, best, validation)
        elif self._has_enough_rows:
            best = search.calibrate(best)
        trees = boosted(validation, best, observed, self.options.seed)
        if self.n_landmarks == "auto" and (larger := search.grow(best, trees.gain)) is not best:
            best, trees = larger, boosted(validation, larger, observed, self.options.seed)
        learned = best.learned[0]
        if trees.booster:
            learned = learned.with_trees(trees.booster.block(trees.n_trees, best.C))
        learned = self._with_row_effects(learned, best.C, matches_copies)
        landmarks, start = validation.starting_point(observed.data, best.size, best)
        return Choice(learned, best.C, landmarks, start, validation.log_loss(trees.trial))

    @property
    def _has_enough_rows(self) -> bool:
        return len(self.observed.sample) >= _FEWEST_JUDGED

    def _without_idle_parts(self, search: Search, best: Trial, blocks: list[SparseBlock]) -> Trial:
        """With only the centers, the blocks of levels and words, and the columns that help."""
        validation, sample = search.validation, self.observed.sample
        best, smallest = search.shrink(best)
        if blocks:
            first = best.learned[0], blocks, sample, validation.folds[0][:2], best.C
            found = weighted_blocks(*first, self.options, self.show)
            learned = [each.changed(blocks=found) for each in best.learned]
            best = smallest = validation.trial(learned, best.size, best.C, "levels and words", best)
        if self._has_enough_rows:
            return without_idle_columns(validation, best, smallest, len(sample))
        return best

    def _unvalidated(
        self, encoding: Encoding, blocks: list[SparseBlock], validation: Validation
    ) -> Choice:
        """For so few rows that none can be held out."""
        observed, level, rng = self.observed, USUAL_LEVEL, np.random.default_rng(self.options.seed)
        ascent = Ascent(
            encoding, self.own, observed, everyone := np.arange(len(observed.sample)), rng
        )
        learned = ascent.run(level.n_steps, level.batch_size, self.show)
        C = default_C(observed.class_weights.shape[1], ascent.batch_loss)
        if blocks:
            given = learned, blocks, observed.sample, (everyone, everyone[:0]), C
            learned = learned.changed(blocks=weighted_blocks(*given, self.options, self.show))
        size = None if self.n_landmarks == "auto" else self.n_landmarks
        return Choice(learned, C, *validation.starting_point(observed.data, size, None), None)

    def _ascents(self, encoding: Encoding, validation: Validation) -> list[Ascent]:
        """One for each fold. Of a wide table they take as many of the columns as does best."""
        observed, rng = self.observed, np.random.default_rng([self.options.seed, 1])
        by_fold = [screened(encoding, observed, fold.train) for fold in validation.folds]
        best: list[Ascent] = []
        least = math.inf
        for encodings in zip(*by_fold, strict=True):
            pairs = zip(encodings, validation.folds, strict=True)
            ascents = [Ascent(each, self.own, observed, fold.train, rng) for each, fold in pairs]
            if len(by_fold[0]) == 1:
                return ascents
            learned = [ascent.run(0, 0, self.show) for ascent in ascents]
            note = f"{len(learned[0].columns)} columns"
            nats = validation.trial(learned, SHORT_LEVEL.n_landmarks, 1.0, note).nats
            # An unlearned kernel flatters the fewest columns, so they must win clearly.
            nats *= 1 if best else _MUCH_WORSE
            if nats > _MUCH_WORSE * least and not validation.is_near_chance(least):
                break
            # If no column tells anything alone, those that tell together may be any.
            if nats < least or validation.is_near_chance(least):
                best = ascents
            least = min(least, nats)
        return best

    def _most_landmarks(self, encoding: Encoding, blocks: list[SparseBlock]) -> int:
        limits = [most_landmarks(self.options.local_memory / 2)]
        if isinstance(self.n_landmarks, int):
            limits.append(self.n_landmarks)
        if blocks and not self.own:
            only_sparse = set(encoding.table.kinds.values()) <= {"category", "text", "ignore"}
            limits.append(_FEW_LANDMARKS if only_sparse else _SPARSE_LANDMARKS)
        return min(limits)

    def _matches_copies(self, loss: float) -> bool:
        """Whether to give each row an effect of its own, which new copies of it will share.

        That pays if their labels could not be predicted anyway. It takes an exact fit.
        """
        many = self.observed.copied_share >= _MANY_COPIES
        return many and loss >= _HARD_LOSS and len(self.observed.sample) <= _MATCHED_ROWS

    def _with_row_effects(self, learned: Learned, C: float, matches_copies: bool) -> Learned:
        """They match a heavy row, or a copied one, without bending to it everywhere."""
        if not (matches_copies or self.observed.has_heavy_row):
            return learned
        by_copies = math.inf if self.observed.has_heavy_row else self.observed.copied_share
        variance = min(_ROW_VARIANCE_PER_SHARE * by_copies, _MOST_ROW_VARIANCE)
        return replace(learned, table=learned.table._with_row_effects(variance / C))

    def _with_C_from(self, splits: list[Split], best: Trial, validation: Validation) -> Trial:
        """With the C that does best over all of the user's splits."""
        sample = self.observed.sample
        landmarks = sample.draw(best.size, self.options.seed) if best.size else None
        scorer = Folds(sample, best.learned[0].kernel, landmarks, self.options, splits)

        def loss_at(power: float) -> float:
            loss = scorer(best.C * 10**power).log_loss
            self.show(f"C={best.C * 10**power:.3g}: log-loss {loss:.4f} over the splits")
            return loss

        C = best.C * 10 ** minimise(loss_at, 0.0, _C_STEP, *_C_RANGE)[0]
        return validation.trial(best.learned, best.size, C, f"C={C:.3g}", best)
