"""Uses one of the programs of scripts/requirements-speech.txt as its own examples do.

    python speech_programs.py PROGRAM RESULT.npz ARGUMENT...

It runs in that environment, and knows nothing of Ferrule. speech.py starts it.
"""

import sys
import time
import wave
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

Work = Callable[[], dict[str, Any]]

WAKE_WORDS = ["alexa", "hey_jarvis", "hey_mycroft", "okay_nabu"]


def chunks(recording: str, samples: int) -> list[bytes]:
    with wave.open(recording) as file:
        return [file.readframes(samples) for _ in range(file.getnframes() // samples)]


def pymicro_wakeword(recording: str) -> Work:
    from pymicro_wakeword import MicroWakeWord, MicroWakeWordFeatures, Model

    detectors = {word: MicroWakeWord.from_builtin(Model(word)) for word in WAKE_WORDS}
    front, audio = MicroWakeWordFeatures(), chunks(recording, 160)

    def work() -> dict[str, Any]:
        features = [each for chunk in audio for each in front.process_streaming(chunk)]
        return {
            word: [detector.process_streaming_prob(each) for each in features]
            for word, detector in detectors.items()
        }

    return work


def pyopen_wakeword(recording: str) -> Work:
    from pyopen_wakeword import Model, OpenWakeWord, OpenWakeWordFeatures

    detectors = {word: OpenWakeWord.from_builtin(Model(word)) for word in WAKE_WORDS}
    front, audio = OpenWakeWordFeatures.from_builtin(), chunks(recording, 1280)

    def work() -> dict[str, Any]:
        features = [each for chunk in audio for each in front.process_streaming(chunk)]
        return {
            word: [chance for each in features for chance in detector.process_streaming(each)]
            for word, detector in detectors.items()
        }

    return work


def sherpa_vad(recording: str, model: str) -> Work:
    import sherpa_onnx

    config = sherpa_onnx.VadModelConfig()
    config.silero_vad.model = model
    config.silero_vad.min_speech_duration = 0.1
    detector = sherpa_onnx.VoiceActivityDetector(config, buffer_size_in_seconds=100)
    audio = [np.frombuffer(chunk, "<i2") / np.float32(32768) for chunk in chunks(recording, 512)]

    def work() -> dict[str, Any]:
        for chunk in audio:
            detector.accept_waveform(chunk)
        detector.flush()
        segments = []
        while not detector.empty():
            segments.append((detector.front.start, len(detector.front.samples)))
            detector.pop()
        return {"segments": segments}

    return work


def sherpa_piper(model: str, *phrases: str) -> Work:
    """Speaks phonemes, with its noise off so that it repeats itself."""
    import sherpa_onnx

    voice = sherpa_onnx.OfflineTtsVitsModelConfig(
        model=model,
        tokens=str(Path(model).with_name("tokens.txt")),
        noise_scale=0,
        noise_scale_w=0,
    )
    config = sherpa_onnx.OfflineTtsConfig(sherpa_onnx.OfflineTtsModelConfig(vits=voice))
    speaker = sherpa_onnx.OfflineTts(config)

    def speak(phonemes: str) -> Any:
        request = sherpa_onnx.GenerationConfig()
        request.phoneme_codepoints = [list(map(ord, phonemes))]
        request.silence_scale = 1
        return speaker.generate(phonemes, request).samples

    return lambda: {phrase: speak(phrase) for phrase in phrases}


def sherpa_whisper(recording: str, encoder: str) -> Work:
    import sherpa_onnx

    others = (str(Path(encoder).with_name(name)) for name in ("decoder.onnx", "tokens.txt"))
    recogniser = sherpa_onnx.OfflineRecognizer.from_whisper(encoder, *others, language="en")
    audio = np.frombuffer(b"".join(chunks(recording, 160)), "<i2") / np.float32(32768)

    def work() -> dict[str, Any]:
        stream = recogniser.create_stream()
        stream.accept_waveform(16000, audio)
        recogniser.decode_stream(stream)
        return {"text": stream.result.text}

    return work


def main() -> None:
    program, result, *arguments = sys.argv[1:]
    start = time.process_time()
    work = globals()[program](*arguments)
    loaded = time.process_time()
    answers = work()
    seconds = [time.process_time() - since for since in (start, loaded)]
    np.savez(result, seconds=seconds, maps=Path("/proc/self/maps").read_text(), **answers)


if __name__ == "__main__":
    main()
