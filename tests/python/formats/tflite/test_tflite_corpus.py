"""The corpus's TFLite models against LiteRT's reference kernels, on real inputs."""

import functools

import numpy as np
import pytest

import ferrule
import tflite_oracle as oracle
from corpus import (
    MODELS,
    PHOTOS,
    QUANTISED_MODELS,
    TFLITE_MODELS,
    inputs,
    model_path,
    relative_error,
)
from tflite_builder import name_of, unpack
from tflite_checks import assert_like_litert, assert_matches, run

HYBRID = "kws_dscnn_hybrid.tflite"
QUANTISED = [name for name in TFLITE_MODELS if name in QUANTISED_MODELS]
FLOAT = [name for name in TFLITE_MODELS if name not in [*QUANTISED, HYBRID]]
SMALL = ("mobilenet_v1_025", "kws", "blazeface", "selfie")


def large_ones_in_full(names):
    return [
        pytest.param(name, marks=[] if name.startswith(SMALL) else pytest.mark.full)
        for name in names
    ]


@functools.lru_cache(maxsize=2)
def traced(corpus, name):
    """The unpacked model, and what LiteRT gives for each tensor."""
    model = model_path(corpus, name).read_bytes()
    return unpack(model), oracle.every_tensor(model, inputs(corpus, name))


def test_every_model_of_the_corpus_is_listed(corpus):
    assert sorted(path.name for path in (corpus / "models").iterdir()) == sorted(MODELS)


@pytest.mark.parametrize("name", FLOAT)
def test_float_models_match(corpus, backends, name):
    path, arrays = model_path(corpus, name), inputs(corpus, name)
    expected = oracle.run(oracle.with_builtins(path.read_bytes()), arrays)
    for actual, wanted in zip(run(path, arrays, backends), expected, strict=True):
        assert_matches(actual, wanted)


def test_the_lstm_keeps_its_state_in_each_runner_until_reset(corpus, backends):
    name = "lstm_mnist_f32.tflite"
    path, (digit,) = model_path(corpus, name), inputs(corpus, name)
    blank = np.zeros_like(digit)
    runs = [[digit], [blank], [digit.mT.copy()]]
    expected = oracle.run_many(path.read_bytes(), runs)
    assert expected[0][0].argmax() == 7
    network = ferrule.load(path, backends=backends)
    first, second = network.runner(), network.runner()
    for _ in range(2):
        for arrays, (wanted,) in zip(runs, expected, strict=True):
            assert_matches(*first.run(arrays).values(), wanted)
            first.release()
        first.reset()
    first.run([digit])
    (fresh,) = oracle.run(path.read_bytes(), [blank])
    assert relative_error(fresh, expected[1][0]) > 1e-3
    assert_matches(*second.run([blank]).values(), fresh)


def test_hybrid_model_is_within_two_per_cent(corpus, backends):
    path, arrays = model_path(corpus, HYBRID), inputs(corpus, HYBRID)
    (expected,) = oracle.run(path.read_bytes(), arrays, oracle.OPTIMISED)
    assert relative_error(run(path, arrays, backends)[0], expected) <= 0.02


@pytest.mark.parametrize("name", large_ones_in_full(QUANTISED))
def test_fixed_rounding_gives_the_reference_bits(corpus, backends, name):
    table, values = traced(corpus, name)
    outputs = run(model_path(corpus, name), inputs(corpus, name), backends, rounding="fixed")
    for actual, index in zip(outputs, table.subgraphs[0].outputs, strict=True):
        assert_matches(actual, values[index], place=f"tensor {index}")


@pytest.mark.parametrize("seed", range(3))
def test_fixed_rounding_gives_the_reference_bits_of_ten_dense_layers(corpus, backends, seed):
    (path,) = (corpus / "wider").rglob("ad01*.tflite")
    x = np.random.default_rng(seed).integers(-128, 128, (1, 640), np.int8)
    assert_like_litert(path.read_bytes(), [x], backends)


@pytest.mark.parametrize("rounding", ["float", "fixed"])
@pytest.mark.parametrize("name", large_ones_in_full(QUANTISED))
def test_each_layer_matches_on_the_oracles_inputs(corpus, backends, name, rounding):
    table, values = traced(corpus, name)
    for place, operator in enumerate(table.subgraphs[0].operators):
        kind = name_of(table, operator)
        steps = int(rounding == "float")
        outputs = run(*oracle.cut_out(table, operator, values), backends, rounding=rounding)
        for actual, index in zip(outputs, operator.outputs, strict=True):
            assert_matches(actual, values[index], steps, place=f"layer {place} ({kind})")


def test_mobilenet_names_every_photo(corpus):
    name = "mobilenet_v2_224_i8.tflite"
    labels = (corpus / "labels" / "imagenet_1001.txt").read_text().splitlines()
    network = ferrule.load(model_path(corpus, name))
    for photo, label in PHOTOS.items():
        (scores,) = network.run(inputs(corpus, name, photo)).values()
        assert labels[scores.argmax()] == label


def test_open_batch_runs_at_any_size(corpus, backends):
    name = "kws_dscnn_i8.tflite"
    network = ferrule.load(model_path(corpus, name), backends=backends)
    (one,) = inputs(corpus, name)
    rows = [one, one[:, ::-1].copy(), one[:, :, ::-1].copy()]
    alone = [next(iter(network.run([row]).values())) for row in rows]
    (together,) = network.run([np.concatenate(rows)]).values()
    np.testing.assert_array_equal(together, np.concatenate(alone))
