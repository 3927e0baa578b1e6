"""How long to learn the kernel, and how many centers to give it: as much as held-out rows repay."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from .._base.types import TINY
from .ascent import Ascent
from .interactions import missed_columns
from .validation import Trial, Validation


class Level(NamedTuple):
    n_steps: int  # in all
    batch_size: int
    n_landmarks: int
    # The next level is tried if this one gained at least this share of the loss, after adding so
    # many standard deviations: progress may pause and resume, and early levels are cheap.
    least_gain: float
    deviations: float


LEVELS = (
    Level(3, 400, 100, -math.inf, 0.0),  # only for wide tables
    SHORT_LEVEL := Level(8, 400, 150, 0.0, 2.0),
    USUAL_LEVEL := Level(20, 450, 400, 0.025, 1.5),
    Level(50, 700, 1100, 0.015, -1.0),
    _LAST_EXACT_LEVEL := Level(90, 900, 1100, 0.01, -1.0),
    Level(160, 900, 1100, math.inf, 0.0),
)
# The sizes for the best kernel. A larger is tried if the last step up gained so much of the loss.
_SIZES, _WORTH_GROWING = (150, 400, 1100, 2800, 6000), 0.015
# Trees find much of what more centers would: so many times their gain counts against that.
_TREES_SHARE = 3.0
# It goes on to so many steps even without a gain: if so few rows are held out; if the loss is
# near that of chance; or if neighbours share their errors, by so many standard deviations.
_PATIENT_STEPS, _FEW_HELD_OUT, _AGREEMENT = 50, 300, 3.0
# With fewer rows than this for each feature, the kernel soon fits noise. Such a table starts at the
# first level, doubts more steps, and has its C multiplied by this.
_ROWS_PER_FEATURE, _WIDE_C = 25, 0.6
# A larger table supports more detail, so between these numbers of rows, batches may be so large.
_ROWS_OF_A_PAIR, _BATCH_SIZES = (3000, 20_000), (450, 900)
# An exact fit is about as quick as one with this share of the rows as landmarks; or fewer, past
# so many classes.
_EXACT_SHARE, _SEVERAL_CLASSES, _MOST_EXACT_ROWS = 0.12, 4, 25_000
# Beside a quick exact fit, the later steps are most of the time, and need this many times the gain.
_EXACT_PRICE = 3
# More centers are kept if they gain this share of the loss.
_WORTH_KEEPING = 0.004
# Past this loss, a gain need only grow as its root: on a large table, steps cost next to nothing.
_MANY_NATS = 1000
# Past so many kernel values in the final fit, a gain must grow as the root of their number.
_CHEAP_ENTRIES = 1.6e8
# Before the held-out rows speak, more steps are believed to help a little, and more centers much.
_BELIEF_IN_STEPS, _BELIEF_IN_CENTERS = 0.2, 0.8
# The MAP fit is underconfident on clean data, so C rises as the batches' loss falls below this.
_NOISY_LOSS, _MOST_BOOST = 0.1, 4.0
# Past this many classes it rises with them too: the kernel is learned on pairs of classes.
_FEW_CLASSES = 8
# C moves by this factor at a time, up to so many times, for a gain of so many nats.
_C_FACTOR, _MOST_C_MOVES, _C_NATS = 3.0, 3, 1.5


@dataclass
class Search:
    validation: Validation
    ascents: Sequence[Ascent]  # one for each fold
    n_rows: int  # of the final fit
    most_landmarks: int
    may_be_exact: bool
    _by_size: dict[int | None, Trial] = field(default_factory=dict)  # for their landmarks
    _last_growth: float = 0.0  # the nats by which the chosen size beats the next smaller

    def best_level(self) -> Trial:
        """Go up the levels for as long as the last one gained enough, and return the best."""
        validation = self.validation
        first, *levels = LEVELS if self._is_wide else LEVELS[1:]
        belief = -_BELIEF_IN_STEPS if self._is_wide else _BELIEF_IN_STEPS
        # Most landmarks are to be drawn later, where this first fit errs.
        few = min(first.n_landmarks, self.most_landmarks // 4 or 1)
        best = self._trial(first._replace(n_landmarks=few), None)
        for level in levels:
            if level is USUAL_LEVEL and validation.is_near_chance(best.nats):
                best = self._restarted_with_larger_batches(best)
            last, new = best, self._trial(level, best)
            gain = validation.gain(last, new)
            # If the kernel has begun to fit noise, more centers may still help the last one.
            overfits = gain.expected(belief) + gain.deviation < -_WORTH_KEEPING * last.nats
            if overfits and new.size != last.size:
                new = validation.trial(last.learned, new.size, last.C, "more centers", last)
                gain = validation.gain(last, new)
            best = new if gain.expected(belief) > 0 else last
            if level is USUAL_LEVEL and self._takes_up_missed_columns(best):
                continue
            bound = gain.expected(belief) + level.deviations * gain.deviation
            is_early = level.n_steps < _PATIENT_STEPS and not overfits
            least_gain = level.least_gain * (1 if is_early or new.size else _EXACT_PRICE)
            is_slight = bound < least_gain * self._nats_at(best, level.n_landmarks)
            if is_slight and not (is_early and self._may_gain_later(best)):
                break
            if level is _LAST_EXACT_LEVEL and new.size is None:
                break
        return best

    @property
    def _is_wide(self) -> bool:
        return self.n_rows < _ROWS_PER_FEATURE * len(self.ascents[0].encoding.features)

    def _restarted_with_larger_batches(self, best: Trial) -> Trial:
        """An interaction that the first batches were too small to show is lost to later ones."""
        learned = []
        for ascent in self.ascents:
            ascent.restart()
            learned.append(ascent.run(SHORT_LEVEL.n_steps, _BATCH_SIZES[1], self.validation.show))
        new = self.validation.trial(learned, best.size, best.C, "larger batches", best)
        return min(best, new, key=lambda trial: trial.nats)

    def _takes_up_missed_columns(self, best: Trial) -> bool:
        if missed := missed_columns(self.validation, best, self.ascents[0].encoding):
            self.validation.show(f"{len(missed)} columns interact")
            for ascent in self.ascents:
                ascent.favour(missed)
        return bool(missed)

    def _may_gain_later(self, best: Trial) -> bool:
        """Whether there may be fine detail, or interactions, that the kernel has yet to find."""
        validation = self.validation
        is_unsure = len(best.scores) < _FEW_HELD_OUT and not self._is_wide
        if is_unsure or validation.is_near_chance(best.nats):
            return True
        return validation.neighbours_agree(best) > _AGREEMENT

    def _size(self, n_landmarks: int) -> int | None:
        share = _EXACT_SHARE / math.sqrt(max(1, self.validation.n_classes / _SEVERAL_CLASSES))
        if self.may_be_exact and self.n_rows <= min(n_landmarks / share, _MOST_EXACT_ROWS):
            return None
        return min(n_landmarks, self.most_landmarks)

    def _batch_size(self, level: Level) -> int:
        most = np.interp(2 * self.n_rows / self.validation.n_classes, _ROWS_OF_A_PAIR, _BATCH_SIZES)
        return min(level.batch_size, int(most))

    def _trial(self, level: Level, last: Trial | None) -> Trial:
        batch_size, show = self._batch_size(level), self.validation.show
        learned = [x.run(level.n_steps - x.n_steps, batch_size, show) for x in self.ascents]
        C = default_C(self.validation.n_classes, self.ascents[0].batch_loss)
        C *= _WIDE_C if self._is_wide else 1
        many = self.validation.n_classes > _FEW_CLASSES  # each makes a trial slower
        wanted = min(level.n_landmarks, USUAL_LEVEL.n_landmarks) if many else level.n_landmarks
        size, note = self._size(wanted), f"{level.n_steps} steps"
        self._by_size[size] = self.validation.trial(learned, size, C, note, last)
        return self._by_size[size]

    def _nats_at(self, trial: Trial, size: float | None) -> float:
        """The loss that gains are a share of, raised where a fit of this size is costly."""
        entries = self.n_rows * (size or _EXACT_SHARE * self.n_rows)
        nats = min(trial.nats, math.sqrt(trial.nats * _MANY_NATS))
        return nats * math.sqrt(max(1, entries / _CHEAP_ENTRIES))

    def shrink(self, best: Trial) -> tuple[Trial, Trial]:
        """The fit with the fewest centers that is about as good; and the smallest tried."""
        validation, sizes = self.validation, self._sizes
        kept = small = best
        for size in sizes[: sizes.index(best.size)][::-1] if best.size in sizes else ():
            earlier = self._by_size.get(size, best)
            small = validation.trial(best.learned, size, best.C, "fewer centers", earlier)
            gain = validation.gain(small, best).expected(_BELIEF_IN_CENTERS)
            if gain > _WORTH_KEEPING * self._nats_at(best, best.size):
                self._last_growth = gain * (kept is best)
                break
            kept = small
        return kept, small

    def grow(self, best: Trial, by_trees: float) -> Trial:
        """More centers, while the last step up gained enough beyond what trees would."""
        validation, sizes, gain = self.validation, self._sizes, self._last_growth
        for size in sizes[sizes.index(best.size) + 1 :] if best.size in sizes else ():
            price = _WORTH_GROWING * max(1, (size or 0) / _SIZES[3]) ** 3
            if gain - _TREES_SHARE * by_trees < price * self._nats_at(best, size):
                break
            larger = validation.trial(best.learned, size, best.C, "more centers", best)
            gain = validation.gain(best, larger).expected(_BELIEF_IN_CENTERS)
            best = larger if gain > _WORTH_KEEPING * self._nats_at(best, size) else best
        return best

    @property
    def _sizes(self) -> list[int | None]:
        return list(dict.fromkeys(map(self._size, _SIZES)))

    def calibrate(self, best: Trial) -> Trial:
        """Move C while the held-out rows find the scores clearly too bold, or too timid."""
        for _ in range(_MOST_C_MOVES):
            at = self.validation.loss.at(best.scores)
            spread = best.scores - best.scores.mean(axis=0)
            slope, curvature = (
                np.vdot(spread, x) for x in (at.residuals, at.curvature.times(spread))
            )
            if not slope**2 > 2 * curvature * max(_C_NATS, _WORTH_KEEPING * best.nats):
                break
            C = best.C / _C_FACTOR ** float(np.sign(slope))
            new = self.validation.trial(best.learned, best.size, C, f"C={C:.3g}", best)
            if self.validation.gain(best, new).expected(-_BELIEF_IN_STEPS) <= 0:
                break
            best = new
        return best


def default_C(n_classes: int, batch_loss: float) -> float:
    boost = math.sqrt(_NOISY_LOSS / (batch_loss + TINY)) * max(1, n_classes / _FEW_CLASSES)
    # The kernel is for the difference of two scores, which has twice a score's variance.
    return (1.0 if n_classes == 2 else 0.5) * min(max(boost, 1), _MOST_BOOST)
