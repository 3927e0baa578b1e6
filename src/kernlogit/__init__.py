"""Fast kernel logistic regression that certifies its answer."""

from __future__ import annotations

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

from ._backend import check_kernel, gram, kernel_matmul
from ._fitting.fit import fit, fit_path
from ._info import __version__, build_info
from ._kernels.base import Kernel
from ._kernels.distance import RBF, Chi2, Laplacian, Matern, Periodic, RationalQuadratic
from ._kernels.dot import Cosine, Linear, Polynomial, Tanimoto
from ._kernels.given import Custom, FeatureMap
from ._models.model import Model, load
from ._objective import Objective, loss_and_grad
from ._warnings import ConvergenceWarning, SeparationWarning
