"""Three ways to choose landmarks, by the test log-loss and the time of the whole fit."""

import numpy as np
import pytest
from sklearn.cluster import MiniBatchKMeans

import kernlogit as kl
from kernlogit._base import parallel
from kernlogit._gram.cholesky import PivotedCholesky

from .data import task
from .peers import ours


def pivoted(data, count):
    rng, weights = np.random.default_rng(0), np.ones(len(data.X))
    with parallel.limit(None):
        factor = PivotedCholesky(kl.RBF(data.gamma)._pair(data.X, None)[0], count)
        while factor.add_random(weights, 64, rng):
            pass
    return {"landmarks": data.X[factor.pivots]}


def k_means(data, count):
    centers = MiniBatchKMeans(count, random_state=0).fit(data.X).cluster_centers_
    # It can give one center twice, apart by rounding alone, which no fit could certify.
    return {"landmarks": centers.round(9)}


CHOICES = {
    "drawn uniformly": lambda data, count: {"n_landmarks": count},
    "pivoted Cholesky": pivoted,
    "mini-batch k-means": k_means,
}


@pytest.mark.parametrize("contender", CHOICES)
@pytest.mark.parametrize("count", [100, 400, 1600])
@pytest.mark.parametrize("name", ["cod_rna", "ijcnn1", "adult"])
def test_choice(race, notes, sized, name, count, contender):
    data, count = task(name, sized, 30_000), sized(count)

    def fit():
        return ours(data, 10, **CHOICES[contender](data, count))()

    model = race("choice", contender, fit, once=True)
    assert model.converged
    notes |= {"case": [name, count], "log_loss": data.log_loss(model.predict_proba(data.X_test))}
