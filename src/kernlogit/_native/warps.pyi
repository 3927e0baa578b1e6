from numpy import ndarray as Array

def warp_heights(
    parameters: Array, log_scales: Array, start_rises: Array, steps: Array, decays: Array
) -> tuple[Array, Array]: ...
def pull_heights(
    by_height: Array,
    rises: Array,
    steps: Array,
    decays: Array,
    by_parameter: Array,
    by_log_scale: Array,
) -> None: ...
def adam_step(
    vector: Array,
    gradient: Array,
    start: Array,
    ends: Array,
    priors: Array,
    means: Array,
    squares: Array,
    momentum: float,
    memory: float,
    rate: float,
    debiasing: float,
) -> None: ...
