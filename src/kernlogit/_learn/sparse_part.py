"""The sparse linear part of a learned kernel: which blocks it has, and the variance of each."""

from __future__ import annotations

from dataclasses import replace
from itertools import combinations

import numpy as np

from .._base.types import Array
from .._data.rows import SAMPLED_ROWS, has_fractions, spread
from .._features.sparse_blocks import MOST_BLOCKS, OF_TEXT, SparseBlock
from .._features.tfidf import Vocabulary
from .._fit.options import Options
from .._fit.workspace import LandmarkWorkspace
from .._optimize.landmark import LandmarkIterate
from .._optimize.solve import Solver
from .._tables.column_types import Category, Date, Number, Text
from .._tables.table import TableRows
from .related_rows import FEW_LEVELS, shared_effect
from .screening import word_relevance
from .sizes import FIRST_LANDMARKS
from .trial import WORTHWHILE_FRACTION, TrialFit
from .working_kernel import Learned

# A level is rare if it has under this fraction of the rows, or under the number below.
_RARE_FRACTION = 1 / 200
_RARE_ROWS = 10
# The kernel does not compare a column of more levels than this, if rare ones fill much of it.
_MOST_COMPARED_LEVELS = 100
# The fraction of the rows that counts as much of it.
_MOST_RARE_FILL = 0.3
# The pairs of columns that may get a block, fewest combinations first.
_MOST_PAIRS = 48
# A pair whose combinations are different in more than this fraction of the rows tells nothing.
_MOST_DISTINCT_FRACTION = 0.9
# The variances, in squared log-odds, that MacKay's update starts from.
_FIRST_VARIANCE = {"levels": 0.2, "words": 3.0, "letters": 3.0}
# A vocabulary is made from at most this number of texts.
_SAMPLED_TEXTS = 50_000
# A word that gives the label away gains this multiple of its weight.
_TELLING_WEIGHT = 6.0
# Of MacKay's update.
_ROUNDS = 3
# The update converges slowly, so each is raised to this power.
_ACCELERATION = 1.4
# The most that one round may multiply or divide a variance by.
_LARGEST_UPDATE = 12.0
# Keeps a block that the data says nothing of at the variance that it has, in degrees of freedom.
# A block with fewer than this is dropped.
_PRIOR_FREEDOM = 0.5
# The evidence sets variances too low for a fit at the mode, so they are multiplied by this.
_MODE_FACTOR = {"levels": 1.5, "words": 2.5, "letters": 2.5}
# For the fit in each round, which need only be rough.
_SOLVER = Solver(tol=2e-3, max_iter=4, falls_back=False, certifies=False)
# The probe's solve ends at a direction that adds less than this fraction of its gain.
_PROBE_FORCING = 0.003


def uncompared_columns(rows: TableRows) -> set[int]:
    """Those with so many rare levels that batches and landmarks would hardly meet one twice."""
    values = rows.dense()
    found = set()
    for place, kind in enumerate(rows.table.columns):
        if isinstance(kind, Category) and len(kind.levels) > _MOST_COMPARED_LEVELS:
            codes = values[:, place].astype(np.intp)
            counts = np.bincount(codes[codes >= 0])
            is_rare = counts < max(_RARE_FRACTION * len(rows), _RARE_ROWS)
            if counts[is_rare].sum() >= _MOST_RARE_FILL * len(rows):
                found.add(place)
    return found


def proposed_blocks(trial: TrialFit, term_kinds: list[str]) -> list[SparseBlock]:
    """For the texts, and for the equal cells whose rows share what the trial misses."""
    rows = trial.split.train.rows
    assert isinstance(rows, TableRows)
    blocks = [SparseBlock("levels", columns, 0.0) for columns in _level_columns(trial, rows)]
    texts = tuple(place for place, kind in enumerate(rows.table.columns) if type(kind) is Text)
    for kind in term_kinds if texts else ():
        blocks.append(with_vocabulary(SparseBlock(kind, texts, 0.0), rows, trial.split.evidence))
    if len(blocks) > MOST_BLOCKS:
        raise ValueError(f"X has too many columns of many levels: at most {MOST_BLOCKS // 2}")
    return [block for block in blocks if block.kind == "levels" or block.packed]


def _level_columns(trial: TrialFit, rows: TableRows) -> list[tuple[int, ...]]:
    at = trial.split.train.loss().at(trial.training_scores)
    values = rows.dense()
    kinds = rows.table.columns
    sizes = {}
    ordered = {block.columns[0] for block in trial.learned.main.blocks}  # the monotone columns
    single = []
    for place, kind in enumerate(kinds):
        cells = values[:, place]
        is_whole_cell = place < rows.table.n_columns or isinstance(kind, Category)
        if isinstance(kind, (Category, Number, Date)) and is_whole_cell and place not in ordered:
            if has_fractions(cells):
                continue
            sizes[place] = len(np.unique(cells))
            if sizes[place] > FEW_LEVELS:
                effect = shared_effect(cells, at.residuals)
                if effect.is_shown and effect.nats > WORTHWHILE_FRACTION * at.total:
                    single.append(place)
    uncompared = uncompared_columns(rows).intersection(single)
    categories = [x for x in sizes if x < rows.table.n_columns and isinstance(kinds[x], Category)]
    pairs = [pair for pair in combinations(categories, 2) if uncompared and {*pair} & {*single}]
    pairs.sort(key=lambda pair: sizes[pair[0]] * sizes[pair[1]])
    chosen: list[tuple[int, ...]] = [(place,) for place in single]
    for first, second in pairs[:_MOST_PAIRS]:
        n_distinct = len(np.unique(values[:, first] * 2**26 + values[:, second]))
        # A pair in which one column implies the other repeats that column's block.
        if max(sizes[first], sizes[second]) < n_distinct < _MOST_DISTINCT_FRACTION * len(values):
            chosen.append((first, second))
    return chosen


