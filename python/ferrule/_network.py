"""Networks and runners."""

import contextlib
import json
import os
import threading
from collections.abc import Callable, Coroutine, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ferrule import _core
from ferrule._arrays import (
    Inputs,
    Shape,
    Shapes,
    Targets,
    dtype_named,
    order_inputs,
    order_shapes,
    order_targets,
)
from ferrule._errors import Error
from ferrule._frames import Crop, input_index, to_frame
from ferrule._inspect import DOT, HTML, JSON, TEXT, Comparison, Profile
from ferrule._options import OptionValue, encode_options, encode_path
from ferrule._origin import Model, Origin

Source: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview
Outputs: TypeAlias = dict[str, NDArray[Any]]
Crops: TypeAlias = dict[int, tuple[float, ...] | None]  # by the input's index


class TensorInfo(NamedTuple):
    """An input or output. A quantised value stands for `scale * (stored - zero_point)`.

    An open dimension is None, and so is a shape or type that is not known before a run. The scale
    is 0 if the tensor is not quantised, and a tuple if it is quantised along an axis.
    """

    name: str
    dtype: np.dtype[Any] | None
    shape: Shape
    scale: float | tuple[float, ...]
    zero_point: int | tuple[int, ...]


@dataclass(frozen=True)
class Event:
    """One timed step of a run or, if `nested`, something that a backend timed within a step."""

    backend: str
    name: str
    op: str
    origins: tuple[str, ...]
    start_ns: int
    duration_ns: int
    nested: bool


class Runner:
    """One caller's working memory and recurrent state, as `Network.runner` makes it.

    Only `cancel` is for other threads.
    """

    def __init__(self, network: "Network") -> None:
        self._runner = _core.Runner(network._network)
        self._network = network._network
        self._crops: Crops = {}

    def run(self, inputs: Inputs, *, out: Targets | None = None) -> Outputs:
        """Takes arrays in the model's order or by name, and gives arrays by name.

        An output is written into the caller's array in `out`, if there is one, or else is fresh.
        """
        targets = None if out is None else order_targets(out, self._network.outputs)
        return self._runner.run(inputs, None, None, targets)

    def start(self, inputs: Inputs, *, out: Targets | None = None) -> None:
        """Starts a run and returns at once. Leave the arrays as they are until `wait`."""
        targets = None if out is None else order_targets(out, self._network.outputs)
        self._runner.start(inputs, targets)

    def fileno(self) -> int:
        """A descriptor that is readable from the end of a started run until `wait`."""
        return self._runner.fileno()

    def wait(self) -> Outputs:
        """Waits for the started run if need be, and gives or raises what `run` would have."""
        return self._runner.wait()

    async def run_async(self, inputs: Inputs, *, out: Targets | None = None) -> Outputs:
        """The same as `run`, for asyncio. Cancelling the task cancels the run."""
        import asyncio  # not at the top: it takes longer to import than a model takes to load

        loop, descriptor, has_ended = asyncio.get_running_loop(), self.fileno(), asyncio.Event()
        self.start(inputs, out=out)
        try:
            loop.add_reader(descriptor, has_ended.set)
            await has_ended.wait()
        except BaseException as cause:
            self.cancel()
            try:
                if isinstance(cause, asyncio.CancelledError):
                    await has_ended.wait()  # a device may take a while to let go
            finally:
                with contextlib.suppress(Error):
                    self.wait()
            raise
        finally:
            loop.remove_reader(descriptor)
        return self.wait()

    def prepare(self, shapes: Shapes) -> dict[str, Shape]:
        """Plans for inputs of these shapes, and gives the outputs'; None if values decide one."""
        results = self._runner.prepare(order_shapes(shapes, self._network.inputs))
        return {port[0]: shape for port, shape in zip(self._network.outputs, results, strict=True)}

    def set_crop(self, crop: Crop | None, name: str | None = None) -> None:
        """Chooses the part of each frame that later runs see; None is the whole frame.

        It is for the input of that name, or else the first, which the option `frame` must cover.
        """
        index = input_index(name, self._network.inputs)
        numbers = None if crop is None else tuple(Crop(*crop))
        self._runner.set_crop(index, numbers)
        self._crops[index] = numbers

    def to_frame(self, points: ArrayLike, name: str | None = None) -> NDArray[np.float64]:
        """Where (x, y) pairs, in pixels of the model's own input, lie in the frame."""
        return to_frame(self._runner, input_index(name, self._network.inputs), points)

    def time_steps(self, inputs: Inputs) -> list[Event]:
        """Runs once, and gives the time of each step."""
        events: list[Any] = []
        self._runner.run(inputs, None, events, None)
        return [Event(*event) for event in events]

    def explain(self) -> dict[str, Any]:
        """The last run's plan: each layer's backend and kernel, the refusals, edges and memory."""
        report: dict[str, Any] = json.loads(self._runner.explain(JSON))
        return report

    def explain_as(self, form: Literal["text", "html", "dot"]) -> str:
        """The same for people, as a page without times, or for Graphviz."""
        forms = {"text": TEXT, "html": HTML, "dot": DOT}
        if form not in forms:
            raise Error(f"the forms are {', '.join(forms)}, not {form!r}", "argument")
        return self._runner.explain(forms[form])

    def counters(self) -> dict[str, int]:
        """The counters of this runner, its network and the backends, such as `arena_bytes`."""
        return self._runner.counters()

    def reset(self) -> None:
        """Returns the model's state, such as an LSTM's memory, to its initial values."""
        self._runner.reset()

    @property
    def cache_length(self) -> int:
        """How many positions the carried cache holds; 0 if there is none."""
        return self._runner.cache_length()

    def rewind(self, length: int) -> None:
        """Makes the carried cache forget the positions from `length` on."""
        self._runner.rewind(length)

    def cancel(self) -> None:
        """Makes the run in progress, or else the next, raise an Error with code "cancelled"."""
        self._runner.cancel()

    def release(self) -> None:
        """Gives back the working memory until the next run. The state stays."""
        self._runner.release()

    def _take_crops(self, crops: Crops) -> None:
        self._crops = dict.fromkeys(self._crops) | crops
        for index, crop in self._crops.items():
            self._runner.set_crop(index, crop)

    def _run_until(self, flag: bytearray | None, inputs: Inputs, out: Targets | None) -> Outputs:
        """The same as `run`, but it is cancelled while the flag's one byte is set."""
        targets = None if out is None else order_targets(out, self._network.outputs)
        return self._runner.run(inputs, flag, None, targets)


