"""Crops of a camera's frames. docs/camera.md describes the option `frame`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ferrule import _core
from ferrule._arrays import Description, check_names
from ferrule._errors import Error


class Crop(NamedTuple):
    """The rectangle of a frame that the model sees, in pixels, by its centre and its size.

    It is turned clockwise about its centre by `angle` radians.
    """

    x: float
    y: float
    width: float
    height: float
    angle: float = 0.0


def input_index(name: str | None, inputs: Sequence[Description]) -> int:
    if name is None:
        return 0
    names = [each[0] for each in inputs]
    check_names({name: None}, names, "input", "argument")
    return names.index(name)


def to_frame(runner: _core.Runner, index: int, points: ArrayLike) -> NDArray[np.float64]:
    given = np.asarray(points, np.float64)
    if given.shape[-1:] != (2,):
        raise Error(f"points have an x and a y along their last axis, not the shape {given.shape}")
    far = 4096.0  # so that rounding to float32 does not spoil the steps
    origin, *ends = np.array([runner.to_frame(index, *at) for at in [(0, 0), (far, 0), (0, far)]])
    if np.isnan(origin[0]):
        raise Error(f"input {index} does not take frames, or has not been given one")
    return origin + given @ ((np.array(ends) - origin) / far)
