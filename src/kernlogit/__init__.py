"""Fast kernel logistic regression that certifies its answer."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

from ._api.backend import (
    Objective,
    __version__,
    build_info,
    check_kernel,
    gram,
    kernel_matmul,
    loss_and_grad,
)
from ._api.explanation import Explanation
from ._api.fit import fit, fit_path
from ._api.learn import learn
from ._api.model import Model, load
from ._api.posterior import Posterior
from ._api.tune import Tuning, tune
from ._base.messages import ConvergenceWarning, DataWarning, SeparationWarning
from ._gram.definite import KernelCheck
from ._kernels.base import Kernel
from ._kernels.distance import RBF, Chi2, Laplacian, Matern, Periodic, RationalQuadratic
from ._kernels.dot import Cosine, Linear, MinMax, Polynomial, Tanimoto
from ._kernels.given import Custom, FeatureMap
from ._kernels.sequences import GappedKmer, Spectrum, WeightedDegree
from ._kernels.table import _LearnedKernel as _LearnedKernel  # the name that pickles hold
from ._storage.versions import _TableKernel as _TableKernel  # and that older ones hold

if _TYPE_CHECKING:
    from ._api.estimators import KernelLogisticRegression as KernelLogisticRegression
    from ._api.estimators import KernelLogisticRegressionCV as KernelLogisticRegressionCV
    from ._api.estimators import LearnedKernelClassifier as LearnedKernelClassifier

# The estimators are left out, so that a star import needs no extra.
__all__ = [
    "RBF",
    "Chi2",
    "ConvergenceWarning",
    "Cosine",
    "Custom",
    "DataWarning",
    "Explanation",
    "FeatureMap",
    "GappedKmer",
    "Kernel",
    "KernelCheck",
    "Laplacian",
    "Linear",
    "Matern",
    "MinMax",
    "Model",
    "Objective",
    "Periodic",
    "Polynomial",
    "Posterior",
    "RationalQuadratic",
    "SeparationWarning",
    "Spectrum",
    "Tanimoto",
    "Tuning",
    "WeightedDegree",
    "__version__",
    "build_info",
    "check_kernel",
    "fit",
    "fit_path",
    "gram",
    "kernel_matmul",
    "learn",
    "load",
    "loss_and_grad",
    "tune",
]

_ESTIMATORS = "KernelLogisticRegression", "KernelLogisticRegressionCV", "LearnedKernelClassifier"

if not _TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in _ESTIMATORS:
            return getattr(_import_module("._api.estimators", __name__), name)
        if name in ("plot", "dask"):
            return _import_module(f".{name}", __name__)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
