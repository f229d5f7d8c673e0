"""Published models on the `tosa` backend alone, and exported."""

import pytest

import ferrule
import tflite_oracle
import tosa_oracle
from corpus import inputs, model_path
from tflite_builder import pack, unpack
from tosa_oracle import assert_same, results_of

SMALL = ["kws_dscnn_i8.tflite", "kws_dscnn_i16.tflite", "mnist_f32.onnx"]
LARGE = [
    "mobilenet_v2_224_i8.tflite",
    "mobilenet_v2_224_u8.tflite",
    "mobilenet_v1_025_224_u8.tflite",
    "mobilenet_v1_025_224_f32.tflite",
    "blazeface_f16.tflite",
    "face_landmark_f16.tflite",
    "fastestdet_f32.onnx",
]
MODELS = SMALL + [pytest.param(name, marks=pytest.mark.full) for name in LARGE]
OF_8_BITS = [name for name in SMALL + LARGE if "8.tflite" in name]
MODELS += [pytest.param("movenet_lightning_i8.tflite", marks=pytest.mark.full)]


@pytest.mark.parametrize("model", MODELS)
def test_the_backend_alone_gives_the_results_of_ref(corpus, model):
    path, given = model_path(corpus, model), inputs(corpus, model)
    network = ferrule.load(path, backends=["tosa"])
    assert_same(network.run(given).values(), results_of(path, given, ["ref"]))
    assert [layer["kernel"] for layer in network.explain()["layers"]] == ["tosa graph"]


@pytest.mark.parametrize("model", MODELS)
def test_an_export_opens_again_with_the_same_ports_and_results(corpus, model, tmp_path):
    path, given = model_path(corpus, model), inputs(corpus, model)
    ferrule.export_tosa(path, tmp_path / "model.tosa")
    original, exported = ferrule.load(path), ferrule.load(tmp_path / "model.tosa")
    assert [port[:2] for port in exported.inputs] == [port[:2] for port in original.inputs]
    assert [port[:2] for port in exported.outputs] == [port[:2] for port in original.outputs]
    assert_same(exported.run(given).values(), results_of(path, given, ["ref"]))


@pytest.mark.parametrize("model", OF_8_BITS)
def test_an_8_bit_export_takes_the_same_kernels_on_cpu_alone(corpus, model, tmp_path):
    def kernels(path):
        network = ferrule.load(path, ["cpu"], options={"rounding": "fixed"})
        network.run(inputs(corpus, model))
        return [
            layer["kernel"] for layer in network.explain()["layers"] if layer["kernel"] != "view"
        ]

    ferrule.export_tosa(model_path(corpus, model), tmp_path / "model.tosa")
    borders = 4 * ("_u8" in model)  # of the graph, and of its mean pool
    assert (
        len(kernels(tmp_path / "model.tosa")) <= len(kernels(model_path(corpus, model))) + borders
    )


@pytest.mark.arm_tools
@pytest.mark.parametrize("model", MODELS)
def test_the_reference_model_gives_the_same_results(corpus, model, tmp_path):
    path, given = model_path(corpus, model), inputs(corpus, model)
    ferrule.export_tosa(path, tmp_path / "model.tosa")
    results = tosa_oracle.reference_results(tmp_path, {"model": given})
    assert_same(results["model"], results_of(path, given, ["ref"]))


@pytest.mark.arm_tools
@pytest.mark.full
@pytest.mark.parametrize("model", OF_8_BITS)
def test_vela_compiles_the_8_bit_exports(corpus, model, tmp_path):
    ferrule.export_tosa(model_path(corpus, model), tmp_path / "model.tosa")
    for accelerator in ("ethos-u55-128", "ethos-u85-256"):
        assert "CPU operators = 0" in tosa_oracle.vela_report(tmp_path / "model.tosa", accelerator)


@pytest.mark.arm_tools
@pytest.mark.full
def test_an_ssd_ends_before_its_post_processing(corpus, tmp_path):
    model = "ssd_mobilenet_v1_u8.tflite"
    path, given = model_path(corpus, model), inputs(corpus, model)
    ferrule.export_tosa(path, tmp_path / "model.tosa")
    exported = ferrule.load(tmp_path / "model.tosa").run(given)
    assert list(exported) == ["box_encodings", "scores"]
    table = unpack(path.read_bytes())
    table.subgraphs[0].outputs = table.subgraphs[0].operators.pop().inputs[:2]
    table.operatorCodes = [code for code in table.operatorCodes if not code.customCode]
    expected = tflite_oracle.run(pack(table), given)
    assert_same(exported.values(), expected)
    assert_same(tosa_oracle.reference_results(tmp_path, {"model": given})["model"], expected)
    assert "CPU operators = 0" in tosa_oracle.vela_report(tmp_path / "model.tosa", "ethos-u85-256")
