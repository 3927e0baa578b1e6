"""Between a `Fit` and the public fields of a `Model`, which are what files and pickles hold."""

from __future__ import annotations

import numpy as np

from .._base import checks
from .._base.types import Matrix, Plain
from .._data.rows import DenseRows, Rows
from .._data.schema import PRECOMPUTED, PrecomputedSchema, Schema
from .._features.layouts import Packed, are_bits
from .._features.maps import Bits
from .._features.trees import TableTrees, Trees
from .._gram.points import Points
from .._kernels import dot
from .._kernels.base import Kernel
from .._kernels.table import ranks_of
from .._tables.column_stats import ColumnStats
from .._tables.table import TableRows
from .predictor import Expansion, Fit, HeldOutScores, LinearPart, Predictor, TrainingFacts


def held_centers(predictor: Predictor) -> Matrix | Packed | None:
    """A copy of the centers as users see them, except that bits are packed."""
    centers = predictor.function.centers
    takes_bits = any(Bits() in term.maps for term in centers.formula.terms)
    if takes_bits and isinstance(centers.rows, DenseRows) and are_bits(centers.rows):
        return Packed.of(centers.rows)
    return predictor.schema.public_centers(centers.rows)


def fields_of(fit: Fit, centers: Matrix | Packed | None) -> dict[str, Plain]:
    predictor = fit.predictor
    schema = fit.predictor.schema
    centers_used, coef, intercept, linear, _ = predictor.function.without_trees()
    coef = schema.public_coef(centers_used.rows, coef)
    flat = len(predictor.classes) == 2 and not predictor.multilabel
    return {
        "kernel": PRECOMPUTED if schema.gives_kernel else predictor.kernel,
        "C": fit.C,
        "classes": predictor.classes,
        "centers": centers,
        "coef": coef[:, 0].copy() if flat else coef,
        "intercept": float(intercept[0]) if flat else intercept,
        "fit_intercept": fit.fit_intercept,
        "feature_names": schema.names,
        "objective": fit.objective,
        "gap": fit.gap,
        "converged": fit.result.success,
        "exact": fit.exact,
        "multilabel": predictor.multilabel,
        "result": fit.result,
        "held_out_log_loss": fit.held_out_log_loss,
        "held_out_proba": fit.held_out_proba,
        "training": fit.training and fit.training.described(),
        "trees": predictor.function.trees and predictor.function.trees.trees.packed(),
        "sparse_part": linear and {name: getattr(linear, name) for name in LinearPart._fields[1:]},
    }


def fit_from(fields: dict[str, Plain], known: TableRows | None = None) -> Fit:
    """A table's centers need not be read again if they are `known` as rows."""
    schema, rows = read_centers(fields) if known is None else (known.table, known.copy())
    # Precomputed rows know their own dot products.
    kernel = fields["kernel"] if isinstance(fields["kernel"], Kernel) else dot.Linear()
    coef = checks.contiguous(fields["coef"].reshape(len(rows), -1))
    formula = kernel._formula()
    linear = LinearPart(formula.linear, **fields["sparse_part"]) if formula.linear else None
    centers = Points(formula.without_linear, rows)
    certified = Expansion(centers, coef, np.atleast_1d(fields["intercept"]), linear)
    function = certified.with_trees(trees_of(fields))
    predictor = Predictor(schema, kernel, function, fields["classes"], fields["multilabel"])
    plain = {name: fields[name] for name in Fit._fields[1:-1]}
    return Fit(predictor, **plain, training=training_of(fields))


def training_of(fields: dict[str, Plain]) -> TrainingFacts | None:
    if (plain := fields["training"]) is None:
        return None
    column_stats = [each and ColumnStats(**each) for each in plain["column_stats"]]
    held_out = plain["held_out"] and HeldOutScores(**plain["held_out"])
    return TrainingFacts(**plain | {"column_stats": column_stats, "held_out": held_out})


def trees_of(fields: dict[str, Plain]) -> TableTrees | None:
    """They split on the features of the learned kernel."""
    if fields["trees"] is None:
        return None
    ranks = ranks_of(fields["kernel"])
    trees = Trees.unpacked(fields["trees"], len(ranks.warps), len(ranks.features))
    if trees.values.shape[2] != np.size(fields["intercept"]):
        raise ValueError("its trees do not match its classes")
    return TableTrees(ranks, trees)


def read_centers(fields: dict[str, Plain]) -> tuple[Schema, Rows]:
    kernel = fields["kernel"]
    held = fields["centers"]
    names = fields["feature_names"]
    centers = held.unpacked() if isinstance(held, Packed) else held
    schema: Schema
    if centers is None:
        schema = PrecomputedSchema(len(fields["coef"]), names)
    else:
        schema = kernel._formula().schema_for(centers, names) or Schema(centers.shape[1], names)
    return schema, schema.center_rows(centers)
