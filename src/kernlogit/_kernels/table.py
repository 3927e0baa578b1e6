"""The kernel that `learn` makes. It holds a table's encoding, and so takes raw rows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .. import _checks
from .._formulas.embedding import VIEWS, Channel, Embedding
from .._formulas.formula import Formula, Term
from .._formulas.metrics import Manhattan, Metric, Squared
from .._formulas.profiles import Decay, MaternDecay, Profile
from .._inputs.column_types import from_description
from .._inputs.table import TableSchema
from .._types import Array
from .base import Kernel


class Family(NamedTuple):
    metric: type[Metric]
    profile: Callable[[float], Profile]  # of a factor on the metric
    power: int  # of a length, in the metric

    def term(self, n_numbers: int, code_scales: Array, length_scale: float = 1.0) -> Term:
        """On features that are already scaled, but for the codes."""
        scales = np.append(np.ones(n_numbers), code_scales) if len(code_scales) else None
        metric = self.metric(scales, len(code_scales))
        return Term("the learned kernel", metric, self.profile(length_scale**-self.power))


# These names are part of the file format.
FAMILIES = {
    "laplacian": Family(Manhattan, Decay, 1),
    "matern": Family(Squared, lambda rate: MaternDecay(3 * rate, nu=2.5), 2),
}


# The distance between two knots or levels, in a part that joins only equal rows.
_NARROW = 1000.0


class Part(NamedTuple):
    family: str
    heights: tuple[tuple[float, ...], ...]  # of each number's warp, at its knots
    mixing: tuple[tuple[float, ...], ...]  # of the warped numbers; empty for none
    code_scales: tuple[float, ...]


@dataclass(frozen=True, repr=False)
class _TableKernel(Kernel):
    """A sum of parts, each with its own amplitude and its own embedding of the same channels."""

    names: tuple[str, ...] | None
    columns: tuple[tuple[object, ...], ...]  # as their types describe themselves
    channels: tuple[Channel, ...]
    parts: tuple[Part, ...]
    amplitudes: tuple[float, ...]
    length_scale: float = 1.0

    def __post_init__(self) -> None:
        if np.shape(self.amplitudes) != (len(self.parts),):
            raise ValueError(f"amplitudes must be a list of {len(self.parts)} numbers")
        self._set(
            columns=tuple(from_description(column).described() for column in self.columns),
            channels=tuple(map(Channel._make, self.channels)),
            parts=tuple(map(Part._make, self.parts)),
            amplitudes=tuple(_checks.number(value, "an amplitude") for value in self.amplitudes),
            length_scale=_checks.number(self.length_scale, "length_scale"),
        )
        self._formula()  # so that a damaged file is refused as it loads

    @property
    def parameters(self) -> dict[str, object]:
        return {"amplitudes": self.amplitudes, "length_scale": self.length_scale}

    def _with_row_effects(self, amplitude: float) -> _TableKernel:
        """With one more part, so narrow that it joins only equal rows."""
        numbers = [channel for channel in self.channels if channel.knots]
        heights = tuple(tuple(_NARROW * k for k in range(len(c.knots))) for c in numbers)
        part = Part("laplacian", heights, (), (_NARROW,) * (len(self.channels) - len(numbers)))
        return replace(self, parts=(*self.parts, part), amplitudes=(*self.amplitudes, amplitude))

    def _formula(self) -> Formula:
        return self._built

    @cached_property
    def _built(self) -> Formula:
        table = TableSchema(
            len(self.columns), self.names, tuple(map(from_description, self.columns))
        )
        knots = [np.array(channel.knots) for channel in self.channels if channel.knots]
        columns = [column for c in self.channels for column in (c.column, *c.stand_in[:1])]
        views = {channel.view for channel in self.channels}
        if max(columns, default=0) >= len(self.columns) or not views <= VIEWS.keys():
            raise ValueError("the learned kernel looks at columns that it does not have")
        formulas = []
        for part, amplitude in zip(self.parts, self.amplitudes, strict=True):
            # The native loops trust these sizes.
            if len(knots) + len(part.code_scales) != len(self.channels):
                raise ValueError("the learned kernel's parts do not match its channels")
            warps = list(zip(knots, map(np.array, part.heights), strict=True))
            mixing = np.reshape(part.mixing, (len(knots),) * 2) if part.mixing else None
            family, scales = FAMILIES[part.family], np.array(part.code_scales)
            formula = Formula((family.term(len(knots), scales, self.length_scale), amplitude))
            formulas.append(formula.after(Embedding(table, self.channels, warps, mixing)))
        return Formula.joining(formulas, "add")

    def __getstate__(self) -> dict[str, object]:
        """Plain tuples, which name no private class."""
        nested = "columns", "channels", "parts"
        return self._fields() | {name: tuple(map(tuple, vars(self)[name])) for name in nested}

    def __setstate__(self, state: dict[str, object]) -> None:
        self._set(**state)
        self.__post_init__()

    def __repr__(self) -> str:
        used = len({channel.column for channel in self.channels})
        wider = "" if self.length_scale == 1 else f", length_scale={self.length_scale:g}"
        return f"<learned kernel on {used} of {len(self.columns)} columns{wider}>"