class Network:
    """A model prepared for some backends, as `ferrule.load` makes it.

    Each thread that calls it gets a runner of its own. But a model with state has only one, which
    serves one thread until it is reset.
    """

    def __init__(self, origin: Origin) -> None:
        if not isinstance(origin, Origin):
            raise TypeError("a network is made by ferrule.load")
        network = self._network = origin.open()
        self._origin = origin
        self.format = origin.model.format
        self._local = threading.local()
        self._idle_runners: list[Runner] = []  # for run_async
        self._stateful_runner = Runner(self) if network.remembers else None
        self._state_users: dict[int, threading.Thread] = {}  # by process, for a forked child's sake
        self.inputs = [_tensor_info(*description) for description in network.inputs]
        self.outputs = [_tensor_info(*description) for description in network.outputs]
        self.backends = network.backends()

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the model and the options, and is prepared anew where it is loaded."""
        return _revive, (self._origin.model.contents(), self.format, self._origin.options)

    def run(self, inputs: Inputs, *, out: Targets | None = None) -> Outputs:
        """Takes arrays in the model's order or by name, and gives arrays by name.

        An output is written into the caller's array in `out`, if there is one, or else is fresh.
        """
        runner = self._runner_to_run()
        if out is None:  # a small model would notice one more call
            return runner._runner.run(inputs, None, None, None)
        return runner.run(inputs, out=out)

    def run_async(
        self, inputs: Inputs, *, out: Targets | None = None
    ) -> Coroutine[Any, Any, Outputs]:
        """The same as `run`, for asyncio. Runs that overlap each get a runner of their own.

        Unless the model has state, it sees the crops that are set now, however late it is awaited.
        """
        return self._run_async(inputs, out, dict(self._own_runner()._crops))

    def prepare(self, shapes: Shapes) -> dict[str, Shape]:
        """Plans for inputs of these shapes, and gives the outputs'; None if values decide one."""
        return self._own_runner().prepare(shapes)

    def set_crop(self, crop: Crop | None, name: str | None = None) -> None:
        """Chooses the part of each frame that this thread's runs see; None is the whole frame."""
        self._own_runner().set_crop(crop, name)

    def to_frame(self, points: ArrayLike, name: str | None = None) -> NDArray[np.float64]:
        """Where (x, y) pairs, in pixels of the model's own input, lie in the frame."""
        return self._own_runner().to_frame(points, name)

    def time_steps(self, inputs: Inputs) -> list[Event]:
        """Runs once, and gives the time of each step."""
        return self._runner_to_run().time_steps(inputs)

    def explain(self) -> dict[str, Any]:
        """The plan of this thread's last run."""
        return self._own_runner().explain()

    def explain_as(self, form: Literal["text", "html", "dot"]) -> str:
        """The same for people, as a page without times, or for Graphviz."""
        return self._own_runner().explain_as(form)

    def compare(
        self,
        inputs: Inputs,
        against: Sequence[str] | None = None,
        options: Mapping[str, OptionValue] | None = None,
        *,
        expected: Mapping[str, ArrayLike] | None = None,
        tolerance: float | None = None,
    ) -> Comparison:
        """Finds the first layer that differs from other backends and options, or from values.

        The other side has this network's options, and then `options`. `expected` holds outputs and
        inner tensors by name.
        """
        changes = {**(options or {}), **({"backends": against} if against else {})}
        if bool(changes) == bool(expected):
            raise Error("compare with either other backends or options, or `expected`", "argument")
        other = self._origin.options | encode_options(changes) if changes else None
        return Comparison(self._probe(inputs), other, expected or {}, tolerance)

    def profile(self, inputs: Inputs, runs: int = 21, *, ceilings: bool = True) -> Profile:
        """Each step's typical time over some runs, its work, and its share of the peak rate."""
        return Profile(self._probe(inputs), runs, ceilings)

    def watch(
        self, inputs: Inputs, callback: Callable[[str, NDArray[Any], tuple[str, ...]], object]
    ) -> None:
        """Runs, and gives the callback each tensor's name, its values and its layers' names."""
        self._probe(inputs).watch(callback)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the model in Ferrule's own format, which `load` reads."""
        self._origin.model.core.save(encode_path(path))

    def counters(self) -> dict[str, int]:
        """The counters after this thread's last run."""
        return self._own_runner().counters()

    def reset(self) -> None:
        """Returns the state to its initial values, after which any one thread may run."""
        self._own_runner().reset()
        self._state_users.clear()

    @property
    def cache_length(self) -> int:
        """How many positions the carried cache holds; 0 if there is none."""
        return self._own_runner().cache_length

    def rewind(self, length: int) -> None:
        """Makes the carried cache forget the positions from `length` on."""
        self._runner_to_run().rewind(length)

    def runner(self, *, variables_of: Runner | None = None) -> Runner:
        """A new runner, with its own memory and state, that shares this network's weights.

        It works on the resource variables of `variables_of`, which may run another signature.
        """
        runner = Runner(self)
        if variables_of:
            runner._runner.share_variables(variables_of._runner)
        return runner

    async def _run_async(self, inputs: Inputs, out: Targets | None, crops: Crops) -> Outputs:
        if self._stateful_runner:
            return await self._runner_to_run().run_async(inputs, out=out)
        async with self._turns():
            try:
                runner = self._idle_runners.pop()
            except IndexError:
                runner = Runner(self)
            try:
                runner._take_crops(crops)
                return await runner.run_async(inputs, out=out)
            finally:
                self._idle_runners.append(runner)

    def _turns(self) -> contextlib.AbstractAsyncContextManager[None]:
        """Bounds this event loop's runs in flight, since each takes memory and descriptors."""
        import asyncio

        loop = asyncio.get_running_loop()
        if getattr(self._local, "loop", None) is not loop:
            self._local.loop = loop
            self._local.turns = asyncio.Semaphore(max(16, os.cpu_count() or 1))
        turns: asyncio.Semaphore = self._local.turns
        return turns

    def _probe(self, inputs: Inputs) -> _core.Probe:
        probe = _core.Probe(self._network, order_inputs(inputs, self._network.inputs))
        for index, crop in self._own_runner()._crops.items():
            probe.set_crop(index, crop)
        return probe

    def _runner_to_run(self) -> Runner:
        if not self._stateful_runner:
            return self._own_runner()
        thread = threading.current_thread()
        user = self._state_users.setdefault(_core.generation(), thread)
        if user is not thread:
            raise Error(
                f"this model keeps state from run to run, and thread {user.name!r} has run it: "
                "make a net.runner() for each stream, which any thread may run, or call reset()",
                "argument",
            )
        return self._stateful_runner

    def _own_runner(self) -> Runner:
        if self._stateful_runner:
            return self._stateful_runner
        try:
            runner: Runner = self._local.runner
        except AttributeError:
            runner = self._local.runner = Runner(self)
        return runner


