"""`bench` and `profile` on a language model."""

import pytest

import decoders


@pytest.fixture
def model(tmp_path):
    return decoders.save(decoders.CONFIGS["tiny_llama"], tmp_path / "model.onnx")


def test_bench_decodes_after_a_prompt(cli, model):
    report = cli.json("bench", model, "--prompt", 40, "--decode", 30, "--runs", 2)
    assert report["runs"] == 2
    assert report["counters"]["cache_length"] == 70
    assert report["later_plans_built"] == report["later_weights_packed"] == 0
    parts = [report[key] for key in ("load_ms", "prepare_ms", "first_run_ms")]
    assert report["first_token_ms"] == pytest.approx(sum(parts), rel=1e-3)


def test_inputs_that_are_not_given_make_a_first_step(cli, model):
    for seed in range(3):
        inputs = cli.json("bench", model, "--runs", 1, "--seed", seed)["inputs"]
        assert [each["shape"] for each in inputs[1:3]] == [[1, 1], [1, 2, 0, 32]]


def test_profile_counts_weights_as_they_are_stored(cli, model):
    steps = cli.json("profile", model, "--runs", 1, "--prompt", 1)["layers"]
    products = [step for step in steps if "blocks" in step["kernel"]]
    assert products
    assert all(step["macs"] / 2 < step["bytes"] < step["macs"] for step in products)


def test_profile_shows_a_step_or_else_the_prompt(cli, model):
    def products(*flags):
        steps = cli.json("profile", model, "--runs", 1, *flags)["layers"]
        return sum(step["macs"] for step in steps if "attention" not in step["kernel"])

    assert products("--prompt", 40) == 40 * products("--prompt", 40, "--decode", 3) > 0
