"""Writes out the English speech in a WAV file with Whisper, half a minute at a time.

pip install tokenizers
optimum-cli export onnx -m openai/whisper-tiny whisper
python transcribe.py whisper speech.wav
"""

import contextlib
import json
import sys
import wave
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

import ferrule

RATE = 16000
CHUNK = 30 * RATE
WINDOW, HOP = 400, 160
PROMPT = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
MOST_TOKENS = 224  # of a chunk


def read_wav(path: str) -> NDArray[Any]:
    with contextlib.suppress(wave.Error, EOFError), wave.open(path) as file:
        if (file.getframerate(), file.getsampwidth()) == (RATE, 2):
            samples = np.frombuffer(file.readframes(file.getnframes()), "<i2")
            return samples.reshape(-1, file.getnchannels()).mean(1) / 32768
    sys.exit(f"{path} must have 16-bit samples at {RATE} Hz: sox {path} -b 16 -r {RATE} new.wav")


def mel_filters(bands: int) -> NDArray[Any]:
    """Triangles of equal area on Slaney's scale, which is linear up to 15 mels, or 1 kHz."""
    step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(RATE / 2000) / step, bands + 2)
    edges = np.where(mels < 15, mels * 1000 / 15, 1000 * np.exp((mels - 15) * step))
    hertz = np.fft.rfftfreq(WINDOW, 1 / RATE)
    corners = np.lib.stride_tricks.sliding_window_view(edges, 3)
    return np.array([np.interp(hertz, at, [0, 2 / (at[2] - at[0]), 0]) for at in corners])


def spectrogram(samples: NDArray[Any], bands: int) -> NDArray[Any]:
    padded = np.pad(np.pad(samples, (0, CHUNK - len(samples))), WINDOW // 2, "reflect")
    frames = np.lib.stride_tricks.sliding_window_view(padded, WINDOW)[:-1:HOP]
    power = np.abs(np.fft.rfft(frames * np.hanning(WINDOW + 1)[:-1])) ** 2
    levels = np.log10(np.maximum(mel_filters(bands) @ power.T, 1e-10))
    return (np.maximum(levels, levels.max() - 8) / 4 + 1).astype(np.float32)


def decode(decoder: ferrule.Network, heard: NDArray[Any], prompt: list[int], end: int) -> list[int]:
    """The first step also puts the keys and values of what was heard into the cache."""
    decoder.reset()
    written: list[int] = []
    while len(written) < MOST_TOKENS:
        feeds = {
            "input_ids": np.array([written[-1:] or prompt]),
            "encoder_hidden_states": heard,
            "use_cache_branch": np.array([bool(written)]),
        }
        # The tokens after `end` are for tasks and times.
        token = int(decoder.run(feeds)["logits"][0, -1, : end + 1].argmax())
        if token == end:
            break
        written.append(token)
    return written


def main(folder: Path, samples: NDArray[Any]) -> None:
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    bands = json.loads((folder / "config.json").read_text())["num_mel_bins"]
    encoder = ferrule.load(folder / "encoder_model.onnx")
    decoder = ferrule.load(folder / "decoder_model_merged.onnx", options={"carry": "auto"})
    *prompt, end = map(tokenizer.token_to_id, [*PROMPT, "<|endoftext|>"])
    for first in range(0, len(samples), CHUNK):
        features = spectrogram(samples[first : first + CHUNK], bands)
        heard = encoder.run([features[None]])["last_hidden_state"]
        print(tokenizer.decode(decode(decoder, heard, prompt, end)).strip(), flush=True)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(f"usage: {sys.argv[0]} FOLDER SPEECH.wav")
    main(Path(sys.argv[1]), read_wav(sys.argv[2]))
