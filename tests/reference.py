"""Kernel logistic regression in plain NumPy. It shares no code with the library."""

import numpy as np
from scipy.special import expit, log_softmax
from threadpoolctl import threadpool_limits


def differences(X, Y):
    return np.asarray(X, float)[:, None, :] - np.asarray(Y, float)[None, :, :]


def rbf(X, Y, gamma):
    return np.exp(-(np.asarray(gamma) * differences(X, Y) ** 2).sum(-1))


def laplacian(X, Y, gamma):
    return np.exp(-(np.asarray(gamma) * np.abs(differences(X, Y))).sum(-1))


def matern(X, Y, nu, length_scale):
    r = np.sqrt(2 * nu * ((differences(X, Y) / length_scale) ** 2).sum(-1))
    return {0.5: 1, 1.5: 1 + r, 2.5: 1 + r + r**2 / 3}[nu] * np.exp(-r)


def periodic(X, Y, period, length_scale):
    return np.exp(-2 * ((np.sin(np.pi * differences(X, Y) / period) / length_scale) ** 2).sum(-1))


def tanimoto(X, Y=None):
    Y = X if Y is None else Y
    dots = X @ Y.T
    either = np.add.outer((X * X).sum(1), (Y * Y).sum(1))
    either -= dots
    return np.divide(dots, either, out=np.ones_like(dots), where=either > 0)


def fast_rbf(X, gamma):
    """What a good NumPy user writes: one BLAS product, then everything in place."""
    K = X @ X.T
    half_norms = K.diagonal() / 2
    K -= half_norms
    K -= half_norms[:, None]
    K *= 2 * gamma
    return np.exp(K, out=K)


def fast_polynomial(X):
    K = X @ X.T
    K += 1
    return np.square(K, out=K)


def loss_and_grad(coef, K, y, C=np.inf, weights=None):
    scores = K @ coef
    losses, residuals = np.logaddexp(0, scores) - y * scores, expit(scores) - y
    if weights is not None:
        losses, residuals = weights * losses, weights * residuals
    if C == np.inf:
        return losses.sum(), K @ residuals
    return losses.sum() + coef @ scores / (2 * C), K @ (residuals + coef / C)


def one_hot(y):
    return (np.asarray(y)[:, None] == np.unique(y)).astype(float)


def log_proba(scores):
    """From one column of scores for two classes, or a column per class."""
    scores = scores.reshape(len(scores), -1)
    if scores.shape[1] == 1:
        return -np.logaddexp(0, np.hstack([scores, -scores]))
    return log_softmax(scores, axis=1)


def features(K, cross=None):
    """Rows whose dot products are K; with `cross`, those of other points in the same span."""
    values, vectors = np.linalg.eigh(K)
    keep = values > 1e-15 * values.max()
    if cross is None:
        return vectors[:, keep] * np.sqrt(values[keep])
    return cross @ vectors[:, keep] / np.sqrt(values[keep])


class Optimum:
    """Logistic regression on explicit features by damped dense Newton steps, to rounding."""

    @threadpool_limits.wrap(1, "blas")  # threads only slow these small solves
    def __init__(self, Phi, y, C, fit_intercept=True, weights=None):
        Y = one_hot(y) if np.ndim(y) == 1 else np.asarray(y)
        w = np.ones(len(Y)) if weights is None else np.asarray(weights, float)
        s = 1 if Y.shape[1] == 2 else Y.shape[1]
        self.fit_intercept = fit_intercept
        A = self.design(Phi)
        ridge = np.append(np.full(Phi.shape[1], 1 / C), [0] * fit_intercept)

        def objective(B):
            return -w @ (Y * log_proba(A @ B)).sum(1) + ridge @ (B * B).sum(1) / 2

        B = np.zeros((A.shape[1], s))
        for _ in range(200):
            P = np.exp(log_proba(A @ B))[:, -s:]
            gradient = A.T @ (w[:, None] * (P - Y[:, -s:])) + ridge[:, None] * B
            W = w[:, None, None] * (P[:, :, None] * np.eye(s) - P[:, :, None] * P[:, None, :])
            H = np.block([[A.T @ (W[:, a, b, None] * A) for b in range(s)] for a in range(s)])
            H += np.diag(np.tile(ridge, s))
            scale = np.outer(*[np.sqrt(H.diagonal())] * 2)
            self.covariance = np.linalg.pinv(H / scale, 1e-14, hermitian=True) / scale
            step = (self.covariance @ gradient.T.ravel()).reshape(s, -1).T
            value, length = objective(B), 1.0
            while objective(B - length * step) > value * (1 + 1e-14) and length > 1e-10:
                length /= 2
            B = B - length * step
            if np.vdot(step, gradient) < 1e-19 * value:
                break
        self.B, self.objective, self.scores = B, objective(B), A @ B
        self.proba = np.exp(log_proba(self.scores))

    def design(self, Phi):
        return np.column_stack([Phi, np.ones(len(Phi))]) if self.fit_intercept else Phi

    def score_variance(self, Phi):
        s, A = self.B.shape[1], self.design(Phi)
        contrasts = np.eye(s) - (1 / s if s > 1 else 0)
        rows = [np.kron(contrast, A) for contrast in contrasts]
        return np.squeeze([((R @ self.covariance) * R).sum(1) for R in rows]).T
