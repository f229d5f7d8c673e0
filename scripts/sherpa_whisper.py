"""Exports Whisper with the inputs, outputs and metadata that sherpa-onnx expects of it.

The encoder gives every layer's keys and values. The decoder takes a cache of the full length, and
writes into it at an offset that is an input.
"""

import base64
from pathlib import Path
from typing import Any

import onnx
import torch
import transformers


def attend(attention: Any, x: Any, keys: Any, values: Any, mask: Any = None) -> Any:
    def heads(rows: Any) -> Any:
        return rows.view(*rows.shape[:2], attention.num_heads, -1).permute(0, 2, 1, 3)

    scale = attention.head_dim**-0.25
    scores = heads(attention.q_proj(x)) * scale @ (heads(keys).transpose(2, 3) * scale)
    if mask is not None:
        scores = scores + mask[: x.shape[1], : x.shape[1]]
    mixed = scores.softmax(-1) @ heads(values)
    return attention.out_proj(mixed.permute(0, 2, 1, 3).flatten(2))


def feed_forward(layer: Any, x: Any) -> Any:
    return x + layer.fc2(torch.nn.functional.gelu(layer.fc1(layer.final_layer_norm(x))))


def encode(whisper: Any, mel: Any) -> Any:
    encoder, gelu = whisper.encoder, torch.nn.functional.gelu
    x = gelu(encoder.conv2(gelu(encoder.conv1(mel)))).permute(0, 2, 1)
    x = x + encoder.embed_positions.weight[: x.shape[1]]
    for layer in encoder.layers:
        own, y = layer.self_attn, layer.self_attn_layer_norm(x)
        x = feed_forward(layer, x + attend(own, y, own.k_proj(y), own.v_proj(y)))
    x = encoder.layer_norm(x)
    cross = [layer.encoder_attn for layer in whisper.decoder.layers]
    return torch.stack([c.k_proj(x) for c in cross]), torch.stack([c.v_proj(x) for c in cross])


def decode(whisper: Any, tokens: Any, *caches_and_offset: Any) -> Any:
    keys, values, cross_keys, cross_values, offset = caches_and_offset
    decoder, count = whisper.decoder, tokens.shape[1]
    end, mask = offset[0] + count, whisper.causal_mask
    x = decoder.embed_tokens(tokens) + decoder.embed_positions.weight[offset[0] : end]
    for i, layer in enumerate(decoder.layers):
        own, y = layer.self_attn, layer.self_attn_layer_norm(x)
        seen_keys, seen_values = keys[i, :, :end], values[i, :, :end]
        seen_keys[:, -count:], seen_values[:, -count:] = own.k_proj(y), own.v_proj(y)
        x = x + attend(own, y, seen_keys, seen_values, mask)
        keys[i, :, :end], values[i, :, :end] = seen_keys, seen_values
        y = layer.encoder_attn_layer_norm(x)
        x = feed_forward(layer, x + attend(layer.encoder_attn, y, cross_keys[i], cross_values[i]))
    logits = decoder.embed_tokens.weight @ decoder.layer_norm(x).permute(0, 2, 1)
    return logits.permute(0, 2, 1), keys, values


def trace(whisper: Any, function: Any, path: Path, inputs: dict[str, Any], outputs: str) -> None:
    """An input is an example, and its axes that may vary."""
    whisper.forward = lambda *arguments: function(whisper, *arguments)
    torch.onnx.export(
        whisper,
        tuple(example for example, _ in inputs.values()),
        path,
        input_names=list(inputs),
        output_names=outputs.split(),
        dynamic_axes={name: axes for name, (_, axes) in inputs.items()},
        opset_version=13,
        dynamo=False,
    )


def metadata_of(name: str, config: Any) -> dict[str, str]:
    about = transformers.GenerationConfig.from_pretrained(name)
    start, languages = about.decoder_start_token_id, about.lang_to_id
    facts = {
        "model_type": name.rpartition("/")[2],
        "n_mels": config.num_mel_bins,
        "n_vocab": config.vocab_size,
        "n_text_ctx": config.max_target_positions,
        "n_text_state": config.d_model,
        "n_text_layer": config.decoder_layers,
        "sot": start,
        "eot": about.eos_token_id,
        "blank_id": about.begin_suppress_tokens[0],
        "no_timestamps": about.no_timestamps_token_id,
        "no_speech": about.no_timestamps_token_id - 1,
        "is_multilingual": 1,
        "sot_sequence": f"{start},{languages['<|en|>']},{about.task_to_id['transcribe']}",
        "all_language_tokens": ",".join(map(str, languages.values())),
        "all_language_codes": ",".join(code.strip("<|>") for code in languages),
        **about.task_to_id,
    }
    return {key: str(value) for key, value in facts.items()}


def write_tokens(name: str, path: Path) -> None:
    """Each token's bytes, in base 64. The vocabulary spells an unprintable byte from 256 up."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [byte for byte in range(256) if byte not in printable]
    byte_of = {chr(b): b for b in printable} | {chr(256 + i): b for i, b in enumerate(others)}
    with path.open("w") as file:
        for token, number in transformers.AutoTokenizer.from_pretrained(name).get_vocab().items():
            print(
                base64.b64encode(bytes(map(byte_of.__getitem__, token))).decode(), number, file=file
            )


def export(name: str, encoder_path: Path) -> None:
    """Also writes decoder.onnx and tokens.txt beside the encoder."""
    whisper = transformers.WhisperModel.from_pretrained(name).eval().requires_grad_(False)
    config = whisper.config
    length, width = config.max_target_positions, config.d_model
    whisper.register_buffer("causal_mask", torch.full((length, length), -torch.inf).triu(1))
    mel = torch.zeros(1, config.num_mel_bins, 100)
    crossed = "n_layer_cross_k n_layer_cross_v"
    trace(whisper, encode, encoder_path, {"mel": (mel, {0: "batch", 2: "frames"})}, crossed)
    encoder = onnx.load(encoder_path)
    onnx.helper.set_model_props(encoder, metadata_of(name, config))
    onnx.save(encoder, encoder_path)

    def cache(rows: int) -> Any:
        return torch.zeros(config.decoder_layers, 1, rows, width)

    inputs = {
        "tokens": (torch.ones(1, 3, dtype=torch.int64), {0: "batch", 1: "tokens"}),
        **{f"in_n_layer_self_{part}_cache": (cache(length), {1: "batch"}) for part in "kv"},
        **{port: (cache(50), {1: "batch", 2: "frames"}) for port in crossed.split()},
        "offset": (torch.zeros(1, dtype=torch.int64), {}),
    }
    outputs = "logits out_n_layer_self_k_cache out_n_layer_self_v_cache"
    trace(whisper, decode, encoder_path.with_name("decoder.onnx"), inputs, outputs)
    write_tokens(name, encoder_path.with_name("tokens.txt"))
