"""Published programs give their usual answers with only their peer's library replaced."""

import numpy as np
import pytest

import speech

pytestmark = [pytest.mark.full, pytest.mark.as_shipped]


@pytest.fixture(scope="module")
def programs(corpus, tmp_path_factory):
    return speech.Programs(corpus, tmp_path_factory.mktemp("speech"))


def answers_of(programs, name):
    ours, theirs = (programs.run(name, on_ferrule).answers for on_ferrule in (True, False))
    speech.assert_same_answers(name, ours, theirs)
    return ours


@pytest.mark.parametrize("name", ["pymicro_wakeword", "pyopen_wakeword"])
def test_each_wake_word_is_heard_in_its_turn(programs, name):
    chances = answers_of(programs, name)
    moments = [np.flatnonzero(chances[word] > 0.9) for word in speech.PHRASES]
    assert all(each.size for each in moments)
    assert (np.diff(np.concatenate(moments)) > 0).all()


def test_sherpa_onnx_finds_each_utterance(programs):
    segments = answers_of(programs, "sherpa_vad")["segments"]
    assert len(segments) == 1 + len(speech.PHRASES)
    assert 2 * speech.RATE < segments[0][0] < 3 * speech.RATE  # the recorded "yes"


def test_sherpa_onnx_transcribes_with_whisper(programs):
    text = str(answers_of(programs, "sherpa_whisper")["text"]).lower()
    assert "yes" in text
    assert "jarvis" in text


def test_sherpa_onnx_speaks_with_piper(programs):
    for samples in answers_of(programs, "sherpa_piper").values():
        assert len(samples) > speech.PIPER_RATE
        assert np.abs(samples).max() > 0.1
