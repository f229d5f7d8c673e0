"""Writes WAV files in every coding."""

import struct

import numpy as np

# Every width holds these exactly.
SAMPLES = np.arange(-128, 128, 8) / 128


def wav(samples, bits=16, *, floats=False, extensible=False, order="<", rate=16000, size=None):
    frames = np.asarray(samples).reshape(len(samples), -1)
    width, channels = bits // 8, frames.shape[1]
    if floats:
        data = frames.astype(f"{order}f{width}").tobytes()
    else:
        whole = (frames * 2 ** (bits - 1)).astype(int).ravel() + (128 if bits == 8 else 0)
        end = "little" if order == "<" else "big"
        data = b"".join(int(value).to_bytes(width, end, signed=bits > 8) for value in whole)
    coding, frame = 3 if floats else 1, width * channels
    form = struct.pack(
        f"{order}HHIIHH",
        0xFFFE if extensible else coding,
        channels,
        rate,
        rate * frame,
        frame,
        bits,
    )
    if extensible:
        form += struct.pack(f"{order}HHIH14x", 22, bits, 0, coding)

    def chunk(name, body, length=None):
        claimed = struct.pack(f"{order}I", len(body) if length is None else length)
        return name + claimed + body + bytes(len(body) % 2)

    body = chunk(b"LIST", b"odd") + chunk(b"fmt ", form) + chunk(b"data", data, size)
    return chunk(b"RIFF" if order == "<" else b"RIFX", b"WAVE" + body)
