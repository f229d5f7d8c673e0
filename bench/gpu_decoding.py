"""Times a four-bit decoder on the opencl backend, beside its float16 form as a CUDA graph.

Both have SmolLM2-135M's shape and seeded weights. It needs what bench/gpu.py does.
"""

import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import torch
import transformers

import decoders
import ferrule
from bench.timing import time_in_turns
from corpus import relative_error
from generation import token_feeds

SHAPE = decoders.Config(
    layers=30, width=576, heads=9, kv_heads=3, depth=64, hidden=1536, vocabulary=49152
)
LENGTHS = 128, 1024
SPARE = 128  # rows of the static cache, after those in use
NAMES = {"input_ids", "attention_mask"}


class StaticCache:
    """As that of Transformers, but every replay of the graph writes the same position."""

    def __init__(self, position: Any, room: int) -> None:
        self.position = position
        shape = SHAPE.layers, 2, 1, SHAPE.kv_heads, room, SHAPE.depth
        self.rows = torch.randn(shape, dtype=torch.float16, device=position.device)

    def update(self, keys: Any, values: Any, layer: int, *others: Any) -> list[Any]:
        pairs = zip(self.rows[layer], (keys, values), strict=True)
        return [kept.index_copy_(2, self.position, new) for kept, new in pairs]


def llama() -> Any:
    config = transformers.LlamaConfig(
        vocab_size=SHAPE.vocabulary,
        hidden_size=SHAPE.width,
        intermediate_size=SHAPE.hidden,
        num_hidden_layers=SHAPE.layers,
        num_attention_heads=SHAPE.heads,
        num_key_value_heads=SHAPE.kv_heads,
        tie_word_embeddings=True,
    )
    with torch.device("cuda"):
        return transformers.LlamaForCausalLM(config).half().eval()


def capture(model: Any, length: int) -> Callable[[], None]:
    token, position = torch.tensor([[7]]).cuda(), torch.tensor([length]).cuda()
    cache = StaticCache(position, length + SPARE)
    mask = (torch.arange(length + SPARE) <= length).view(1, 1, 1, -1).cuda()

    @torch.no_grad()  # type: ignore[untyped-decorator]
    def step() -> Any:
        x = model.model.embed_tokens(token)
        angles = model.model.rotary_emb(x, position[None])
        for layer in model.model.layers:
            x = layer(x, attention_mask=mask, position_embeddings=angles, past_key_values=cache)
        return model.lm_head(model.model.norm(x))

    expected = [step() for _ in range(3)][-1]
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        logits = step()

    def replay(keep: object = step) -> None:
        graph.replay()
        torch.cuda.synchronize()

    replay()
    assert relative_error(logits.float().cpu().numpy(), expected.float().cpu().numpy()) < 1e-2
    return replay


def compare(net: ferrule.Network, oracle: ferrule.Network, model: Any, length: int) -> bool:
    """Ferrule's time includes bringing the logits to the host, and PyTorch's does not."""
    for each in net, oracle:
        each.reset()
        each.run(token_feeds(NAMES, range(length - 2), 0))
    error = max(
        relative_error(
            *(each.run(token_feeds(NAMES, [7], past))["logits"] for each in (net, oracle))
        )
        for past in (length - 2, length - 1)
    )
    feeds = token_feeds(NAMES, [7], length)

    def step() -> None:
        net.run(feeds)
        net.rewind(length)

    ours, theirs = (
        1000 * median(turn) for turn in time_in_turns([step, capture(model, length)], 1)
    )
    before = net.counters()["opencl.launches"]
    step()
    launches = net.counters()["opencl.launches"] - before
    print(
        f"after {length:4} tokens: {ours:.3f} ms, PyTorch {theirs:.3f} ms, {theirs / ours:.2f}x, "
        f"error {error:.1e}, {launches} launches"
    )
    return error < 1e-4


def show_memory(net: ferrule.Network, file_bytes: int) -> None:
    """As the driver counts it. A network of open shapes takes none until it first runs."""
    free = [torch.cuda.mem_get_info()[0]]
    for past in range(2):
        net.run(token_feeds(NAMES, [7], past))
        free.append(torch.cuda.mem_get_info()[0])
    cache = net.counters()["cache_bytes"]
    print(
        f"on the device it takes {(free[0] - free[1]) / file_bytes:.2f} times its file, and then "
        f"{(free[1] - free[2]) / 1e6:.0f} MB for a cache of {cache / 1e6:.0f}"
    )


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        path = decoders.save(SHAPE, Path(folder) / "decoder.onnx")
        size = sum(file.stat().st_size for file in Path(folder).iterdir())
        options = {"carry": "auto", "quantise_inputs": "never"}
        net, oracle = (ferrule.load(path, [name], options=options) for name in ("opencl", "cpu"))
        show_memory(net, size)
        model = llama()
        results = [compare(net, oracle, model, length) for length in LENGTHS]
        print("on", net.explain()["backends"][0]["device"])
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
