"""What each feature tells of the labels, alone or in a pair, before anything is learned.

It sets where the features' scales start, so that two columns which matter only together are not
turned off before they are noticed. It also chooses among the columns of a wide table, as in Fan
and Lv (2008), "Sure independence screening for ultrahigh dimensional feature space".
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import expit, logit

from .._base.types import SINGLE, TINY, Array
from .._data.rows import SAMPLED_ROWS, spread
from .encoding import Encoding
from .holding_out import Split

# The kernel takes at most this number of columns.
_MOST_COLUMNS = 128
# Multiply-adds for the products of all pairs of terms. Of a wider table, fewer terms are paired.
_MOST_PAIR_WORK = 4e9
# A category enters the products by a flag for each of its commonest levels, up to this number.
_MOST_FLAGGED_LEVELS = 4
# The variance of a real effect, as a multiple of its error's, if it has one degree of freedom.
_EFFECT_VARIANCE = 10.0
# The share of features that matter starts as if this number did, and as many did not.
_PRIOR_FEATURES = 2.0
# The rounds of expectation-maximisation that find that share.
_ROUNDS = 20
# A feature is paired if the log-odds of a product are this number of times its own.
_PAIRED_RATIO = 4.0
# Added to the nats of each feature's gain, so that slight gains count alike.
_DOUBT_NATS = 3.0
# Added to each one's chance of mattering, for the effects that are not looked for here.
_ADDED_CHANCE = 0.1
# A feature needs a chance of this times the features for each row, or the kernel would overfit.
_CHANCE_PER_WIDTH = 0.3


class Screened(NamedTuple):
    """The columns that pass screening, and how much each of their features tells."""

    encoding: Encoding  # of the columns that tell most
    relevance: Array  # of each of its features
    is_paired: Array  # whether it tells more in a product than alone


def screened(encoding: Encoding, split: Split) -> Screened:
    if not encoding.features:
        return Screened(encoding, np.zeros(0), np.zeros(0, bool))
    rows = spread(len(split.train), SAMPLED_ROWS)
    places = encoding.places(split.train.rows[rows].dense())
    evidence = split.evidence[rows]
    residuals = _standardised(evidence)
    terms, owners = _terms(encoding, places)
    alone = _lone_log_odds(encoding, places, terms, residuals)
    odds = alone.copy()
    columns = np.array([feature.column for feature in encoding.features])
    n_paired = math.isqrt(int(_MOST_PAIR_WORK / residuals[:, 1:].size))
    paired = np.sort(np.argsort(-odds[owners], kind="stable")[:n_paired])
    by_pair = _pair_gains(terms[:, paired], residuals)
    np.maximum.at(odds, owners[paired], np.where(by_pair > 0, by_pair, -np.inf))
    chances = _chances(odds)
    order = np.argsort(-odds, kind="stable")
    least = min(_CHANCE_PER_WIDTH * len(odds) / len(split.train), 0.5, chances.max())
    ranked = dict.fromkeys(columns[order[chances[order] >= least]].tolist())
    kept = list(ranked)[:_MOST_COLUMNS]
    relevance = (chances + _ADDED_CHANCE) * np.sqrt(odds.clip(0) + _DOUBT_NATS)
    is_kept = np.isin(columns, kept)
    is_paired = odds > _PAIRED_RATIO * alone.clip(0) + _DOUBT_NATS
    return Screened(encoding.only(set(kept)), relevance[is_kept], is_paired[is_kept])


def word_relevance(counts: sparse.csr_array, evidence: Array) -> Array:
    """Each word's correlation with the classes, times the chance that it is real.

    `counts` is (texts, words), and `evidence` is (texts, classes).
    """
    residuals = _standardised(evidence)
    is_in = (counts > 0).astype(SINGLE)
    n_texts = is_in.sum(axis=0)
    # The variance that a word's own texts show keeps a rare word in a rare class from passing.
    variances = is_in.T @ np.square(residuals).sum(axis=1) * (1 - n_texts / len(evidence))
    freedom = evidence.shape[1] - 1
    squares = freedom * np.square(is_in.T @ residuals).sum(axis=1) / (variances + TINY)
    squares *= n_texts < len(evidence)
    correlations = np.sqrt(squares / (freedom * len(evidence)))
    return np.asarray(correlations * _chances(_log_odds(squares, freedom)))


def _standardised(evidence: Array) -> Array:
    """A constant's residuals. Each has unit variance, less the share that its class has."""
    shares = evidence.sum(axis=0) / evidence.sum()
    return np.asarray((evidence - np.outer(evidence.sum(axis=1), shares)) / np.sqrt(shares + TINY))


