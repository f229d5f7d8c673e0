"""Chats with SmolLM2, or with another model whose turns are in ChatML, such as Qwen.

pip install tokenizers
python -m onnxruntime_genai.models.builder -m HuggingFaceTB/SmolLM2-135M-Instruct -o smollm2 \\
    -p int4 -e cpu
python chat.py smollm2
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import ferrule

START, END = "<|im_start|>", "<|im_end|>"
SYSTEM = f"{START}system\nYou are a helpful assistant."
MOST_TOKENS = 256  # of an answer
PENALTY = 0.5  # for each time that a token was said, since small models repeat themselves


def answer(net: ferrule.Network, tokens: list[int], end: int) -> Iterator[int]:
    """The network's cache holds the earlier turns, so it is given only what is new."""
    said: list[int] = []
    while len(said) < MOST_TOKENS:
        past = net.cache_length
        feeds = {
            "input_ids": np.array([tokens]),
            "attention_mask": np.ones((1, past + len(tokens)), np.int64),
            "position_ids": past + np.arange(len(tokens))[None],
        }
        logits = net.run({port.name: feeds[port.name] for port in net.inputs})["logits"]
        np.subtract.at(logits[0, -1], said, PENALTY)
        tokens = [int(logits[0, -1].argmax())]
        if tokens == [end]:
            return
        said += tokens
        yield tokens[0]


def main(folder: Path) -> None:
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    net = ferrule.load(folder / "model.onnx", options={"carry": "auto"})
    print("> ", end="", flush=True)
    for line in sys.stdin:
        text = f"{END}\n{START}user\n{line.strip()}{END}\n{START}assistant\n"
        tokens = tokenizer.encode(text if net.cache_length else SYSTEM + text).ids
        stream = DecodeStream(skip_special_tokens=True)
        for token in answer(net, tokens, tokenizer.token_to_id(END)):
            print(stream.step(tokenizer, token) or "", end="", flush=True)
        print("\n> ", end="", flush=True)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(f"usage: {sys.argv[0]} FOLDER")
    main(Path(sys.argv[1]))
