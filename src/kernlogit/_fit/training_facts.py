"""What `learn` notes of its rows, for a model's summary, its checks and its refits."""

from __future__ import annotations

from typing import NamedTuple

from .._tables.column_stats import ColumnStats


class HeldOutScores(NamedTuple):
    """These fields are part of the file format."""

    method: str  # how the rows were held out, and why
    n_rows: int
    standard_error: float  # of the log-loss
    constant_log_loss: float  # of the training rows' class shares
    gain_error: float  # the standard error of the difference between the two
    accuracy: float
    auc: float | None
    # Of two classes, the one that `calibration` is for. Of more, it is for each row's likeliest.
    label: str | None
    # For each bin of probabilities: its effective rows, its mean, and the share that came true.
    calibration: list[list[float]]


class TrainingFacts(NamedTuple):
    """These fields are part of the file format."""

    column_stats: list[ColumnStats | None]  # for each column
    held_out: HeldOutScores | None
    unit: float  # the weight that was worth one observation
    own_variance: float  # as in `Boosting`
    n_landmarks: int | None = None  # that were drawn; those that others span are not kept

    def described(self) -> dict[str, object]:
        """Plain data, which names no private class."""
        column_stats = [each and each._asdict() for each in self.column_stats]
        held_out = self.held_out and self.held_out._asdict()
        return self._asdict() | {"column_stats": column_stats, "held_out": held_out}
