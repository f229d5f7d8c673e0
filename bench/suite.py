"""The models that are timed: the sets that they belong to, and their inputs."""

import re
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import corpus
import exports
import ferrule
from bench import BUILD, networks
from corpus import Array

_WIDER = """
    ad01_i8.tflite basic_pitch_f32.tflite dtln_1_hybrid.tflite dtln_2_hybrid.tflite
    flowers_automl_u8.tflite gtcrn_f32.onnx hand_landmark_f16.tflite magika_f32.onnx
    okay_nabu_stream_i8.tflite ppocr_cls_f32.onnx recommendation_rnn_f32.tflite
    resnet8_cifar10_i8.tflite retinaface_qdq_i8.onnx ssd_slim_face_i8.tflite str_ww_i8.tflite
    vittrack_f32.onnx
"""
_ARCHITECTURES = """
    mobilenet_v3_large_f32 efficientnet_b0_f32 mobilenetv4_small_f32 ghostnetv2_f32 regnety_004_f32
    convnextv2_atto_f32 repvit_m0_9_f32 mobilevit_xxs_f32 efficientformerv2_s0_f32 fastvit_t8_f32
    edgenext_xxs_f32 efficientvit_b0_f32 tiny_vit_5m_f32 ssdlite_f32 rt_detr_r18_f32 lraspp_f32
    segformer_b0_f32 swin2sr_f32 wav2vec2_f32 hifigan_f32
    mobilenet_v3_large_qdq_i8 efficientnet_b0_qdq_i8 regnety_004_qdq_i8
    efficientnet_b0_f16 mobilevit_xxs_f16
"""
SETS = {
    "corpus": corpus.MODELS,
    "wider": _WIDER.split(),
    "architectures": [f"{name}.onnx" for name in _ARCHITECTURES.split()],
    "classics": list(networks.NETWORKS),
}
SET_OF = {model: name for name, models in SETS.items() for model in models}

# The shapes of inputs that leave more than the batch open.
_SHAPES = {"ppocr_cls_f32.onnx": (1, 3, 48, 192)}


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


def _seeded_input(name: str, tensor: ferrule.TensorInfo, random: np.random.Generator) -> Array:
    shape = _SHAPES.get(name) or [size or 1 for size in tensor.shape or ()]
    dtype = np.dtype(tensor.dtype)
    if dtype.kind == "f":
        return random.standard_normal(shape).astype(dtype)
    least = -128 if dtype == np.int8 else 0
    return random.integers(least, least + 256, shape).astype(dtype)


def _with_seeded_inputs(name: str, path: Path) -> Subject:
    random = np.random.default_rng(0)
    inputs = [_seeded_input(name, tensor, random) for tensor in ferrule.load(path).inputs]
    return Subject(name, path, inputs)


def export(models: list[str]) -> dict[str, Path]:
    """Those of the models that are architectures, in one start of PyTorch if any is missing."""
    chosen = [model for model in models if SET_OF[model] == "architectures"]
    paths = exports.architectures([Path(model).stem for model in chosen])
    return dict(zip(chosen, paths, strict=True))


def float32_twin(subject: Subject) -> Path | None:
    """The model from which a float16 or int8 architecture was made."""
    twin = re.sub("_(f16|qdq_i8)", "_f32", subject.name)
    return export([twin])[twin] if twin != subject.name and twin in SETS["architectures"] else None


def subject_of(name: str, corpus_folder: Path) -> Subject:
    if SET_OF[name] == "architectures":
        return _with_seeded_inputs(name, export([name])[name])
    if SET_OF[name] == "wider":
        return _with_seeded_inputs(name, corpus.model_path(corpus_folder / "wider", name))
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