def with_vocabulary(block: SparseBlock, rows: TableRows, evidence: Array) -> SparseBlock:
    """With the terms of these rows, if it is a block of texts. Telling words weigh more."""
    if block.kind not in OF_TEXT:
        return block
    texts = np.concatenate([rows.pooled(place) for place in block.columns])
    vocabulary = Vocabulary.of(texts[spread(len(texts), _SAMPLED_TEXTS)], block.kind == "letters")
    if block.kind == "words" and len(vocabulary.terms):
        sample = spread(len(texts), SAMPLED_ROWS)
        counts = vocabulary.counts(texts[sample], by_letters=False)
        relevance = word_relevance(counts, evidence[sample % len(rows)])
        vocabulary = vocabulary._replace(idf=vocabulary.idf * (1 + _TELLING_WEIGHT * relevance))
    # Texts of one row say much the same, so a row with more of them should not count for more.
    filled = np.mean(texts.reshape(len(block.columns), -1) != "", axis=1) + 1 / len(rows)
    weights = np.sqrt(filled / filled.max())
    return block._replace(packed=vocabulary.packed(), weights=tuple(weights.tolist()))


def with_variances(trial: TrialFit, blocks: list[SparseBlock], options: Options) -> Learned:
    """The trial's kernel with those of the blocks that help, each with its amplitude.

    The evidence sets them, by the update of MacKay (1992), "Bayesian interpolation".
    """
    C = trial.C
    rng = np.random.default_rng(options.seed)
    blocks = [each._replace(amplitude=_FIRST_VARIANCE[each.kind] / C) for each in blocks]
    learned = trial.learned.with_blocks(blocks)
    landmarks = trial.function.centers.rows.spread(FIRST_LANDMARKS)
    # The bounds of any ramps would only slow this.
    kernel = learned.changed(blocks=tuple(blocks)).kernel
    workspace = LandmarkWorkspace(trial.split.train, kernel, landmarks, options)
    amplitudes = np.array([block.amplitude for block in blocks])
    x: Array | None = None
    for _ in range(_ROUNDS):
        assert workspace.design is not None
        before = workspace.design
        workspace.design = workspace.design.with_amplitudes(amplitudes)
        problem = workspace.problem(C, trial.split.train.loss())
        if x is not None:  # the same scores
            x[problem.n_landmarks : problem.size] *= np.c_[before.scales / workspace.design.scales]
        solution = _SOLVER.solve(problem, workspace.strategy, x, None if x is None else C)
        iterate = solution.certificate.iterate
        x = iterate.x.copy()
        squares, freedom = _block_statistics(iterate, workspace, len(blocks), rng)
        ratios = (squares / C + _PRIOR_FREEDOM) / (freedom + _PRIOR_FREEDOM)
        amplitudes *= np.clip(ratios**_ACCELERATION, 1 / _LARGEST_UPDATE, _LARGEST_UPDATE)
    return trial.learned.with_blocks(
        block._replace(amplitude=_MODE_FACTOR[block.kind] * amplitude)
        for block, amplitude, square in zip(blocks, amplitudes.tolist(), squares, strict=True)
        if square / C >= _PRIOR_FREEDOM
    )


def _block_statistics(
    iterate: LandmarkIterate, workspace: LandmarkWorkspace, n_blocks: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Each block's summed squared coefficients, and its degrees of freedom.

    Those are the trace of its part of H^-1 (H - I / C), from one random probe (Hutchinson 1990).
    """
    problem = iterate.problem
    design = workspace.design
    assert design is not None
    linear = slice(problem.n_landmarks, problem.size)
    probe = np.zeros(problem.shape)
    probe[linear] = rng.choice([-1.0, 1.0], probe[linear].shape)
    right = problem.hessian_times(iterate, probe)[1] - probe / problem.C
    (preconditioner := workspace.strategy.preconditioner(problem)).update(iterate)
    at = replace(iterate, gradient=-right)
    solved = preconditioner.step(problem.hessian_times, at, _PROBE_FORCING)[0]
    sums = (
        np.einsum("ij,ij->i", a[linear], b[linear]) for a, b in ((iterate.x,) * 2, (probe, solved))
    )
    squares, freedom = (np.bincount(design.blocks, each, n_blocks) for each in sums)
    return squares, freedom.clip(0)
