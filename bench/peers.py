"""Each way to get class probabilities from an RBF kernel: a function that fits a Task.

SVC's hinge loss wants a tenth of the logistic loss's C for a like fit.
"""

import warnings

import numpy as np
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.gaussian_process.kernels import RBF, ConstantKernel
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

import kernlogit as kl

OURS = "kernlogit"


def ours(task, C, **options):
    return lambda: kl.fit(task.X, task.y, kernel=kl.RBF(task.gamma), C=C, **options)


def calibrated_svc(task, C, svc=SVC):
    estimator = CalibratedClassifierCV(svc(C=C / 10, gamma=task.gamma), ensemble=False)
    return lambda: estimator.fit(task.X, task.y)


def platt_svc(task, C):
    if "probability" not in SVC().get_params():
        pytest.skip("this scikit-learn has no SVC(probability=True)")

    def fit():
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            estimator = SVC(C=C / 10, gamma=task.gamma, probability=True, random_state=0)
            return estimator.fit(task.X, task.y)

    return fit


def intel_svc(task, C):
    return calibrated_svc(task, C, pytest.importorskip("sklearnex.svm").SVC)


def torchkm(task, C=None):
    """It always cross-validates C: over its own grid, or here over one value in two folds."""
    options = {} if C is None else {"Cs": [C], "cv": 2, "rbf_sigma": task.gamma / 2}
    logit = pytest.importorskip("torchkm").TorchKMLogit
    estimator = logit(probability=True, device="cpu", random_state=0, **options)

    def fit():
        with warnings.catch_warnings(action="ignore"):
            return estimator.fit(task.X, task.y)

    return fit


def gaussian_process(task, C):
    kernel = ConstantKernel(C) * RBF(np.sqrt(0.5 / task.gamma))
    return lambda: GaussianProcessClassifier(kernel, optimizer=None).fit(task.X, task.y)


def nystroem(solver):
    def prepare(task, C, n_landmarks):
        features = Nystroem(gamma=task.gamma, n_components=n_landmarks, random_state=0)
        logistic = LogisticRegression(C=C, solver=solver, tol=1e-6, max_iter=10_000)
        return lambda: make_pipeline(features, logistic).fit(task.X, task.y)

    return prepare


def grid_search(task):
    grid = {
        "estimator__C": np.logspace(-1, 3, 5),
        "estimator__gamma": task.gamma * np.logspace(-2, 2, 5, base=4),
    }
    estimator = CalibratedClassifierCV(SVC(), ensemble=False)
    search = GridSearchCV(estimator, grid, scoring="neg_log_loss", cv=5, n_jobs=2)
    return lambda: search.fit(task.X, task.y)


FITS = {
    OURS: ours,
    "calibrated SVC": calibrated_svc,
    "SVC(probability=True)": platt_svc,
    "Intel's calibrated SVC": intel_svc,
    "torchkm": torchkm,
    "GaussianProcessClassifier": gaussian_process,
    **{f"Nystroem + {name}": nystroem(name) for name in ("newton-cg", "newton-cholesky")},
}
