"""Fetches published transformers by name, and exports them to ONNX as their users would.

    python scripts/export_models.py FOLDER NAME...

Each becomes FOLDER/NAME/model.onnx, or several files there. This needs an environment with
scripts/requirements-export.txt or, for a NAME that ends in _int4, scripts/requirements-builder.txt.
tests/python/support/exports.py makes those and calls this.
"""

import argparse
import importlib
import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import sherpa_whisper
import torch
import transformers
from huggingface_hub import hf_hub_download, snapshot_download

Maker = Callable[[Path], None]

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
PIPER = ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")


def download(repository: str, file: str, path: Path) -> None:
    shutil.copyfile(hf_hub_download(repository, file), path)


def piper_for_sherpa(path: Path) -> None:
    """sherpa-onnx reads a voice's settings from its metadata, and its phonemes from tokens.txt."""
    import onnx

    repository, file = PIPER
    settings = json.loads(Path(hf_hub_download(repository, f"{file}.json")).read_bytes())
    model = onnx.load(hf_hub_download(repository, file))
    metadata = {
        "model_type": "vits",
        "comment": "piper",
        "language": "English",
        "voice": settings["espeak"]["voice"],
        "has_espeak": "1",
        "n_speakers": str(settings["num_speakers"]),
        "sample_rate": str(settings["audio"]["sample_rate"]),
    }
    onnx.helper.set_model_props(model, metadata)
    onnx.save(model, path)
    lines = (f"{phoneme} {ids[0]}\n" for phoneme, ids in settings["phoneme_id_map"].items())
    path.with_name("tokens.txt").write_text("".join(lines), "utf-8")


def fused_minilm(quantise: bool, path: Path) -> None:
    """After ONNX Runtime's optimiser for transformers, and perhaps its quantiser."""
    from onnxruntime import quantization
    from onnxruntime.transformers import optimizer

    source = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    optimizer.optimize_model(source, opt_level=0).save_model_to_file(str(path))
    if quantise:
        options = {"DefaultTensorType": 1}
        quantization.quantize_dynamic(path, path, reduce_range=True, extra_options=options)


class FirstOutput(torch.nn.Module):  # type: ignore[misc]
    """A model as a function of one or two positional tensors."""

    def __init__(self, model: Any, names: list[str]) -> None:
        super().__init__()
        self.model = model
        self.names = names

    def forward(self, first: Any, second: Any = None) -> Any:
        return self.model(**dict(zip(self.names, [first, second], strict=False)))[0]


def export(model: Any, inputs: dict[str, Any], path: Path, open_axes: int, **how: Any) -> None:
    """The first `open_axes` axes of each input stay open."""
    names = list(inputs)
    axes = dict(enumerate(["batch", "length"][:open_axes]))
    if how["dynamo"]:
        dynamic = dict.fromkeys(axes, torch.export.Dim.DYNAMIC)
        how |= {"dynamic_shapes": tuple(dynamic for _ in names), "verbose": False}
    else:
        how |= {"dynamic_axes": dict.fromkeys(names, axes)}
    module = FirstOutput(model, names).eval()
    with torch.no_grad():
        torch.onnx.export(
            module, tuple(inputs.values()), path, input_names=names, output_names=["y"], **how
        )


def vit(path: Path) -> None:
    model = transformers.ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")
    export(model, {"pixel_values": torch.zeros(2, 3, 224, 224)}, path, 1, dynamo=True)


def trained_resnet(name: str, path: Path) -> None:
    model = importlib.import_module("timm").create_model(f"{name}.a1_in1k", pretrained=True)
    torch.onnx.export(model.eval(), torch.zeros(1, 3, 224, 224), path, dynamo=False)


def whisper_encoder(path: Path) -> None:
    model = transformers.WhisperModel.from_pretrained("openai/whisper-tiny").encoder
    inputs = {"input_features": torch.zeros(1, 80, 3000)}
    export(model, inputs, path, 1, dynamo=False, opset_version=14)


def with_optimum(name: str, task: str, path: Path) -> None:
    from optimum.exporters.onnx import main_export

    main_export(name, path.parent, task=task, do_validation=False)


