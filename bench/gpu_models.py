"""The networks of the GPU benchmark, with seeded weights, so that nothing is downloaded."""

from pathlib import Path
from typing import Any

import torch
import torchvision

TOKENS = 128


class Encoder(torch.nn.Module):  # type: ignore[misc]
    """BERT-base, from tokens and their mask to the last hidden state."""

    def __init__(self) -> None:
        import transformers

        super().__init__()
        self.bert = transformers.BertModel(transformers.BertConfig(), add_pooling_layer=False)

    def forward(self, tokens: Any, mask: Any) -> Any:
        # In this form the mask is used as it is. Transformers would otherwise read it on the host,
        # which a CUDA graph cannot do.
        hidden = self.bert.embeddings(tokens)
        addend = (1 - mask[:, None, None, :].to(hidden.dtype)) * -1e4
        return self.bert.encoder(hidden, attention_mask=addend)[0]


def example(name: str, batch: int) -> list[Any]:
    if name != "bert":
        return [torch.randn(batch, 3, 224, 224)]
    lengths = torch.randint(TOKENS // 2, TOKENS, (batch, 1))
    return [torch.randint(30000, (batch, TOKENS)), (torch.arange(TOKENS) < lengths).long()]


def make(name: str) -> Any:
    """`name` is "bert" or one of torchvision's. No layer's values are left to die away."""
    torch.manual_seed(0)
    if name == "bert":
        return Encoder().eval()
    model = getattr(torchvision.models, name)()
    for key, values in model.named_parameters():
        if key.endswith("layer_scale"):
            torch.nn.init.constant_(values, 0.2)
        elif values.ndim > 1 and not values.any():
            torch.nn.init.normal_(values, std=0.02)
    norms = [pair for pair in model.named_modules() if isinstance(pair[1], torch.nn.BatchNorm2d)]
    for key, module in norms:
        module.momentum = 1
        # As in a trained network, a block adds little to its input and cuts off little.
        torch.nn.init.constant_(module.weight, 0.2 if key.endswith("bn3") else 1)
        torch.nn.init.uniform_(module.bias, 0.5, 1.5)
    if norms:
        with torch.no_grad():
            model(*example(name, 8))
    return model.eval()


def export(name: str, model: Any, path: Path) -> None:
    inputs = example(name, 2)
    names = [f"x{index}" for index in range(len(inputs))]
    axes = {key: {0: "batch"} for key in names}
    torch.onnx.export(
        model, tuple(inputs), path, input_names=names, dynamic_axes=axes, dynamo=False
    )


def quantise(name: str, path: Path, quantised: Path) -> None:
    """To int8 with a scale for each channel, by ONNX Runtime's tool."""
    from onnxruntime import quantization

    feeds = iter([{"x0": example(name, 4)[0].numpy()}])

    class Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
        def get_next(self) -> Any:
            return next(feeds, None)

    quantization.quantize_static(path, quantised, Reader(), per_channel=True)