def load(
    model: Source,
    backends: Sequence[str] | None = None,
    threads: int | None = None,
    options: Mapping[str, OptionValue] | None = None,
) -> Network:
    """Opens a model from a path or from its bytes, and prepares it for the backends, in order."""
    settings: dict[str, OptionValue] = {"keep_model": False, **(options or {})}
    if backends is not None:
        settings["backends"] = backends
    if threads is not None:
        settings["threads"] = threads
    encoded = encode_options(settings)
    return Network(Origin(open_model(model, encoded), encoded))


def export_tosa(
    model: Source, path: str | os.PathLike[str], options: Mapping[str, OptionValue] | None = None
) -> None:
    """Lowers a model to one TOSA 1.0 graph, and writes that file whole or not at all."""
    encoded = encode_options(options or {})
    open_model(model, encoded).core.export_tosa(encoded, encode_path(path))


def open_model(source: Source, options: dict[bytes, bytes]) -> Model:
    if isinstance(source, bytes | bytearray | memoryview):
        return Model(bytes(source), False, options)
    return Model(encode_path(source), True, options)


def _revive(contents: bytes, first_format: str, options: dict[bytes, bytes]) -> Network:
    model = open_model(contents, options)
    model.format = first_format
    return Network(Origin(model, options))


def _tensor_info(
    name: str, type_name: str | None, shape: Shape, scales: list[tuple[float, int]]
) -> TensorInfo:
    dtype = dtype_named(type_name) if type_name else None
    if len(scales) > 1:
        return TensorInfo(name, dtype, shape, *zip(*scales, strict=True))
    return TensorInfo(name, dtype, shape, *(scales[0] if scales else (0.0, 0)))
