"""ONNX Runtime's Python session, run by Ferrule.

import ferrule.onnxruntime as ort  # was: import onnxruntime as ort
"""

import enum
import os
import threading
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ferrule._errors import CompatibleValueError as _ValueError
from ferrule._errors import Error
from ferrule._network import Runner, TensorInfo, load
from ferrule._options import OptionValue
from ferrule._origin import DeclaredTensor, Model

__all__ = [
    "ExecutionMode",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "disable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
]

# The release whose interface this follows, for applications that compare versions.
__version__ = "1.24.0"

Providers: TypeAlias = Sequence[str | tuple[str, Mapping[str, Any]]]

_PROVIDER = "CPUExecutionProvider"
_TYPE_NAMES = {"float32": "float", "float64": "double"}


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


@dataclass
class SessionOptions:
    """Only `intra_op_num_threads` has an effect. The rest tune ONNX Runtime's own machinery."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    use_deterministic_compute: bool = False
    optimized_model_filepath: str = ""
    logid: str = ""
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    _entries: dict[str, str] = field(default_factory=dict)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return self._entries[key]


@dataclass
class RunOptions:
    """Setting `terminate` ends every run that has these options, until it is cleared."""

    _flag: bytearray = field(
        default_factory=lambda: bytearray(1), init=False, repr=False, compare=False
    )
    terminate: bool = False
    logid: str = ""
    log_severity_level: int = -1
    log_verbosity_level: int = 0

    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__(name, value)
        if name == "terminate":
            self._flag[0] = bool(value)

    def add_run_config_entry(self, key: str, value: str) -> None:
        pass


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


class OrtValue:
    """An array on the processor, shared and not copied."""

    def __init__(self, array: NDArray[Any]) -> None:
        self._array = array

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: NDArray[Any], device_type: str = "cpu", device_id: int = 0
    ) -> "OrtValue":
        _check_device(device_type)
        return cls(numpy_obj)

    def numpy(self) -> NDArray[Any]:
        return self._array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self._array, dtype) if copy else np.asarray(self._array, dtype)

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def data_type(self) -> str:
        return _type_name(self._array.dtype)

    def device_name(self) -> str:
        return "cpu"


class IOBinding:
    """Inputs and outputs for `run_with_iobinding`."""

    def __init__(self, session: "InferenceSession | None" = None) -> None:
        self._inputs: dict[str, NDArray[Any]] = {}
        self._outputs: dict[str, NDArray[Any] | None] = {}
        self._results: list[NDArray[Any]] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: NDArray[Any]) -> None:
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = ortvalue.numpy()

    def bind_output(self, name: str, device_type: str = "cpu", device_id: int = 0) -> None:
        _check_device(device_type)
        self._outputs[name] = None

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._outputs[name] = ortvalue.numpy()

    def get_outputs(self) -> list[OrtValue]:
        return list(map(OrtValue, self._results))

    def copy_outputs_to_cpu(self) -> list[NDArray[Any]]:
        return [array.copy() for array in self._results]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()


def _check_device(device_type: str) -> None:
    if device_type != "cpu":
        raise _ValueError(f"arrays lie on the device 'cpu', not '{device_type}'")


def _type_name(dtype: np.dtype[Any] | None) -> str:
    name = "undefined" if dtype is None else dtype.name
    return f"tensor({_TYPE_NAMES.get(name, name)})"


def _node_args(ports: list[TensorInfo], declarations: list[DeclaredTensor]) -> list[NodeArg]:
    """The sizes are those that Ferrule has worked out, and the file names the others."""
    declared = {each.name: each.dim_names for each in declarations}
    arguments = []
    for port in ports:
        dims = declared.get(port.name, [])
        sizes = port.shape if port.shape is not None else [None] * len(dims)
        names = [name or None for name in dims] if len(dims) == len(sizes) else []
        shape = [names[i] if size is None and names else size for i, size in enumerate(sizes)]
        arguments.append(NodeArg(port.name, _type_name(port.dtype), shape))
    return arguments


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
        threads = self._settings.intra_op_num_threads
        self._network = load(path_or_bytes, backends, threads if threads > 0 else None, options)
        if self._network.format != "onnx":
            raise Error("this is not an ONNX model; ferrule.load opens it", "model")
        model = self._network._origin.model
        (graph,) = model.graphs()
        self._inputs = _node_args(self._network.inputs, [model.tensor(0, i) for i in graph.inputs])
        self._outputs = _node_args(
            self._network.outputs, [model.tensor(0, i) for i in graph.outputs]
        )
        self._metadata = _metadata_of(model)
        self._only_runner = self._network._stateful_runner
        if self._network._network.has_seeded_noise or "seed" in (options or {}):
            self._only_runner = self._only_runner or self._network.runner()
        self._idle_runners: list[Runner] = []
        self._turns: dict[int, threading.Lock] = {}  # by process, as a fork may find one taken
        self._output_names = [port.name for port in self._network.outputs]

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
                raise _ValueError(f"the model has no output {name!r}; it has {self._output_names}")
        try:
            results = self._run_in_turn(run_options._flag if run_options else None, feeds, out)
        except Error as error:
            raise (_ValueError(str(error), "input") if error.code == "input" else error) from None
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

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return list(map(OrtValue, self.run(output_names, input_dict_ort_values, run_options)))

    def io_binding(self) -> IOBinding:
        return IOBinding()

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        out = {name: array for name, array in iobinding._outputs.items() if array is not None}
        iobinding._results = self._run(
            list(iobinding._outputs), iobinding._inputs, run_options, out
        )

    def get_inputs(self) -> list[NodeArg]:
        return list(self._inputs)

    def get_outputs(self) -> list[NodeArg]:
        return list(self._outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return []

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


def set_default_logger_severity(severity: int) -> None:
    """Ferrule's messages go to the `logging` logger named `ferrule`."""


def set_default_logger_verbosity(verbosity: int) -> None:
    """Likewise."""


def disable_telemetry_events() -> None:
    """Ferrule has none."""
