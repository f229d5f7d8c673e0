"""Feeding a decoder its tokens, with the cache passed by the caller or carried by Ferrule."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

import ferrule

Feeds = dict[str, NDArray[Any]]

_PAST = "past_key_values"


class Decoder(Protocol):
    length: int

    def step(self, tokens: Sequence[int]) -> NDArray[Any]:
        """The logits after each token."""

    def mark(self) -> None:
        """Notes the present length."""

    def back(self) -> None:
        """Returns to the marked length, which is 0 at first."""


def token_feeds(names: Collection[str], tokens: Sequence[int], past: int) -> Feeds:
    total = past + len(tokens)
    feeds = {"input_ids": np.array([tokens], np.int64)}
    if "attention_mask" in names:
        feeds["attention_mask"] = np.ones((1, total), np.int64)
    if "position_ids" in names:
        feeds["position_ids"] = np.arange(past, total)[None]
    if "use_cache_branch" in names:
        feeds["use_cache_branch"] = np.array([past > 0])
    return feeds


class Passed:
    """A session of ONNX Runtime or of its stand-in. `depth` is for a model that leaves it open."""

    def __init__(self, session: Any, others: Feeds | None = None, depth: int = 64) -> None:
        self._session, self._others = session, others or {}
        self._names = {port.name for port in session.get_inputs()}
        self._pasts = [port.name.replace("present", _PAST) for port in session.get_outputs()[1:]]
        self.length, self._cache = 0, {}
        for port in session.get_inputs():
            if port.name.startswith(_PAST):
                _, heads, _, last = port.shape
                shape = (1, heads, 0, last if isinstance(last, int) else depth)
                self._cache[port.name] = np.zeros(shape, np.float32)
        self.mark()

    def step(self, tokens: Sequence[int]) -> NDArray[Any]:
        feeds = token_feeds(self._names, tokens, self.length) | self._others | self._cache
        logits, *presents = self._session.run(None, feeds)
        # A merged decoder gives the keys of its cross-attention only in its first step.
        self._cache = {
            name: self._cache[name] if self.length and ".encoder." in name else present
            for name, present in zip(self._pasts, presents, strict=True)
        }
        self.length += len(tokens)
        return logits[0]

    def mark(self) -> None:
        self._marked = self.length, self._cache

    def back(self) -> None:
        self.length, self._cache = self._marked


class Carried:
    """A network that was loaded with `carry=auto`."""

    def __init__(self, net: ferrule.Network, others: Feeds | None = None) -> None:
        self.runner, self._others = net.runner(), others or {}
        self._names = {port.name for port in net.inputs}
        self.length = self._marked = 0

    def step(self, tokens: Sequence[int]) -> NDArray[Any]:
        feeds = token_feeds(self._names, tokens, self.length) | self._others
        self.length += len(tokens)
        return self.runner.run(feeds)["logits"][0]

    def mark(self) -> None:
        self._marked = self.length

    def back(self) -> None:
        self.length = self._marked
        if self.length:
            self.runner.rewind(self.length)
        else:
            self.runner.reset()


def logits_over(decoder: Decoder, prompt: Sequence[int], later: Iterable[int]) -> NDArray[Any]:
    """Of the prompt, and then of tokens that come one at a time. It ends at its mark."""
    logits = np.concatenate([decoder.step(prompt), *(decoder.step([token]) for token in later)])
    decoder.back()
    return logits


def sample(decoder: Decoder, prompt: Sequence[int], count: int) -> list[int]:
    """So many tokens of seeded text, the prompt included. It ends at its mark."""
    rng, tokens = np.random.default_rng(0), list(prompt)
    logits = decoder.step(prompt)[-1]
    while len(tokens) < count:
        tokens.append(int((logits / 0.7 + rng.gumbel(size=logits.size)).argmax()))
        logits = decoder.step(tokens[-1:])[-1]
    decoder.back()
    return tokens
