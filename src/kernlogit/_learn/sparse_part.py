"""The sparse linear part of a learned kernel: which blocks it has, and the variance of each."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from itertools import combinations

import numpy as np

from .._base.line_minimum import minimise
from .._base.losses import Loss
from .._base.types import Array
from .._data.column_types import Category, Text
from .._data.dataset import Dataset
from .._data.splits import Split
from .._data.table import TableRows
from .._fit.options import Options
from .._fit.workspace import LandmarkWorkspace
from .._gram.linear import MOST_BLOCKS, SparseBlock
from .._gram.ngrams import Vocabulary
from .._kernels.base import Kernel
from .._optimize.landmark import LandmarkIterate
from .._optimize.solve import Solver
from .learned import Learned

# A column has many levels if the rare ones, which batches and landmarks hardly meet, fill a good
# share of it. A rare level has under this share of the rows, or under so many.
_RARE, _FEW_ROWS, _RARE_SHARE, _FEWEST_LEVELS = 1 / 200, 10, 0.3, 100
# Then each column with more levels than this gets a block, and so do up to so many pairs.
_SEVERAL_LEVELS, _MOST_PAIRS = 20, 48
# A pair whose combinations are nearly all different tells nothing.
_MOST_DISTINCT_SHARE = 0.9
# The variances, in squared log-odds, that the search starts from.
_FIRST_VARIANCE = {"levels": 0.1, "words": 3.0, "letters": 3.0}
# A vocabulary is made from at most this many texts.
_SAMPLED_TEXTS = 50_000
# The bytes that each character of text takes as words, and as letter n-grams; and the share of
# max_memory that text may take.
_BYTES_PER_LETTER, _TEXT_SHARE = {"words": 6, "letters": 36}, 0.6

# Variances are found with so many landmarks, in so many rounds of MacKay's update.
_LANDMARKS, _ROUNDS = 200, 5
# The update converges slowly, so each is raised to this power; but none exceeds this factor.
_ACCELERATION, _LARGEST_UPDATE = 1.4, 12.0
# Keeps a block that the data says nothing of at the variance that it has, in degrees of freedom.
_PRIOR_WEIGHT = 0.5
# A block with fewer degrees of freedom than this is dropped.
_LEAST_FREEDOM = 0.5
_SOLVER = Solver(tol=2e-3, max_iter=4, falls_back=False, certifies=False)
_PROBE_FORCING = 0.003
# The held-out rows look for a common factor within these powers of ten, in such steps.
_FACTOR_RANGE, _FACTOR_STEP = (-0.8, 1.6), 0.4


def level_counts(rows: TableRows) -> dict[int, Array]:
    """For each column of many levels, the rows of each."""
    values, found = rows.dense(), {}
    for place, kind in enumerate(rows.table.columns):
        if isinstance(kind, Category) and len(kind.levels) > _FEWEST_LEVELS:
            codes = values[:, place].astype(np.intp)
            counts = np.bincount(codes[codes >= 0], minlength=len(kind.levels))
            rare = counts < max(_RARE * len(rows), _FEW_ROWS)
            if counts[rare].sum() >= _RARE_SHARE * len(rows):
                found[place] = counts.clip(1)
    return found


def propose_blocks(rows: TableRows, has_many_levels: bool, memory: float) -> list[SparseBlock]:
    """With no amplitudes yet."""
    columns, values = rows.table.columns, rows.dense()
    sizes = {p: len(kind.levels) for p, kind in enumerate(columns) if isinstance(kind, Category)}
    own = [place for place, size in sizes.items() if size > _SEVERAL_LEVELS]
    own *= has_many_levels
    pairs = [pair for pair in combinations(sizes, 2) if {*pair} & {*own}]
    pairs.sort(key=lambda pair: sizes[pair[0]] * sizes[pair[1]])
    chosen: list[tuple[int, ...]] = [(place,) for place in own]
    for first, second in pairs[:_MOST_PAIRS]:
        n_distinct = len(np.unique(values[:, first] + 1j * values[:, second]))
        # A pair in which one column implies the other repeats that column's block.
        if max(sizes[first], sizes[second]) + 1 < n_distinct < _MOST_DISTINCT_SHARE * len(values):
            chosen.append((first, second))
    blocks = [SparseBlock("levels", each, 0.0) for each in chosen]
    texts = {place: rows.pooled(place) for place, kind in enumerate(columns) if type(kind) is Text}
    for kind in _affordable(texts, rows, memory):
        for place, cells in texts.items():
            vocabulary = Vocabulary.of(
                cells[:: len(cells) // _SAMPLED_TEXTS + 1], kind == "letters"
            )
            if len(vocabulary.terms):
                blocks.append(SparseBlock(kind, (place,), 0.0, vocabulary.packed()))
    if len(blocks) > MOST_BLOCKS:
        raise ValueError(
            f"X has too many columns of text or of many levels: at most {MOST_BLOCKS // 2}"
        )
    return blocks


def _affordable(texts: dict[int, Array], rows: TableRows, memory: float) -> list[str]:
    """Letter n-grams are left out where there is no room for them."""
    n_letters = sum(sum(map(len, cells)) for cells in texts.values())
    needed = n_letters * np.cumsum(list(_BYTES_PER_LETTER.values())) / _TEXT_SHARE
    if needed[0] > max(memory, 2**26):
        names = [list(rows.table.kinds)[place] for place in texts]
        raise MemoryError(
            f"the {n_letters:,} characters of text in {names} need a max_memory of "
            f"{needed[0] / 1e9:.1f} GB; raise it, or pass fewer rows"
        )
    return list(_BYTES_PER_LETTER)[: 1 + int(needed[1] <= max(memory, 2**26))]


def weighted_blocks(
    learned: Learned,
    blocks: list[SparseBlock],
    data: Dataset,
    split: Split,
    C: float,
    options: Options,
    show: Callable[[str], None],
) -> tuple[SparseBlock, ...]:
    """Those of the blocks that help, each with its amplitude; and then the kernel's ramps."""
    blocks = [each._replace(amplitude=_FIRST_VARIANCE[each.kind] / C) for each in blocks]
    kernel = learned.changed(blocks=tuple(blocks)).kernel
    pairs = zip(blocks, _amplitudes(data, kernel, C, split, options, show).tolist(), strict=True)
    found = (each._replace(amplitude=amplitude) for each, amplitude in pairs if amplitude)
    return (*found, *learned.table.blocks)


