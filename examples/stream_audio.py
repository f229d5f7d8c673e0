"""Finds speech in a stream of sound with Silero's voice detector, 32 ms at a time.

arecord -f S16_LE -r 16000 -t raw | python stream_audio.py silero_vad.onnx
"""

import sys

import numpy as np

import ferrule

RATE = 16000
STEP = 512
CONTEXT = 64  # samples of the step before, which the model also hears
PAUSE = 0.35  # seconds of quiet that end speech


def main(model: str) -> None:
    runner = ferrule.load(model, threads=1).runner()
    window = np.zeros((1, CONTEXT + STEP), np.float32)
    chance = np.zeros((1, 1), np.float32)
    # The model reads its state from one array and writes it to the other, and then they swap.
    state, next_state = np.zeros((2, 2, 1, 128), np.float32)
    speaking, seconds, heard = False, 0.0, -PAUSE

    while len(chunk := sys.stdin.buffer.read(2 * STEP)) == 2 * STEP:
        window[0, :CONTEXT] = window[0, -CONTEXT:]
        window[0, CONTEXT:] = np.frombuffer(chunk, "<i2") / 32768
        runner.run([window, state, RATE], out=[chance, next_state])
        state, next_state = next_state, state
        heard = seconds if chance.item() > 0.5 else heard
        if speaking != (seconds - heard < PAUSE):
            speaking = not speaking
            print(f"{seconds:.2f} s: speech {'starts' if speaking else 'ends'}", flush=True)
        seconds += STEP / RATE


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(f"usage: {sys.argv[0]} MODEL < SAMPLES")
    main(sys.argv[1])
