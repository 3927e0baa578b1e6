"""Kernels whose values come from a user's function."""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .._base import checks
from .._base.messages import warn
from .._base.types import Array, Data
from .._features.maps import Function
from .._features.metrics import Dot, Given
from .._gram.formula import Formula, Term
from .base import Kernel


def _require_function(function: object, name: str) -> None:
    if not callable(function):
        raise TypeError(f"{name} must be a function, got {function!r}")


@dataclass(frozen=True)
class FeatureMap(Kernel):
    """``phi(x) . phi(y)``, for features of your own.

    Parameters
    ----------
    phi : function
        Maps an (n, d) array to an (n, p) one, each row by itself.

    Examples
    --------
    >>> kl.FeatureMap(np.square)([[2]], [[3]])
    array([[36.]])
    """

    phi: Callable[[Array], Data]

    def __post_init__(self) -> None:
        _require_function(self.phi, "phi")

    def _formula(self) -> Formula:
        return Formula((Term("FeatureMap", Dot(), maps=(Function(self.phi),)),))


@dataclass(frozen=True)
class Custom(Kernel):
    """Any positive-definite kernel, from a function. Test it first with `check_kernel`.

    Parameters
    ----------
    fn : function
        ``fn(A, B)`` returns the (len(A), len(B)) block of values. A and B are dense float64.
        If X is a list of other things, such as strings, sets or graphs, they are flat arrays
        of those objects. B has at most 512 rows, and a block has up to about 512 x 512 values.
        If it is a scikit-learn Gaussian process kernel, `tune` scales its length scales.

    Examples
    --------
    >>> kl.Custom(lambda A, B: np.minimum(A, B.T))([[2]], [[3]])
    array([[2.]])
    >>> kl.Custom(lambda A, B: [[len(a & b) for b in B] for a in A])([{1, 2}, {2}])
    array([[2., 1.],
           [1., 1.]])
    """

    fn: Callable[[Array, Array], Data]

    def __post_init__(self) -> None:
        _require_function(self.fn, "fn")
        if noise := self._process_settings("noise_level"):
            warn(
                f"{', '.join(noise)} has no effect: a WhiteKernel is zero between two sets of "
                "rows, and the logistic loss already allows for noise. Remove it, or lower C"
            )

    def _formula(self) -> Formula:
        return Formula((Term("Custom", Given(function=self._values)),))

    def _values(self, A: Array, B: Array) -> Array:
        values = checks.real_array(self.fn(A, B), "fn(A, B)")
        if values.shape != (len(A), len(B)):
            raise ValueError(f"fn(A, B) must have shape {(len(A), len(B))}, got {values.shape}")
        checks.finite(values, "fn(A, B)")
        return values

    def _process_settings(self, name: str) -> dict[str, Array]:
        """The settings of this name, if the function is a Gaussian process kernel."""
        settings = self.fn.get_params() if hasattr(type(self.fn), "theta") else {}  # type: ignore[attr-defined]
        return {key: value for key, value in settings.items() if key.rpartition("__")[2] == name}

    def _widened(self, factor: float) -> Kernel:
        scales = self._process_settings("length_scale")
        # A PairwiseKernel's gamma is one over a squared length.
        rates = self._process_settings("gamma")
        changes = {key: np.multiply(value, factor).tolist() for key, value in scales.items()}
        changes |= {key: value / factor**2 for key, value in rates.items()}
        if not changes:
            return self
        wider = copy.copy(self)  # not the constructor, which would warn again
        wider._set(fn=copy.deepcopy(self.fn).set_params(**changes))  # type: ignore[attr-defined]
        return wider
