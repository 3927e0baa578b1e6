"""A kernel's values between a graph's rows and a model's centers."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import NoReturn

import numpy as np

from .._base.types import TINY, Array
from .._data.rows import Rows
from .._features import maps, metrics
from .._features.embedding import Embedding
from .._features.trees import Trees
from .._gram.formula import Term
from .._gram.points import Points
from . import tables
from .graph import Tensor

# Distances come from dot products while the centers are this near their median. Further out, those
# would cancel.
_MOST_SQUARED_WIDTHS = 1e4


def values(rows: Tensor, vectors: Mapping[int, Tensor], centers: Points) -> Tensor:
    """`vectors` are the inputs of a table's columns that hold one in each cell."""

    def of_term(term: Term) -> Tensor:
        x = rows
        for place, step in enumerate(term.maps):
            before = centers.after(term.maps[:place])
            if vectors and not place and isinstance(step, maps.Columns):
                chosen = step.positions(before.n_columns, before.names)
                first, *others = (
                    vectors.get(column) or rows.columns([column]) for column in chosen
                )
                x = first.beside(*others)
            else:
                x = _mapped(term, step, x, before)
        return _profile(term, _metric(term, x, centers.after(term.maps)))

    return centers.formula.combine(map(of_term, centers.formula.terms))


def _refuse(term: Term, cause: str = "ONNX has no standard operators for it") -> NoReturn:
    raise TypeError(f"the kernel {term.name} cannot be exported: {cause}")


def _mapped(term: Term, step: maps.Map, x: Tensor, before: Rows) -> Tensor:
    match step:
        case maps.Columns():
            return x.columns(step.positions(before.n_columns, before.names))
        case maps.NonNegative() | maps.Bits() | maps.Sparse():
            return x
        case maps.UnitLength():
            # Two divisions keep the squares in range.
            x /= (x.apply("Abs") @ np.ones((before.n_columns, 1))).apply("Max", TINY)
            return x / x.squared_norms(before.n_columns).apply("Sqrt").apply("Max", TINY)
        case maps.Circles():
            periods = np.array(step.period, float)
            angles = x.modulo(periods) / periods * (2 * math.pi)
            return (angles + math.pi / 2).beside(angles).apply("Sin")
        case Embedding():
            return tables.embed(step, x)
        case Trees():
            return tables.tree_sums(step, x)
        case maps.Function():
            _refuse(term, "it takes its features from a Python function")
    _refuse(term)


def _metric(term: Term, x: Tensor, centers: Rows) -> Tensor:
    metric = term.metric
    if isinstance(metric, metrics.Given):
        _refuse(term, "it is a Python function")
    if type(metric) not in (metrics.Dot, metrics.TanimotoRatio, metrics.MinOverMax, *_SUMMANDS):
        _refuse(term)
    y = centers.dense()
    if isinstance(metric, metrics.Dot):
        return x @ y.T
    if isinstance(metric, metrics.TanimotoRatio):
        if isinstance(metric, metrics.MinOverMax):
            ones = np.ones(y.shape[1])
            both = x.graph.sum_over_features(lambda a, b: a.apply("Min", b), x, y, ones)
            either = x @ ones[:, np.newaxis] + y @ ones - both
        else:
            both = x @ y.T
            either = x.squared_norms(y.shape[1]) + np.square(y).sum(axis=1) - both
        return either.apply("Equal", 0.0).apply("Where", 1.0, both / either)
    scales = np.ones(y.shape[1]) if metric.scales is None else metric.scales
    numbers, codes = np.split(np.arange(y.shape[1]), [y.shape[1] - metric.n_codes])
    parts = []
    if len(numbers):
        parts.append(_distance(term, x.columns(numbers), y[:, numbers], scales[numbers]))
    if len(codes):
        parts.append(
            x.graph.sum_over_features(_unequal, x.columns(codes), y[:, codes], scales[codes])
        )
    return sum(parts[1:], parts[0])


def _distance(term: Term, x: Tensor, y: Array, scales: Array) -> Tensor:
    middle = np.median(y, axis=0)
    roots = np.sqrt(scales)
    centred = (y - middle) * roots
    with np.errstate(over="ignore"):
        norms = np.square(centred).sum(axis=1)
    # A cusp at zero would turn the rounding of a square into its root.
    smooth = term.profile != metrics.MaternProfile(term.profile.rate, 0.5)
    near = term.profile.rate * norms.max() < _MOST_SQUARED_WIDTHS
    if not (isinstance(term.metric, metrics.Squared) and smooth and near):
        return x.graph.sum_over_features(_SUMMANDS[type(term.metric)], x, y, scales)
    x = (x - middle) * roots
    squares = x.squared_norms(y.shape[1]) + norms + x @ (-2 * centred.T)
    return squares.apply("Abs")


def _unequal(x: Tensor, y: Tensor) -> Tensor:
    return (x - y).apply("Abs").apply("Min", 1.0)


def _square(x: Tensor, y: Tensor) -> Tensor:
    return (step := x - y) * step


_SUMMANDS: dict[type[metrics.Metric], Callable[[Tensor, Tensor], Tensor]] = {
    metrics.Squared: _square,
    metrics.Manhattan: lambda x, y: (x - y).apply("Abs"),
    metrics.ChiSquared: lambda x, y: _square(x, y) / (x + y).apply("Max", TINY),
}


def _profile(term: Term, metric: Tensor) -> Tensor:
    profile = term.profile
    s = metric * float(profile.rate)
    match profile:
        case metrics.Power():
            return (s + float(profile.offset)).apply("Pow", float(profile.degree))
        case metrics.Exponential():
            return s.apply("Neg").apply("Exp")
        case metrics.Rational():
            return (s + 1.0).apply("Pow", -float(profile.exponent))
        case metrics.MaternProfile():
            shape = profile.shape()
            r = s.apply("Sqrt").apply("Min", 1e3)
            return ((r * shape.exponent + shape.offset) * r + 1.0) * r.apply("Neg").apply("Exp")
    _refuse(term)
