"""Published speech programs, run on their own C library or with Ferrule's copied over it."""

import shutil
import subprocess
import wave
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.signal import resample_poly

import exports
from checkout import BUILD
from corpus import model_path, relative_error, samples
from environments import python_with, without

LIBRARIES = {
    "pymicro_wakeword": "pymicro_wakeword/lib/libtensorflowlite_c.so",
    "pyopen_wakeword": "pyopen_wakeword/lib/libtensorflowlite_c.so",
    "sherpa_vad": "sherpa_onnx/lib/libonnxruntime.so",
    "sherpa_whisper": "sherpa_onnx/lib/libonnxruntime.so",
    "sherpa_piper": "sherpa_onnx/lib/libonnxruntime.so",
}
# Phonemes, as Piper takes them.
# ruff: noqa: RUF001
PHRASES = {
    "alexa": "ɐlˈɛksə.",
    "hey_jarvis": "hˈeɪ dʒˈɑːɹvɪs.",
    "hey_mycroft": "hˈeɪ mˈaɪkɹɔft.",
    "okay_nabu": "ˌoʊkˈeɪ nˈɑːbuː.",
}
SENTENCES = [
    "ðə kˈɛɾəl hɐz bˈɔɪld.",
    "ɪt wɪl ɹˈeɪn ðɪs ˌæftɚnˈuːn, sˌoʊ tˈeɪk ɐ kˈoʊt.",
    "tˈɜːnɪŋ ˈɔf ðə lˈaɪts ɪnðə kˈɪtʃən ænd ðə hˈɔːl.",
]
RATE, PIPER_RATE = 16000, 22050
# microWakeWord's models are int8, where runtimes may differ by a step in each layer. Its answers
# come in steps of 1/256.
_TOLERANCES = {"pymicro_wakeword": 8 / 256, "pyopen_wakeword": 1e-4, "sherpa_vad": 0}


class Outcome(NamedTuple):
    answers: dict[str, NDArray[Any]]
    seconds: float  # of processor time
    working_seconds: float  # those after loading


def site_packages() -> Path:
    (folder,) = python_with("speech").parents[1].glob("lib/*/site-packages")
    return folder


class Programs:
    """The programs, with a recording for those that listen. It keeps its files in `folder`."""

    def __init__(self, corpus: Path, folder: Path) -> None:
        self._folder, self._python = folder, python_with("speech")
        for library in map(Path, set(LIBRARIES.values())):
            for package in site_packages().glob(library.parts[0] + "*"):
                shutil.copytree(package, folder / "replaced" / package.name)
            shutil.copyfile(BUILD / "dropin" / library.name, folder / "replaced" / library)
        voice, recording = exports.path("piper_for_sherpa"), folder / "recording.wav"
        self._arguments: dict[str, list[str | Path]] = {
            "pymicro_wakeword": [recording],
            "pyopen_wakeword": [recording],
            "sherpa_vad": [recording, model_path(corpus, "silero_vad_f32.onnx")],
            "sherpa_whisper": [recording, exports.path("whisper_for_sherpa")],
            "sherpa_piper": [voice, *SENTENCES],
        }
        spoken = self._run("sherpa_piper", False, [voice, *PHRASES.values()]).answers
        words = [resample_poly(spoken[text], RATE, PIPER_RATE) for text in PHRASES.values()]
        _write_recording(recording, [samples(corpus, "yes.wav"), *words], corpus)

    def run(self, program: str, on_ferrule: bool) -> Outcome:
        return self._run(program, on_ferrule, self._arguments[program])

    def _run(self, program: str, on_ferrule: bool, arguments: list[str | Path]) -> Outcome:
        packages = self._folder / "replaced" if on_ferrule else site_packages()
        script, result = Path(__file__).with_name("speech_programs.py"), self._folder / "result.npz"
        environment = without("PYTHONPATH") | {"PYTHONPATH": str(packages)}
        command = [self._python, "-P", script, program, result, *arguments]
        subprocess.run(command, check=True, env=environment)
        with np.load(result) as file:
            answers = dict(file)
        assert str((packages / LIBRARIES[program]).resolve()) in str(answers.pop("maps"))
        return Outcome(answers, *answers.pop("seconds").tolist())


def _write_recording(path: Path, words: list[NDArray[Any]], corpus: Path) -> None:
    """The words, with two seconds of a recorded quiet room around each."""
    pause = np.tile(samples(corpus, "silence.wav"), 2)
    audio = np.concatenate([pause, *(part for word in words for part in (word, pause))])
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, RATE, 0, "NONE", ""))
        file.writeframes(np.clip(audio * 32768, -32768, 32767).astype("<i2").tobytes())


def assert_same_answers(
    program: str, ours: dict[str, NDArray[Any]], theirs: dict[str, NDArray[Any]]
) -> None:
    assert ours.keys() == theirs.keys()
    for key, expected in theirs.items():
        assert expected.size, key
        if program == "sherpa_piper":
            assert relative_error(ours[key], expected) < 1e-3, key
        elif program == "sherpa_whisper":
            assert ours[key] == expected
        else:
            np.testing.assert_allclose(ours[key], expected, 0, _TOLERANCES[program], err_msg=key)
