"""Exports networks with seeded weights through litert-torch, for the tests and the benchmark.

    python scripts/export_litert_torch.py FOLDER NAME...

Each becomes FOLDER/NAME.tflite. This needs scripts/requirements-litert-torch.txt.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import litert_torch
import torch
from litert_torch.generative.examples.smollm import smollm
from litert_torch.generative.layers import kv_cache
from litert_torch.generative.utilities import model_builder
from torch import nn
from torch.nn import functional

CACHE_LENGTH, PROMPT_LENGTH = 512, 64


def _as_if_trained(model: Any) -> Any:
    """The converter drops a norm's scales of 1 and biases of 0."""
    for values in model.parameters():
        if values.ndim == 1:
            values.data += 0.1 * torch.randn_like(values)
    return model.eval()


def _inverted_residual(inputs: int, outputs: int, stride: int) -> Any:
    wide = 4 * inputs
    return nn.Sequential(
        *(nn.Conv2d(inputs, wide, 1, bias=False), nn.BatchNorm2d(wide), nn.Hardswish()),
        *(nn.Conv2d(wide, wide, 3, stride, 1, groups=wide), nn.SiLU()),
        *(nn.Conv2d(wide, outputs, 1), nn.GroupNorm(4, outputs)),
    )


def _cnn() -> Any:
    stages = [(16, 24, 1), (24, 48, 2), (48, 48, 1), (48, 96, 2), (96, 96, 1)]
    model = nn.Sequential(
        *(nn.Conv2d(3, 16, 3, 2, 1), nn.ReLU(), nn.MaxPool2d(3, 2, 1)),
        *(_inverted_residual(*stage) for stage in stages),
        *(nn.Upsample(scale_factor=2, mode="bilinear"), nn.Conv2d(96, 64, 3, padding=1), nn.GELU()),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 100)),
    )
    return litert_torch.convert(_as_if_trained(model), (torch.randn(1, 3, 224, 224),))


def _encoder() -> Any:
    layer = nn.TransformerEncoderLayer(256, 4, 1024, activation="gelu", batch_first=True)
    model = nn.Sequential(nn.Embedding(1000, 256), nn.TransformerEncoder(layer, 4))
    tokens = torch.randint(1000, (1, 128), dtype=torch.int32)
    return litert_torch.convert(_as_if_trained(model), (tokens,))


def _decoder(layout: Any) -> Any:
    """Four blocks of SmolLM, with the signatures prefill and decode over a fixed cache."""
    config = smollm.get_model_config()
    config.num_layers, config.vocab_size = 4, 4096
    model = _as_if_trained(model_builder.DecoderOnlyModel(config, CACHE_LENGTH))
    nn.init.normal_(model.tok_embedding.weight, std=0.05)
    cache = kv_cache.KVCache.from_model_config(CACHE_LENGTH, config, kv_layout=layout)

    def step(length: int) -> dict[str, Any]:
        positions = torch.arange(length, dtype=torch.int32)
        return {"tokens": positions[None].clone(), "input_pos": positions, "kv_cache": cache}

    prefill = litert_torch.signature("prefill", model, sample_kwargs=step(PROMPT_LENGTH))
    return prefill.signature("decode", model, sample_kwargs=step(1)).convert()


class Indexing(nn.Module):  # type: ignore[misc]
    """What the converter has no TFLite operator for, and so leaves in StableHLO."""

    def forward(self, x: Any, places: Any) -> Any:
        return (
            x.index_copy(2, torch.arange(1, 8, 2), x[:, :, :4] * 2),
            x.scatter_add(2, places, x),
            x.scatter_reduce(3, places, x, "amax"),
            functional.max_pool2d(x, 3, 1, 1, 2),
            functional.avg_pool3d(x[None], 2),
        )


def _indexing() -> Any:
    samples = torch.randn(2, 8, 8, 8), torch.randint(8, (2, 8, 8, 8))
    return litert_torch.convert(Indexing().eval(), samples)


MAKERS: dict[str, Callable[[], Any]] = {
    "torch_cnn": _cnn,
    "torch_encoder": _encoder,
    "torch_decoder": partial(_decoder, kv_cache.KV_LAYOUT_DEFAULT),
    "torch_decoder_transposed": partial(_decoder, kv_cache.KV_LAYOUT_TRANSPOSED),
    "torch_indexing": _indexing,
}


def main() -> None:
    parser = argparse.ArgumentParser(description="Exports networks through litert-torch.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="+", choices=MAKERS)
    arguments = parser.parse_args()
    for name in arguments.names:
        torch.manual_seed(0)
        unfinished = arguments.folder / f"{name}.part"
        MAKERS[name]().export(str(unfinished))
        unfinished.rename(unfinished.with_suffix(".tflite"))


if __name__ == "__main__":
    main()
