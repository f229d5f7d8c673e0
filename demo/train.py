"""Makes the demo's files: a small convolutional digit classifier, its labels and a picture.

The data are scikit-learn's copy of "Optical Recognition of Handwritten Digits" (E. Alpaydin and
C. Kaynak, 1998; UCI Machine Learning Repository; CC BY 4.0). digit.png is one of its pictures,
enlarged, from the part that training never sees.
"""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from PIL import Image
from sklearn.datasets import load_digits

Array = NDArray[Any]
Weights = dict[str, Array]

SIDE = 8
CHANNELS = 16
HELD_OUT = 300
PICTURE_DIGIT = 3
LABELS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]


def patches_of(pictures: Array) -> Array:
    """Each pixel's 3x3 neighbourhood, grouped for pooling: [picture, row, 2, column, 2, 9]."""
    padded = np.pad(pictures, ((0, 0), (1, 1), (1, 1)))
    return sliding_window_view(padded, (3, 3), (1, 2)).reshape(-1, SIDE // 2, 2, SIDE // 2, 2, 9)


def forward(weights: Weights, patches: Array) -> tuple[Array, Array, Array]:
    """Convolution, ReLU, 2x2 max pooling, a dense layer and softmax, with the steps between."""
    active = np.maximum(patches @ weights["filter"] + weights["filter_bias"], 0)
    pooled = active.max(axis=(2, 4), keepdims=True)
    logits = pooled.reshape(len(patches), -1) @ weights["dense"] + weights["dense_bias"]
    powers = np.exp(logits - logits.max(axis=1, keepdims=True))
    return active, pooled, powers / powers.sum(axis=1, keepdims=True)


def gradients(weights: Weights, patches: Array, digits: Array) -> Weights:
    """Of the mean cross-entropy."""
    active, pooled, probabilities = forward(weights, patches)
    by_logit = (probabilities - np.eye(len(LABELS))[digits]) / len(digits)
    by_pooled = (by_logit @ weights["dense"].T).reshape(pooled.shape)
    by_sum = (by_pooled * ((active == pooled) & (active > 0))).reshape(-1, CHANNELS)
    return {
        "filter": patches.reshape(-1, 9).T @ by_sum,
        "filter_bias": by_sum.sum(axis=0),
        "dense": pooled.reshape(len(digits), -1).T @ by_logit,
        "dense_bias": by_logit.sum(axis=0),
    }


def train(pictures: Array, digits: Array) -> Weights:
    """Gradient descent with momentum, on pictures that are blurred at random as resizing does."""
    random = np.random.default_rng(0)
    weights = {
        "filter": random.normal(0, 0.4, (9, CHANNELS)),
        "filter_bias": np.zeros(CHANNELS),
        "dense": random.normal(0, 0.05, (CHANNELS * SIDE * SIDE // 4, len(LABELS))),
        "dense_bias": np.zeros(len(LABELS)),
    }
    velocity = {name: np.zeros_like(value) for name, value in weights.items()}
    blurred = patches_of(pictures).mean(axis=-1).reshape(pictures.shape)
    for rate in np.linspace(0.05, 0, 3000):
        batch = random.integers(len(pictures), size=32)
        blur = random.uniform(0, 0.7, (len(batch), 1, 1))
        patches = patches_of((1 - blur) * pictures[batch] + blur * blurred[batch])
        for name, gradient in gradients(weights, patches, digits[batch]).items():
            velocity[name] = 0.9 * velocity[name] - rate * gradient
            weights[name] += velocity[name]
    return weights


def as_onnx(weights: Weights) -> onnx.ModelProto:
    channels_first = weights | {
        "filter": weights["filter"].T.reshape(CHANNELS, 1, 3, 3),
        "dense": weights["dense"].reshape(-1, CHANNELS, 10).transpose(1, 0, 2).reshape(-1, 10),
    }
    steps: list[tuple[str, str, list[str], dict[str, Any]]] = [
        ("conv", "Conv", ["picture", "filter", "filter_bias"], {"pads": [1, 1, 1, 1]}),
        ("relu", "Relu", ["conv"], {}),
        ("pool", "MaxPool", ["relu"], {"kernel_shape": [2, 2], "strides": [2, 2]}),
        ("features", "Flatten", ["pool"], {}),
        ("logits", "Gemm", ["features", "dense", "dense_bias"], {}),
        ("probabilities", "Softmax", ["logits"], {}),
    ]
    graph = helper.make_graph(
        [helper.make_node(op, inputs, [name], name, **more) for name, op, inputs, more in steps],
        "digits",
        [helper.make_tensor_value_info("picture", TensorProto.FLOAT, [1, 1, SIDE, SIDE])],
        [helper.make_tensor_value_info("probabilities", TensorProto.FLOAT, [1, len(LABELS)])],
        [numpy_helper.from_array(x.astype(np.float32), name) for name, x in channels_first.items()],
        doc_string="One handwritten digit, white on black, from 0 to 1.",
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=7)


def main() -> None:
    data = load_digits()
    pictures, digits = data.images / 16, data.target
    weights = train(pictures[:-HELD_OUT], digits[:-HELD_OUT])
    pictures, digits = pictures[-HELD_OUT:], digits[-HELD_OUT:]
    answers = forward(weights, patches_of(pictures))[-1].argmax(axis=1)
    print(f"{np.sum(answers == digits)} of {HELD_OUT} held-out digits are right")

    folder = Path(__file__).parent
    model = as_onnx(weights)
    onnx.checker.check_model(model, full_check=True)
    onnx.save(model, folder / "digits.onnx")
    (folder / "labels.txt").write_text("".join(f"{label}\n" for label in LABELS))
    pixels = np.rint(255 * pictures[digits == PICTURE_DIGIT][0]).astype(np.uint8)
    Image.fromarray(pixels).resize((128, 128), Image.Resampling.NEAREST).save(folder / "digit.png")


if __name__ == "__main__":
    main()
