"""ONNX Runtime's Python session, run by Ferrule.

import ferrule.onnxruntime as ort  # was: import onnxruntime as ort
"""

import copy
import os
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ferrule._errors import Error
from ferrule._network import Network, Runner, Source, TensorInfo, open_model
from ferrule._options import OptionValue, encode_options
from ferrule._origin import DeclaredTensor, Model, Origin
from ferrule._ort_errors import InvalidArgument, failure
from ferrule._ort_settings import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from ferrule._ort_values import IOBinding, OrtValue, type_name, type_name_of_code

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "get_version_string",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_seed",
]

# The release whose interface this follows, for applications that compare versions.
__version__ = "1.24.0"

Providers: TypeAlias = Sequence[str | tuple[str, Mapping[str, Any]]]

_PROVIDER = "CPUExecutionProvider"
_seeding: dict[str, OptionValue] = {}


@dataclass(frozen=True)
class NodeArg:
    """An open dimension is its name in the file, or None."""

    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


def _node_args(
    ports: list[TensorInfo], declarations: list[DeclaredTensor], overrides: Mapping[str, int]
) -> list[NodeArg]:
    """The sizes are those that Ferrule has worked out, and the file names the others."""
    declared = {each.name: each.dim_names for each in declarations}
    arguments = []
    for port in ports:
        dims = declared.get(port.name, [])
        sizes = port.shape if port.shape is not None else [None] * len(dims)
        names = (
            [overrides.get(name, name or None) for name in dims] if len(dims) == len(sizes) else []
        )
        shape = [names[i] if size is None and names else size for i, size in enumerate(sizes)]
        kind = type_name("undefined" if port.dtype is None else port.dtype.name)
        arguments.append(NodeArg(port.name, kind, shape))
    return arguments


def _default_arg(tensor: DeclaredTensor) -> NodeArg:
    sizes = zip(tensor.dims, tensor.dim_names, strict=True)
    shape = [(name or None) if size < 0 else size for size, name in sizes]
    return NodeArg(tensor.name, type_name_of_code(tensor.type_code), shape)


def _stamp_of(source: Source) -> tuple[int, int] | None:
    if not isinstance(source, str) or not os.path.exists(source):
        return None
    status = os.stat(source)
    return status.st_size, status.st_mtime_ns


def _metadata_of(model: Model) -> ModelMetadata:
    about, (graph,) = model.metadata(), model.graphs()
    return ModelMetadata(
        producer_name=about.producer,
        graph_name=graph.name,
        domain=about.domain,
        description=about.description,
        graph_description=graph.description,
        version=2**63 - 1 if about.version is None else about.version,
        custom_metadata_map=dict(zip(about.keys, about.values, strict=True)),
    )


def _load(source: Source, settings: SessionOptions, given: Mapping[str, OptionValue]) -> Network:
    options = {"keep_model": False, **_seeding, **given, **settings._options()}
    model = open_model(source, encode_options(options))
    if model.format != "onnx":
        raise Error("this is not an ONNX model; ferrule.load opens it", "model")
    (graph,) = model.graphs()
    shapes = settings._shapes([model.tensor(0, i) for i in graph.inputs])
    return Network(Origin(model, encode_options(shapes | options)))


def _as_scalar(value: ArrayLike) -> ArrayLike:
    """ONNX Runtime does not check the shape that is given for a scalar, and programs rely on it."""
    array = np.asarray(value)
    if array.size != 1 or not array.ndim:
        return value
    return array.item() if isinstance(value, list | tuple) else array.reshape(())


