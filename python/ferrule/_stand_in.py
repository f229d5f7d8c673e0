"""Puts `ferrule.onnxruntime` or `ferrule.litert` where a program looks for its peer."""

import importlib.metadata
import sys
from collections.abc import Iterator, Mapping, Sequence
from functools import partialmethod
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType
from typing import Any, Literal, TypeAlias

from ferrule._errors import Error
from ferrule._options import OptionValue

# What each module holds, by its name. A package comes before its modules.
Modules: TypeAlias = dict[str, dict[str, Any]]

_LITERT_VERSION = "2.1.0"


class _Distribution(importlib.metadata.Distribution):
    """Some programs take a package for missing unless it has a record of being installed."""

    def __init__(self, name: str, version: str) -> None:
        self._text = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"

    def read_text(self, filename: str) -> str | None:
        return self._text if filename == "METADATA" else None

    def locate_file(self, path: Any) -> Path:
        return Path(__file__).parent / path


class _Finder(importlib.metadata.DistributionFinder):
    def __init__(self) -> None:
        self.versions: dict[str, str] = {}

    def find_spec(self, *arguments: object, **keywords: object) -> None:
        """The modules themselves are in `sys.modules`."""

    def find_distributions(self, context: Any = None) -> Iterator[_Distribution]:
        name = (getattr(context, "name", None) or "").replace("-", "_")
        if name in self.versions:
            yield _Distribution(name, self.versions[name])


_finder = _Finder()


def _exports(module: ModuleType) -> dict[str, Any]:
    return {name: getattr(module, name) for name in module.__all__}


def _with_defaults(base: type[Any], module: str, defaults: Mapping[str, Any]) -> type[Any]:
    members = {"__init__": partialmethod(base.__init__, **defaults), "__module__": module}
    return type(base.__name__, (base,), members)


def _onnxruntime(defaults: Mapping[str, Any]) -> Modules:
    from ferrule import _ort_errors, _ort_values, onnxruntime

    session = _with_defaults(onnxruntime.InferenceSession, "onnxruntime", defaults)
    names = _exports(onnxruntime) | {"InferenceSession": session}
    state = names | _exports(_ort_errors)
    return {
        "onnxruntime": names | {"__version__": onnxruntime.__version__},
        "onnxruntime.capi": {},
        "onnxruntime.capi._pybind_state": state,
        "onnxruntime.capi.onnxruntime_pybind11_state": state,
        "onnxruntime.capi.onnxruntime_inference_collection": names,
        "onnxruntime.transformers": {},
        "onnxruntime.transformers.io_binding_helper": {"TypeHelper": _ort_values.TypeHelper},
    }


def _litert(defaults: Mapping[str, Any]) -> Modules:
    from ferrule import litert

    interpreter = _with_defaults(litert.Interpreter, "ai_edge_litert.interpreter", defaults)
    modules: Modules = {}
    for package in ("ai_edge_litert", "tflite_runtime"):
        modules[package] = {"__version__": _LITERT_VERSION}
        modules[f"{package}.interpreter"] = _exports(litert) | {"Interpreter": interpreter}
    return modules


def stand_in(
    peer: Literal["onnxruntime", "litert"],
    *,
    backends: Sequence[str] | None = None,
    options: Mapping[str, OptionValue] | None = None,
) -> None:
    """Makes later imports of that runtime give Ferrule's, whether or not it is installed.

    Its sessions or interpreters then have these `backends` and `options`, as `ferrule.load` does.
    """
    makers = {"onnxruntime": _onnxruntime, "litert": _litert}
    if peer not in makers:
        raise Error(f"Ferrule stands in for 'onnxruntime' or 'litert', not {peer!r}")
    modules = makers[peer]({"backends": backends, "options": options})
    for name in modules:
        if sys.modules.get(name) and name.partition(".")[0] not in _finder.versions:
            raise Error(f"{name} has been imported already: call stand_in before that")
    for name, members in modules.items():
        module = sys.modules.get(name) or module_from_spec(ModuleSpec(name, None, is_package=True))
        vars(module).update(members)
        sys.modules[name] = module
        package, _, leaf = name.rpartition(".")
        if package:
            setattr(sys.modules[package], leaf, module)
        else:
            _finder.versions[name] = members["__version__"]
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
