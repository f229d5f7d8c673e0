"""What a network is made from: an open model and some options. The path is read only once."""

from typing import NamedTuple

from ferrule import _core


class Metadata(NamedTuple):
    producer: str
    domain: str
    description: str
    version: int | None
    keys: list[str]
    values: list[str]


class DeclaredGraph(NamedTuple):
    name: str
    description: str
    tensor_count: int
    inputs: list[int]
    outputs: list[int]
    defaults: list[int]


class DeclaredSignature(NamedTuple):
    name: str
    graph: int
    input_names: list[str]
    inputs: list[int]
    output_names: list[str]
    outputs: list[int]


class DeclaredTensor(NamedTuple):
    name: str
    type_code: int
    dims: list[int]
    example_dims: list[int]
    dim_names: list[str]
    scale_axis: int
    scales: list[float]
    zero_points: list[int]


class Model:
    """An open model, with what its file declares, as ferrule/metadata.h gives that."""

    def __init__(self, source: bytes, is_path: bool, options: dict[bytes, bytes]) -> None:
        self.core = _core.Model(source, is_path, options)
        self.format = self.core.format()
        self._contents = None if is_path else source

    def contents(self) -> bytes:
        """Bytes that hold all of it, external weights included."""
        return self._contents or self.core.saved_bytes()

    def metadata(self) -> Metadata:
        return Metadata(*self.core.metadata())

    def graphs(self) -> list[DeclaredGraph]:
        return [DeclaredGraph(*graph) for graph in self.core.graphs()]

    def signatures(self) -> list[DeclaredSignature]:
        return [DeclaredSignature(*signature) for signature in self.core.signatures()]

    def tensor(self, graph: int, index: int) -> DeclaredTensor:
        return DeclaredTensor(*self.core.tensor(graph, index))


class Origin(NamedTuple):
    model: Model
    options: dict[bytes, bytes]

    def open(self) -> _core.Network:
        return _core.Network(self.model.core, self.options)