class InferenceSession:
    """Takes ONNX Runtime's arguments, and also `backends` and `options` as `ferrule.load` does."""

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        *,
        backends: Sequence[str] | None = None,
        options: Mapping[str, OptionValue] | None = None,
        **ignored: object,
    ) -> None:
        self._settings = sess_options or SessionOptions()
        self.set_providers(providers)
        if self._settings.enable_profiling or self._settings.optimized_model_filepath:
            warnings.warn("Ferrule writes no profile or optimised model here", stacklevel=2)
        given = {**(options or {}), **({} if backends is None else {"backends": backends})}
        try:
            self._network = _load(path_or_bytes, self._settings, given)
        except Error as error:
            raise failure(str(error), error.code) from None
        is_path = isinstance(path_or_bytes, str | os.PathLike)
        self._model_path = os.fspath(path_or_bytes) if is_path else None  # Optimum reads it
        model = self._network._origin.model
        (graph,) = model.graphs()
        self._inputs, self._outputs = (
            _node_args(ports, [model.tensor(0, i) for i in indices], self._settings._sizes)
            for ports, indices in [
                (self._network.inputs, graph.inputs),
                (self._network.outputs, graph.outputs),
            ]
        )
        self._metadata = _metadata_of(model)
        self._only_runner = self._network._stateful_runner
        if self._network._network.has_seeded_noise or b"seed" in self._network._origin.options:
            self._only_runner = self._only_runner or self._network.runner()
        self._idle_runners: list[Runner] = []
        self._turns: dict[int, threading.Lock] = {}  # by process, as a fork may find one taken
        self._output_names = [port.name for port in self._network.outputs]
        self._input_names = {port.name for port in self._network.inputs}
        self._scalars = {port.name for port in self._network.inputs if port.shape == ()}
        self._defaults = {
            tensor.name: _default_arg(tensor)
            for tensor in (model.tensor(0, i) for i in graph.defaults)
        }
        # What it takes to prepare the model again, once some of those are fed.
        self._source = os.path.abspath(self._model_path) if self._model_path else model.contents()
        self._stamp, self._given = _stamp_of(self._source), given
        self._first_settings = copy.deepcopy(self._settings)
        self._variants: dict[str, InferenceSession] = {}

    def _feeding(self, names: set[str]) -> "InferenceSession":
        """The session in which those initialisers are inputs."""
        key = ",".join(sorted(names))
        if key not in self._variants:
            if _stamp_of(self._source) != self._stamp:
                raise failure(f"cannot feed {key}: the model's file has changed or gone", "io")
            options = {**self._given, "feed": f"{key},{self._given.get('feed', '')}"}
            self._variants[key] = InferenceSession(
                self._source, self._first_settings, options=options
            )
        return self._variants[key]

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, ArrayLike],
        run_options: RunOptions | None = None,
    ) -> list[NDArray[Any]]:
        return self._run(output_names, input_feed, run_options, None)

    def _run(
        self,
        names: Sequence[str] | None,
        feeds: Mapping[str, ArrayLike],
        run_options: RunOptions | None,
        out: Mapping[str, NDArray[Any]] | None,
    ) -> list[NDArray[Any]]:
        for name in names or ():
            if name not in self._output_names:
                raise failure(f"the model has no output {name!r}; it has {self._output_names}")
        if self._scalars or feeds.keys() != self._input_names:
            feeds = {
                name: _as_scalar(value) if name in self._scalars else value
                for name, value in feeds.items()
                if value is not None
            }
            if fed := feeds.keys() & self._defaults.keys():
                return self._feeding(fed)._run(names, feeds, run_options, out)
        try:
            results = self._run_in_turn(run_options._flag if run_options else None, feeds, out)
        except Error as error:
            raise failure(str(error), error.code) from None
        return [results[name] for name in names or self._output_names]

    def _run_in_turn(
        self,
        flag: bytearray | None,
        feeds: Mapping[str, ArrayLike],
        out: Mapping[str, NDArray[Any]] | None,
    ) -> dict[str, NDArray[Any]]:
        """State and seeded noise go on from run to run, so threads then share one runner."""
        if runner := self._only_runner:
            with self._turns.setdefault(os.getpid(), threading.Lock()):
                return runner._run_until(flag, feeds, out)
        try:
            runner = self._idle_runners.pop()
        except IndexError:
            runner = self._network.runner()
        try:
            return runner._run_until(flag, feeds, out)
        finally:
            self._idle_runners.append(runner)

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, ArrayLike],
        callback: Callable[[list[NDArray[Any]], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Runs on a new thread. The callback's last argument is an error's message, or empty."""
        feeds = dict(input_feed)

        def work() -> None:
            try:
                results, message = self.run(output_names, feeds, run_options), ""
            except Error as error:
                results, message = [], str(error)
            callback(results, user_data, message)

        threading.Thread(target=work).start()

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return list(map(OrtValue, self.run(output_names, input_dict_ort_values, run_options)))

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        out = {name: array for name, array in iobinding._outputs.items() if array is not None}
        names, feeds = list(iobinding._outputs), iobinding._inputs
        if not names:
            raise failure("no output is bound")
        try:
            results = self._run(names, feeds, run_options, out)
        except InvalidArgument:
            # One value may be a state's input and its output. That is too slow to look for first.
            copies = {
                name: np.array(array)
                for name, array in feeds.items()
                if any(np.may_share_memory(array, target) for target in out.values())
            }
            if not copies:
                raise
            results = self._run(names, feeds | copies, run_options, out)
        iobinding._results = dict(zip(names, results, strict=True))

    def end_profiling(self) -> str:
        """No profile is written, so there is no path to give."""
        return ""

    def get_inputs(self) -> list[NodeArg]:
        return list(self._inputs)

    def get_outputs(self) -> list[NodeArg]:
        return list(self._outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return list(self._defaults.values())

    def get_modelmeta(self) -> ModelMetadata:
        return self._metadata

    def get_session_options(self) -> SessionOptions:
        return self._settings

    def get_providers(self) -> list[str]:
        return [_PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {_PROVIDER: {}}

    def set_providers(
        self,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        """Warns of any but the processor's, as ONNX Runtime does of those that it lacks."""
        for provider in providers or ():
            name = provider if isinstance(provider, str) else provider[0]
            if name != _PROVIDER:
                warnings.warn(f"Ferrule has no {name}; name its own `backends`", stacklevel=2)

    def disable_fallback(self) -> None:
        """There is only one provider to fall back on."""

    enable_fallback = disable_fallback


def get_available_providers() -> list[str]:
    return [_PROVIDER]


get_all_providers = get_available_providers


def get_device() -> str:
    return "CPU"


def get_version_string() -> str:
    return __version__


def set_seed(seed: int) -> None:
    """Sessions that are made after this have the option `seed`."""
    _seeding["seed"] = seed


def preload_dlls(*which: object, **where: object) -> None:
    """Ferrule needs none of CUDA's libraries."""


def set_default_logger_severity(severity: int) -> None:
    """Ferrule's messages go to the `logging` logger named `ferrule`."""


def set_default_logger_verbosity(verbosity: int) -> None:
    """Likewise."""


def disable_telemetry_events() -> None:
    """Ferrule has none."""


enable_telemetry_events = disable_telemetry_events
