from typing import Any, final

from numpy.typing import NDArray

from ferrule._arrays import Description, Inputs, Shape

version: str

@final
class Network:
    inputs: tuple[Description, ...]
    outputs: tuple[Description, ...]
    format: str
    loops: bool
    def __new__(cls, source: bytes, is_path: bool, options: dict[bytes, bytes], /) -> Network: ...
    def backends(self) -> dict[str, str]: ...

@final
class Runner:
    def __new__(cls, network: Network, /) -> Runner: ...
    def run(
        self,
        inputs: Inputs,
        interruptible: bool,
        events: list[Any] | None,
        targets: tuple[NDArray[Any] | None, ...] | None,
        /,
    ) -> dict[str, NDArray[Any]]: ...
    def prepare(self, shapes: tuple[tuple[int, ...], ...], /) -> tuple[Shape, ...]: ...
    def reset(self) -> None: ...
    def release(self) -> None: ...
    def cancel(self) -> None: ...
    def explain(self) -> str: ...
    def counters(self) -> dict[str, int]: ...