def with_builder(name: str, path: Path) -> None:
    """As onnxruntime-genai's builder writes a language model by default, in four bits."""
    source = snapshot_download(name, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    command = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-p", "int4", "-e", "cpu"]
    with tempfile.TemporaryDirectory() as cache:
        subprocess.run([*command, "-i", source, "-o", str(path.parent), "-c", cache], check=True)


def whisper(path: Path) -> None:
    """The encoder, and the one decoder that serves the first step and the later ones."""
    with_optimum("openai/whisper-tiny", "automatic-speech-recognition-with-past", path)
    for unmerged in ("decoder_model.onnx", "decoder_with_past_model.onnx"):
        path.with_name(unmerged).unlink(missing_ok=True)


def dynamic_int8(name: str, path: Path) -> None:
    """Another model's files, with their products quantised by ONNX Runtime's quantize_dynamic."""
    from onnxruntime.quantization import quantize_dynamic

    folder = path.parents[2]
    make(MAKERS, folder, name)
    how = {"op_types_to_quantize": ["MatMul", "Gather"], "extra_options": {"EnableSubgraph": True}}
    for file in (folder / name).iterdir():
        if file.suffix == ".onnx":
            quantize_dynamic(file, path.with_name(file.name), **how)
        elif file.suffix == ".json":
            shutil.copy(file, path.parent)


def small(family: str, attention: str, exporter: str, path: Path) -> None:
    """One block with seeded weights, which shows how an exporter spells that family."""
    from optimum.exporters.onnx import model_patcher

    # The usual causal masks cannot be traced.
    masks = transformers.masking_utils.AttentionMaskInterface
    masks.register("sdpa", model_patcher.sdpa_mask_without_vmap)
    masks.register("eager", model_patcher.eager_mask_without_vmap)
    torch.manual_seed(0)
    sizes = {"vocab_size": 99, "hidden_size": 64, "num_hidden_layers": 1, "num_attention_heads": 4}
    config = transformers.AutoConfig.for_model(family, use_cache=False, **sizes, **FAMILIES[family])
    model = transformers.AutoModel.from_config(config, attn_implementation=attention)
    for parameter in model.parameters():
        parameter.data += torch.randn_like(parameter) / 8
    mask = torch.ones(2, 9, dtype=torch.int64).tril(6)
    inputs = {"input_ids": mask + 1, "attention_mask": mask}
    export(model.encoder if family == "t5" else model, inputs, path, 2, **EXPORTERS[exporter])


class Lists(torch.nn.Module):  # type: ignore[misc]
    """What the exporters write with sequences, or in training mode."""

    def __init__(self) -> None:
        import timm  # the builder's environment lacks it

        super().__init__()
        self.bags = torch.nn.EmbeddingBag(20, 6, mode="mean")
        self.standardised = timm.layers.StdConv2d(3, 4, 3)
        self.untracked = torch.nn.BatchNorm2d(4, track_running_stats=False)

    def forward(self, x: Any, ids: Any) -> Any:
        rows = self.bags(ids, torch.tensor([0, 2, 5]))
        stacked = torch.hstack([rows, rows * 2]), torch.vstack([rows, rows[0]])
        return *stacked, self.untracked(self.standardised(x))


def lists(exporter: str, path: Path) -> None:
    torch.manual_seed(0)
    samples = torch.randn(2, 3, 8, 8), torch.randint(20, (9,))
    torch.onnx.export(Lists().eval(), samples, path, dynamo=exporter == "dynamo")


def small_with_optimum(family: str, path: Path) -> None:
    """A whole model with seeded weights, in one file or several, as Optimum exports it."""
    from optimum.exporters.onnx import onnx_export_from_model

    torch.manual_seed(0)
    head, task, sizes = WHOLE_FAMILIES[family]
    config = transformers.AutoConfig.for_model(family, **sizes)
    model = getattr(transformers, f"AutoModel{head}").from_config(config).eval()
    onnx_export_from_model(model, path.parent, task=task, do_validation=False)


TEXT = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
TEXT |= {"vocab_size": 99, "intermediate_size": 48, "pad_token_id": 0}
PAIR = {"d_model": 32, "vocab_size": 99, "pad_token_id": 0, "decoder_start_token_id": 1} | {
    f"{side}_{name}": size
    for side in ("encoder", "decoder")
    for name, size in [("layers", 1), ("attention_heads", 2), ("ffn_dim", 48)]
}
ENCODER = "", "feature-extraction"
DECODER = "ForCausalLM", "text-generation-with-past"
TRANSLATOR = "ForSeq2SeqLM", "text2text-generation-with-past"
WHOLE_FAMILIES: dict[str, tuple[str, str, dict[str, Any]]] = {
    "bart": (*TRANSLATOR, PAIR),
    "bloom": (*DECODER, TEXT),
    "convnextv2": (*ENCODER, {"hidden_sizes": [8, 16, 24, 32], "depths": [1] * 4}),
    "deberta-v2": (*ENCODER, {**TEXT, "relative_attention": True, "pos_att_type": ["p2c", "c2p"]}),
    "gpt_neox": (*DECODER, TEXT),
    "mpnet": (*ENCODER, TEXT),
    "qwen2": (*DECODER, {**TEXT, "num_key_value_heads": 1}),
    "segformer": (*ENCODER, {"hidden_sizes": [8, 16, 20, 32], "depths": [1] * 4}),
    "swin": (*ENCODER, {"embed_dim": 8, "depths": [2, 1], "num_heads": [1, 2], "window_size": 4}),
    "t5": (*TRANSLATOR, {**TEXT, "d_ff": 48, "d_kv": 16, "num_decoder_layers": 1}),
    "wav2vec2": ("ForCTC", "automatic-speech-recognition", {**TEXT, "conv_dim": [16] * 7}),
    "whisper": (
        "ForSpeechSeq2Seq",
        "automatic-speech-recognition-with-past",
        {**PAIR, "max_source_positions": 1500},
    ),
}
FAMILIES: dict[str, dict[str, int]] = {
    "bert": {"intermediate_size": 96},
    "distilbert": {"hidden_dim": 96},
    "gpt2": {},
    "llama": {"intermediate_size": 96, "num_key_value_heads": 2},
    "t5": {"d_ff": 96, "d_kv": 16},
}
EXPORTERS: dict[str, dict[str, Any]] = {
    "script": {"dynamo": False, "opset_version": 14},
    "dynamo": {"dynamo": True},
    "dynamo23": {"dynamo": True, "opset_version": 23},
}
MAKERS: dict[str, Maker] = {
    "kokoro": partial(download, "onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"),
    "minilm": partial(download, "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "minilm_quantised": partial(download, "Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
    "minilm_fused": partial(fused_minilm, False),
    "minilm_fused_quantised": partial(fused_minilm, True),
    "piper": partial(download, *PIPER),
    "piper_for_sherpa": piper_for_sherpa,
    "vit": vit,
    **{f"trained_{name}": partial(trained_resnet, name) for name in ("resnet18", "resnet50")},
    "whisper_encoder": whisper_encoder,
    "distilgpt2": partial(with_optimum, "distilbert/distilgpt2", "text-generation-with-past"),
    "smollm2": partial(with_optimum, SMOLLM2, "text-generation-with-past"),
    "smollm2_int8": partial(dynamic_int8, "smollm2"),
    "smollm2_int4": partial(with_builder, SMOLLM2),
    "whisper": whisper,
    "whisper_for_sherpa": partial(sherpa_whisper.export, "openai/whisper-tiny"),
    "whisper_int8": partial(dynamic_int8, "whisper"),
    **{f"lists_{exporter}": partial(lists, exporter) for exporter in ("script", "dynamo")},
    **{f"whole_{family}": partial(small_with_optimum, family) for family in WHOLE_FAMILIES},
    **{
        "_".join(form): partial(small, *form)
        for form in product(FAMILIES, ["eager", "sdpa"], EXPORTERS)
    },
}


def make(makers: dict[str, Maker], folder: Path, name: str) -> None:
    """A model's folder appears whole or not at all."""
    if (folder / name).exists():
        return
    with tempfile.TemporaryDirectory(dir=folder) as temporary:
        work = Path(temporary, name)
        work.mkdir()
        makers[name](work / "model.onnx")
        work.rename(folder / name)


def main(makers: dict[str, Maker], description: str) -> None:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="+", choices=makers)
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name in arguments.names:
        make(makers, arguments.folder, name)


if __name__ == "__main__":
    main(MAKERS, "Fetches and exports published transformers.")
