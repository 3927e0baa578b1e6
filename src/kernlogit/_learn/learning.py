"""`learn`: read, hold out, learn the kernel, fit a trial, settle, and fit."""

from __future__ import annotations

import numpy as np

from .._base import parallel
from .._base.progress import progress_bar
from .._fit.options import Options
from .._fit.predictor import Fit
from .arguments import Arguments, read
from .ascent import count_steps
from .holding_out import hold_out
from .observations import observe
from .stages import Stages

# The stages after the kernel's steps, for the progress bar.
_LATER_STAGES = 4


def learn(given: Arguments, options: Options) -> Fit:
    with parallel.limit(options.n_threads):
        rng = np.random.default_rng(options.seed)
        table = read(given, options)
        observed = observe(table.data, table.groups is None, rng)
        split = hold_out(table, observed, options.seed)
        total = count_steps(split) + _LATER_STAGES
        with progress_bar(given.progress, "learn", " steps", total) as show:
            stages = Stages(table, observed, options, rng, show)
            first = stages.first_trial(split)
            trial = stages.full_trial(first)
            choice = stages.settle(first, trial)
            return stages.final_fit(choice)
