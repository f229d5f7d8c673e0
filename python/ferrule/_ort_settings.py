"""ONNX Runtime's settings. One that would change results is honoured, or else refused."""

import enum
import operator
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NoReturn

from ferrule._options import OptionValue
from ferrule._origin import DeclaredTensor
from ferrule._ort_errors import failure

# Entries that, when they are on, stand for an option of Ferrule's.
_HONOURED: dict[str, dict[str, OptionValue]] = {
    "mlas.enable_gemm_fastmath_arm64_bfloat16": {"fast_math": True},
    "mlas.qnbit.force_fp32": {"quantise_inputs": "never"},
    "optimization.enable_gelu_approximation": {"fast_math": True},
    "session.x64quantprecision": {},  # Ferrule's integer sums never saturate
}
# Entries that only tune ONNX Runtime's threads, memory, rewrites or other providers.
_WITHOUT_EFFECT = re.compile(
    r"""ep\.(?!context_enable) | memory\. | mlas\.disable_ | disable_synchronize_ | gpu_graph_id
    | optimization\.(disable_specified|minimal_build|constant_folding)
    | session\.(int(ra|er)_op | use_ | prepack | force_spinning | dynamic_block | record_
        | optimized_model_ | external_data_loader | graph_optimizations_ | qdqisint8allowed
        | disable_(prepacking|aot_|model_compile|qdq_constant) | strict_ | allow_released)""",
    re.VERBOSE,
)


def _check_entry(key: str, value: str) -> None:
    is_default = value in ("", "0") or (key, value) == ("session.load_model_format", "ONNX")
    if not (is_default or key in _HONOURED or _WITHOUT_EFFECT.match(key)):
        message = f"Ferrule cannot honour the entry {key}={value}, which could change results"
        raise failure(message, "unsupported")


def _refused(what: str, advice: str) -> Callable[..., NoReturn]:
    def method(*arguments: object, **keywords: object) -> NoReturn:
        raise failure(f"Ferrule takes no {what}; {advice}", "unsupported")

    return method


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@dataclass(slots=True)
class SessionOptions:
    """Of the attributes, only `intra_op_num_threads` has an effect."""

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
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    profile_file_prefix: str = "onnxruntime_profile_"
    use_per_session_threads: bool = True
    _entries: dict[str, str] = field(default_factory=dict)
    _sizes: dict[str, int] = field(default_factory=dict)

    def add_session_config_entry(self, key: str, value: str) -> None:
        _check_entry(key, value)
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return self._entries[key]

    def add_free_dimension_override_by_name(self, dim_name: str, dim_value: int) -> None:
        if operator.index(dim_value) < 0:
            raise failure(f"the dimension {dim_name!r} cannot have the size {dim_value}")
        self._sizes[dim_name] = dim_value

    add_free_dimension_override_by_denotation = _refused(
        "denotations", "use add_free_dimension_override_by_name"
    )
    add_initializer = add_external_initializers = _refused(
        "initialisers from the caller", "store them in the model, or in its external files"
    )
    add_external_initializers_from_files_in_memory = add_initializer
    register_custom_ops_library = _refused(
        "custom operators of ONNX Runtime's", "use a model that has only standard ones"
    )

    def _options(self) -> dict[str, OptionValue]:
        options: dict[str, OptionValue] = {}
        if self.intra_op_num_threads > 0:
            options["threads"] = self.intra_op_num_threads
        for key, value in self._entries.items():
            options |= _HONOURED.get(key, {}) if value == "1" else {}
        return options

    def _shapes(self, inputs: Sequence[DeclaredTensor]) -> dict[str, OptionValue]:
        """The options for those inputs that have an overridden dimension."""
        return {
            f"shape.{tensor.name}": [
                self._sizes.get(name, None if size < 0 else size)
                for name, size in zip(tensor.dim_names, tensor.dims, strict=True)
            ]
            for tensor in inputs
            if self._sizes.keys() & tensor.dim_names
        }


@dataclass(slots=True)
class RunOptions:
    """Setting `terminate` ends every run that has these options, until it is cleared."""

    _flag: bytearray = field(
        default_factory=lambda: bytearray(1), init=False, repr=False, compare=False
    )
    terminate: bool = False
    logid: str = ""
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    only_execute_path_to_fetches: bool = False
    _entries: dict[str, str] = field(default_factory=dict)

    def __setattr__(self, name: str, value: object) -> None:
        object.__setattr__(self, name, value)
        if name == "terminate":
            self._flag[0] = bool(value)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return self._entries[key]

    add_active_adapter = _refused("LoRA adapters", "feed their weights as inputs")
