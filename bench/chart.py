"""Draws each model's speed against its peer as bars, in SVG."""

from bench.measure import Result
from bench.report import MOST_COUNTED_SPEED

_COLOURS = ["#2a6fb0", "#e08a1e", "#3d9a5b", "#8b5fb8"]
_LEFT, _TOP, _MARGIN = 330, 40, 50
_UNIT, _BAR, _GAP = 150, 9, 7


def _text(x: float, y: float, words: str, anchor: str = "start", size: int = 12) -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" font-size="{size}">{words}</text>'


def _box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.0f}" height="{height}" fill="{colour}"/>'


def draw(tables: list[list[Result]]) -> str:
    """There is a table for each count of threads, with the same models in each."""
    pitch = _BAR * len(tables) + _GAP
    bottom = _TOP + pitch * len(tables[0])
    width, height = _LEFT + _UNIT * MOST_COUNTED_SPEED + _MARGIN, bottom + _MARGIN
    parts = [_box(0, 0, width, height, "white")]
    for row, result in enumerate(tables[0]):
        parts.append(_text(_LEFT - 8, _TOP + (row + 0.5) * pitch, result.model, "end"))
    for index, table in enumerate(tables):
        colour, threads = _COLOURS[index % len(_COLOURS)], table[0].threads
        key = _LEFT + 100 * index
        parts.append(_box(key, 14, 20, _BAR, colour))
        parts.append(_text(key + 25, 23, f"{threads} thread{'s' if threads > 1 else ''}"))
        for row, result in enumerate(table):
            top = _TOP + row * pitch + index * _BAR
            length = _UNIT * min(result.speed, MOST_COUNTED_SPEED)
            parts.append(_box(_LEFT, top, length, _BAR - 1, colour))
            parts.append(_text(_LEFT + length + 4, top + _BAR - 1, f"{result.speed:.2f}", size=9))
    parts.append(_box(_LEFT + _UNIT, _TOP - 4, 1, bottom - _TOP + 4, "black"))
    for speed in range(MOST_COUNTED_SPEED + 1):
        parts.append(_text(_LEFT + _UNIT * speed, bottom + 14, f"{speed}x", "middle"))
    caption = "Ferrule's speed, where LiteRT's (.tflite) or ONNX Runtime's (.onnx) is 1"
    parts.append(_text(_LEFT, bottom + 36, caption))
    size = f'width="{width}" height="{height}" viewBox="0 0 {width} {height}"'
    start = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif">'
    return "\n".join([start, *parts, "</svg>\n"])
