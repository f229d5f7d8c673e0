"""Exports current architectures with seeded weights to ONNX, for the benchmark.

    python scripts/export_architectures.py FOLDER NAME...

Each becomes FOLDER/NAME/model.onnx. NAME is an architecture and a type, as in regnety_004_f32: f32,
f16, or qdq_i8 for ONNX Runtime's static quantiser. This needs scripts/requirements-export.txt.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import onnx
import timm
import torch
import torchvision
import transformers
from export_models import Maker, main, make
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16

_CALIBRATION_BATCH = 4


class Architecture(NamedTuple):
    """`call` gives the outputs from the model and its one input. `shape` leaves out the batch."""

    build: Callable[[], Any]
    shape: tuple[int, ...]
    call: Callable[[Any, Any], Any] = lambda model, x: model(x)


class Called(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.model = architecture.build()
        self.call = architecture.call

    def forward(self, x: Any) -> Any:
        return self.call(self.model, x)


def _timm(name: str, side: int = 224) -> Architecture:
    return Architecture(partial(timm.create_model, name), (3, side, side))


def _torchvision(name: str, side: int, *call: Any, **settings: Any) -> Architecture:
    build = partial(torchvision.models.get_model, name, weights=None, **settings)
    return Architecture(build, (3, side, side), *call)


def _transformers(name: str, shape: tuple[int, ...], call: Any, **sizes: Any) -> Architecture:
    kind = getattr(transformers, name)
    return Architecture(lambda: kind(kind.config_class(**sizes)), shape, call)


def _first(model: Any, x: Any) -> Any:
    return model(x)[0]


def _boxes_and_scores(model: Any, x: Any) -> Any:
    heads = model.head(list(model.backbone(x).values()))
    return heads["bbox_regression"], heads["cls_logits"].softmax(-1)


def _detections(model: Any, x: Any) -> Any:
    """Summed over the queries, whose order a tie between two scores would change."""
    outputs = model(x)
    return outputs.logits.sigmoid().mean(1), outputs.pred_boxes.mean(1)


def _classes(model: Any, x: Any) -> Any:
    return torch.nn.functional.interpolate(model(x).logits, x.shape[2:], mode="bilinear").argmax(1)


_RESNET_18 = {"depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512], "layer_type": "basic"}
ARCHITECTURES = {
    "mobilenet_v3_large": _torchvision("mobilenet_v3_large", 224),
    "efficientnet_b0": _torchvision("efficientnet_b0", 224),
    "mobilenetv4_small": _timm("mobilenetv4_conv_small"),
    "ghostnetv2": _timm("ghostnetv2_100"),
    "regnety_004": _timm("regnety_004"),
    "convnextv2_atto": _timm("convnextv2_atto"),
    "repvit_m0_9": _timm("repvit_m0_9"),
    "mobilevit_xxs": _timm("mobilevit_xxs", 256),
    "efficientformerv2_s0": _timm("efficientformerv2_s0"),
    "fastvit_t8": _timm("fastvit_t8", 256),
    "edgenext_xxs": _timm("edgenext_xx_small", 256),
    "efficientvit_b0": _timm("efficientvit_b0"),
    "tiny_vit_5m": _timm("tiny_vit_5m_224"),
    "ssdlite": _torchvision(
        "ssdlite320_mobilenet_v3_large", 320, _boxes_and_scores, weights_backbone=None
    ),
    "rt_detr_r18": _transformers(
        "RTDetrForObjectDetection",
        (3, 192, 192),
        _detections,
        backbone_config=transformers.RTDetrResNetConfig(**_RESNET_18, out_indices=[2, 3, 4]),
        encoder_in_channels=[128, 256, 512],
        hidden_expansion=0.5,
        decoder_layers=3,
        num_queries=100,
        freeze_backbone_batch_norms=False,
    ),
    "lraspp": _torchvision(
        "lraspp_mobilenet_v3_large", 320, lambda model, x: model(x)["out"], weights_backbone=None
    ),
    "segformer_b0": _transformers(
        "SegformerForSemanticSegmentation", (3, 224, 224), _classes, num_labels=19
    ),
    "swin2sr": _transformers(
        "Swin2SRForImageSuperResolution",
        (3, 48, 48),
        _first,
        image_size=48,
        embed_dim=60,
        depths=[4, 4],
        num_heads=[6, 6],
        upsampler="pixelshuffledirect",
    ),
    "wav2vec2": _transformers(
        "Wav2Vec2ForCTC",
        (16000,),
        _first,
        conv_dim=[256] * 7,
        hidden_size=384,
        intermediate_size=1536,
        num_attention_heads=6,
        num_hidden_layers=4,
    ),
    "hifigan": _transformers(
        "SpeechT5HifiGan", (32, 80), lambda model, x: model(x), upsample_initial_channel=128
    ),
}


def _seed_weights(model: Any, examples: Any) -> None:
    """Gives values to the gains and biases, which start at 0 or 1, and fits the batch norms.

    Otherwise whole branches would be multiplied by zero, and activations would fade with depth.
    """
    for name, parameter in model.named_parameters():
        if parameter.min() == parameter.max():
            parameter.uniform_(*((-0.3, 0.3) if name.endswith("bias") else (0.3, 0.7)))
    for module in model.modules():
        if isinstance(module, torch.nn.modules.batchnorm._BatchNorm):
            module.momentum = 1
            module.train()
    model(examples)
    model.eval()


def _examples(name: str) -> Any:
    torch.manual_seed(0)
    return torch.randn(_CALIBRATION_BATCH, *ARCHITECTURES[name].shape)


def _float32(name: str, path: Path) -> None:
    examples = _examples(name)
    model = Called(ARCHITECTURES[name]).eval()
    with torch.no_grad():
        _seed_weights(model, examples)
        model = timm.utils.reparameterize_model(model, inplace=True)
        torch.onnx.export(
            model, (examples[:1],), path, input_names=["x"], dynamo=False, opset_version=17
        )


def _float32_twin(name: str, path: Path) -> Path:
    make(MAKERS, path.parents[2], f"{name}_f32")
    return path.parents[2] / f"{name}_f32" / path.name


def _float16(name: str, path: Path) -> None:
    onnx.save(
        convert_float_to_float16(onnx.load(_float32_twin(name, path)), keep_io_types=True), path
    )


class _Calibration(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, name: str) -> None:
        self.feeds = ({"x": x[None].numpy()} for x in _examples(name))

    def get_next(self) -> Any:
        return next(self.feeds, None)


def _int8(name: str, path: Path) -> None:
    """With uint8 activations, for which ONNX Runtime has its quickest kernels on x86."""
    quantization.quant_pre_process(_float32_twin(name, path), path, skip_symbolic_shape=True)
    unsigned = quantization.QuantType.QUInt8
    quantization.quantize_static(
        path, path, _Calibration(name), per_channel=True, activation_type=unsigned
    )


MAKERS: dict[str, Maker] = {
    f"{name}_{kind}": partial(maker, name)
    for name in ARCHITECTURES
    for kind, maker in [("f32", _float32), ("f16", _float16), ("qdq_i8", _int8)]
}

if __name__ == "__main__":
    main(MAKERS, "Exports current architectures with seeded weights.")
