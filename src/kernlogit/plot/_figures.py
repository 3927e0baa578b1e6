"""What the plots share: finding the model in their argument, and axes, legends and colours."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from .._api.model import Model
from .._base.types import Array


def axes_or_new(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def last_step(source: object) -> object:
    """What a search or a pipeline ends in."""
    source = getattr(source, "best_estimator_", source)
    return last_step(source.steps[-1][1]) if hasattr(source, "steps") else source


def model_in(source: object) -> Model:
    last = last_step(source)
    model = getattr(last, "model_", getattr(last, "model", last))
    if not isinstance(model, Model):
        raise TypeError(
            f"expected a model, a tuning, or a fitted estimator or pipeline; got {source!r}"
        )
    return model


def legend(ax: Axes, handles: Sequence[Artist], labels: list[str], is_above: bool = False) -> None:
    """Users' text stays text: Matplotlib would read $ as maths and hide a leading underscore."""
    blanks = ["-"] * len(labels)
    if is_above:
        drawn = ax.legend(
            handles, blanks, fontsize="small", ncols=3, loc="lower left", bbox_to_anchor=(0, 1)
        )
    else:
        drawn = ax.legend(handles, blanks, fontsize="small", ncols=1 + len(labels) // 10)
    for text, label in zip(drawn.get_texts(), labels, strict=True):
        text.set(text=label, parse_math=False, usetex=False)


def class_colours(count: int) -> Array:
    if count <= 10:
        return colormaps["tab10"](np.arange(count))[:, :3]
    return colormaps["turbo"](np.linspace(0.05, 0.95, count))[:, :3]