def _log_odds(squares: Array, freedoms: Array | int) -> Array:
    """The log of a Bayes factor, from a chi-squared with these degrees of freedom."""
    ratios = _EFFECT_VARIANCE / freedoms
    return np.asarray(squares * ratios / (1 + ratios) - freedoms * np.log1p(ratios)) / 2


def _chances(log_odds: Array) -> Array:
    """That each feature matters, if the share that do is the one that they show together."""
    share = 0.5
    for _ in range(_ROUNDS):
        chances = expit(log_odds + logit(share))
        share = (chances.sum() + _PRIOR_FEATURES) / (len(chances) + 2 * _PRIOR_FEATURES)
    return np.asarray(chances)


def _terms(encoding: Encoding, places: Array) -> tuple[Array, Array]:
    """(rows, terms), standardised: the numbers' heights, then flags; and each term's feature."""
    n_numbers = len(encoding.numbers)
    terms = [encoding.start_heights(places)]
    owners = list(range(n_numbers))
    for feature in range(n_numbers, places.shape[1]):
        levels, counts = np.unique(places[:, feature], return_counts=True)
        count = 1 if len(levels) == 2 else _MOST_FLAGGED_LEVELS
        common = levels[np.argsort(-counts, kind="stable")[:count]]
        terms.append(np.equal.outer(places[:, feature], common))
        owners += [feature] * len(common)
    joined = np.hstack(terms, dtype=SINGLE)
    joined -= joined.mean(axis=0)
    return joined / (joined.std(axis=0) + 1e-12), np.array(owners)


def _lone_log_odds(encoding: Encoding, places: Array, terms: Array, residuals: Array) -> Array:
    n_numbers = len(encoding.numbers)
    n_rows, n_classes = residuals.shape
    variance = np.square(residuals).sum() / (n_rows * (n_classes - 1)) + TINY
    squares = list(np.square(residuals.T @ terms[:, :n_numbers]).sum(axis=0) / n_rows)
    freedoms = np.full(places.shape[1], n_classes - 1)
    for feature in range(n_numbers, places.shape[1]):
        _, levels, counts = np.unique(places[:, feature], return_inverse=True, return_counts=True)
        sums = np.square([np.bincount(levels, each) for each in residuals.T]).sum(axis=0)
        squares.append(np.sum(sums / counts))
        freedoms[feature] *= max(1, len(counts) - 1)
    return _log_odds(np.array(squares) / variance, freedoms)


def _pair_gains(terms: Array, residuals: Array) -> Array:
    """For each term, the nats that its best product with any term promises beyond chance.

    This is Rao's score test, with the variance that the products themselves show.
    """
    residuals = residuals[:, int(residuals.shape[1] == 2) :].astype(SINGLE)
    n_terms = terms.shape[1]
    n_tasks = residuals.shape[1]
    squares = np.square(terms)
    variances = squares.T @ (np.square(residuals).mean(axis=1, keepdims=True) * squares)
    slopes = sum(np.square(terms.T @ (each[:, np.newaxis] * terms)) for each in residuals.T)
    gains = (slopes / (variances + 1e-12) - n_tasks) / 2
    by_chance = math.log(1 + n_terms**2)
    return gains.max(axis=1) - by_chance - math.sqrt(by_chance * (n_tasks - 1))
