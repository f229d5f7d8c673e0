"""NumPy's account of a tensor, which says how closely each of its elements must be matched.

Every step is taken in float32 as it is written, and on a few replicas that get rounding errors at
random (Monte Carlo arithmetic). How far the replicas spread is what rounding can explain.
"""

from typing import NamedTuple

import numpy as np

PAIRS = 4  # of replicas with opposite errors
NOISE = 2.0**-19  # 32 roundings
MARGIN = 4
HUGE, TINY = 1e30, 1e-30  # beyond which merged layers may overflow, or underflow, differently


class Shadow(NamedTuple):
    name: str
    replicas: np.ndarray  # along the first axis, and the first has no added errors
    rounded: np.ndarray  # its last digits depend on the order of a sum, or on a function's code
    unsure: np.ndarray  # rounding could have changed it altogether, so it is not judged

    @property
    def values(self):
        return self.replicas[0]

    @property
    def shape(self):
        return self.replicas.shape[1:]

    @property
    def slack(self):
        """The most that rounding can explain. It is 0 for an infinity or a NaN."""
        spread = np.abs(self.replicas - self.values)
        return MARGIN * np.where(np.isfinite(spread), spread, 0).max(0)

    def straddles(self, step):
        """Where rounding could decide the result of a discontinuous function."""
        slack = self.slack
        differs = step(self.values - slack) != step(self.values + slack)
        return self.unsure | (self.rounded & differs & np.isfinite(self.values))

    @property
    def may_be_zero(self):
        return self.straddles(np.sign)

    def settled(self):
        """As a discontinuous function must see it: exact, wherever nothing need be rounded."""
        return self._replace(replicas=np.where(self.rounded, self.replicas, self.values))


def given(name, values):
    values, nowhere = np.float64(values), np.zeros(np.shape(values), bool)
    return Shadow(name, np.stack([values] * (1 + 2 * PAIRS)), nowhere, nowhere)


def reach(function, masks):
    """The elements of the function's result that depend on a masked one."""
    return np.isnan(function(*[np.where(mask, np.nan, 1.0) for mask in masks]))


def replicate(function, operands):
    return np.stack([function(*each) for each in zip(*[x.replicas for x in operands], strict=True)])


def moved(name, function, *operands):
    """By a function that only moves or picks values."""
    rounded = reach(function, [x.rounded for x in operands])
    unsure = reach(function, [x.unsure for x in operands])
    return Shadow(name, replicate(function, operands), rounded, unsure)


def with_errors(rng, exact, size=None):
    """`size` is what the errors are relative to, if that is not the result itself."""
    replicas = exact.replicas
    size = np.abs(replicas[0]) if size is None else size
    size = np.where(np.isfinite(size), size, 0)
    errors = rng.uniform(-NOISE, NOISE, (PAIRS, *exact.shape)) * size
    replicas = np.concatenate(
        [np.float32(replicas[:1]), replicas[1 : 1 + PAIRS] + errors, replicas[1 + PAIRS :] - errors]
    )
    kinds = np.where(np.isfinite(replicas), 0, np.nan_to_num(replicas, nan=1))
    is_extreme = (size > HUGE) | ((size < TINY) & (size > 0))
    unsure = exact.unsure | (kinds != kinds[0]).any(0) | is_extreme
    return Shadow(exact.name, replicas, exact.rounded | unsure, unsure)


def assert_matches(actual, expected, shadow):
    """Each element that is not unsure is the same infinity or NaN, or is within its slack."""
    assert (actual.dtype, actual.shape) == (expected.dtype, shadow.shape), shadow.name
    slack, unsure = shadow.slack + TINY, shadow.unsure
    if actual.dtype == np.float16:
        unsure = unsure | shadow._replace(rounded=True).straddles(lambda x: np.abs(x) >= 65520)
        slack = slack + (shadow.slack > 0) * np.maximum(np.abs(shadow.values) * 2.0**-10, 2.0**-24)
    actual, expected = np.float64(actual), np.float64(expected)
    is_near = np.isfinite(expected) & (np.abs(actual - expected) <= slack)
    wrong = ~(unsure | is_near | (actual == expected) | (np.isnan(actual) & np.isnan(expected)))
    if wrong.any():
        at = tuple(int(i) for i in np.argwhere(wrong)[0])
        raise AssertionError(
            f"{shadow.name}{list(at)} is {actual[at]}, not {expected[at]} within {slack[at]:.3g}; "
            f"{wrong.sum()} of {wrong.size} are wrong"
        )