def _amplitudes(
    data: Dataset,
    kernel: Kernel,
    C: float,
    split: Split,
    options: Options,
    show: Callable[[str], None],
) -> Array:
    """The amplitude of each of the kernel's blocks; zero for one that does not help.

    The evidence sets their ratios, by the update of MacKay (1992), "Bayesian interpolation". It
    sets them all too low for the MAP fit, so the held-out rows of `split` set a common factor.
    """
    blocks, rng = kernel._formula().linear, np.random.default_rng(options.seed)
    assert blocks is not None
    workspace = LandmarkWorkspace(data, kernel, data.draw(_LANDMARKS, options.seed), options)
    targets, (seen, held) = data.labels.targets(data.present), split
    # A little weight keeps each class in the fit.
    loss = Loss(targets, data.weights * np.bincount(seen, minlength=len(data)).clip(1e-9))
    amplitudes = np.array([block.amplitude for block in blocks.blocks])
    x: Array | None = None

    def solved(wanted: Array) -> LandmarkIterate:
        nonlocal x
        assert workspace.design is not None
        before, workspace.design = workspace.design, workspace.design.with_amplitudes(wanted)
        problem = workspace.problem(C, loss)
        if x is not None:  # the same scores
            x = x.copy()
            x[problem.n_landmarks : problem.size] *= (before.scales / workspace.design.scales)[
                :, np.newaxis
            ]
        iterate = _SOLVER.solve(
            problem, workspace.strategy, x, None if x is None else C
        ).certificate.iterate
        x = iterate.x
        return iterate

    for _ in range(_ROUNDS):
        squares, freedom = _block_statistics(solved(amplitudes), workspace, len(amplitudes), rng)
        ratios = (squares / C + _PRIOR_WEIGHT) / (freedom + _PRIOR_WEIGHT)
        amplitudes = amplitudes * np.clip(
            ratios**_ACCELERATION, 1 / _LARGEST_UPDATE, _LARGEST_UPDATE
        )
        show("the variances of levels and words")

    def held_out_loss(power: float) -> float:
        show("the variances of levels and words")
        scores = solved(amplitudes * 10**power).scores[held]
        return Loss(targets[held], data.weights[held]).at(scores).total

    power = minimise(held_out_loss, 0.0, _FACTOR_STEP, *_FACTOR_RANGE)[0] if len(held) else 0.0
    return amplitudes * 10**power * (squares / C >= _LEAST_FREEDOM)


def _block_statistics(
    iterate: LandmarkIterate, workspace: LandmarkWorkspace, n_blocks: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Each block's summed squared coefficients, and its degrees of freedom.

    Those are the trace of its part of H^-1 (H - I / C), from one random probe (Hutchinson 1990).
    """
    problem, design = iterate.problem, workspace.design
    assert design is not None
    linear, probe = slice(problem.n_landmarks, problem.size), np.zeros(problem.shape)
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
