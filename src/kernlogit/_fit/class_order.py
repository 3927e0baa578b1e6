"""The same fit with its classes in sorted order."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy.optimize import OptimizeResult

from .._features.sparse_blocks import ID_BITS, Ramps, SparseBlock
from .._kernels.table import with_blocks
from .predictor import Fit, Predictor


def with_sorted_classes(fit: Fit) -> Fit:
    predictor = fit.predictor
    order = np.argsort(predictor.classes)
    if predictor.multilabel or (np.diff(order) > 0).all():
        return fit
    function = predictor.function
    if len(order) == 2:
        function = function.with_columns(np.negative, -function.intercept)
    else:
        function = function.with_columns(lambda coef: coef[..., order], function.intercept[order])
    predictor = replace(predictor, function=function, classes=predictor.classes[order])
    if predictor.kernel._formula().has_bounds:
        predictor = _with_ramps_reversed(predictor)
    function = predictor.function.without_trees()
    coef = predictor.schema.public_coef(function.centers.rows, function.coef)
    x = np.append(coef, function.intercept if fit.fit_intercept else [])
    proba = None if fit.held_out_proba is None else fit.held_out_proba[:, order]
    result = OptimizeResult(fit.result, x=x)
    return fit._replace(predictor=predictor, result=result, held_out_proba=proba)


def _with_ramps_reversed(predictor: Predictor) -> Predictor:
    """So that a refit keeps each column's direction for the class that it was given for.

    A reversed ramp is one less the ramp. So -w times a ramp is w times its reverse, less w.
    """
    kernel = with_blocks(predictor.kernel, lambda blocks: map(_reversed, blocks))
    linear = predictor.function.linear
    blocks = kernel._formula().linear
    assert linear is not None
    assert blocks is not None
    coef = linear.coef.copy()
    intercept = predictor.function.intercept.copy()
    for number, block in enumerate(blocks.blocks):
        if block.kind == "ramps":
            own = linear.ids >> ID_BITS == number
            intercept += block.amplitude**0.5 * coef[own].sum()
            coef[own] = -coef[own][::-1]
    linear = linear._replace(blocks=blocks, coef=coef)
    function = predictor.function._replace(intercept=intercept, linear=linear)
    return replace(predictor, kernel=kernel, function=function)


def _reversed(block: SparseBlock) -> SparseBlock:
    if block.kind != "ramps":
        return block
    fill, knots = Ramps.unpacked(block.packed)
    return block._replace(packed=Ramps(fill, knots[::-1]).packed())
