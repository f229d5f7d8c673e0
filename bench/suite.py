"""The models that are timed: the corpus, and some well-known larger networks."""

from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import corpus
import exports
import ferrule
from bench import BUILD, networks
from corpus import Array

MINILM = "minilm_128_f32.onnx"
LARGER_MODELS = [*networks.NETWORKS, MINILM]
MODELS = [*corpus.MODELS, *LARGER_MODELS]


class Subject(NamedTuple):
    name: str
    path: Path
    inputs: list[Array]

    @property
    def is_quantised(self) -> bool:
        return Path(self.name).stem.endswith(("_u8", "_i8", "_i16"))


def _network(name: str) -> Subject:
    path = BUILD / "bench" / name
    if not path.exists() or path.stat().st_mtime < Path(networks.__file__).stat().st_mtime:
        path.parent.mkdir(exist_ok=True)
        path.with_suffix(".part").write_bytes(networks.NETWORKS[name]())
        path.with_suffix(".part").replace(path)
    pixels = np.random.default_rng(0).integers(-128, 128, (1, networks.SIDE, networks.SIDE, 3))
    if path.suffix == ".tflite":
        return Subject(name, path, [pixels.astype(np.int8)])
    return Subject(name, path, [np.ascontiguousarray(pixels.transpose(0, 3, 1, 2) / 128, "f")])


def subject_of(name: str, corpus_folder: Path) -> Subject:
    if name == MINILM:
        return Subject(name, exports.path("minilm"), list(exports.sentences([128]).values()))
    if name in networks.NETWORKS:
        return _network(name)
    return Subject(name, corpus.model_path(corpus_folder, name), corpus.inputs(corpus_folder, name))


def _layer_products(layer: dict[str, Any], shapes: dict[int, list[int]]) -> int:
    if layer["op"] not in ("conv", "transpose_conv", "matmul", "recurrent"):
        return 0
    x, weights, y = (shapes[tensor] for tensor in (*layer["inputs"][:2], layer["outputs"][0]))
    if layer["op"] == "conv":
        return prod(y) * prod(weights[1:])
    if layer["op"] == "matmul":
        return prod(y[:-2]) * prod(x[-2:]) * y[-1]
    return prod(x[:-1]) * prod(weights)


def count_products(subject: Subject) -> int:
    """The multiply-adds of the convolutions and matrix products, as the model states them."""
    net = ferrule.load(subject.path, options={"optimise": "0"})
    net.run(subject.inputs)
    plan = net.explain()
    shapes = {tensor["id"]: tensor["shape"] for tensor in plan["tensors"]}
    return sum(_layer_products(layer, shapes) for layer in plan["layers"])
