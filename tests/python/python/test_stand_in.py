"""`ferrule.stand_in`, each time in a new process, and the packages that it is meant for."""

import json
import subprocess
import sys

import numpy as np
import pytest

import exports
from checkout import BUILD, DIGITS
from environments import packages_of, python_with, without
from tflite_samples import doubling


def answers(script, *arguments, python=sys.executable, packages=""):
    """What the script calls `result`."""
    code = f"import json, sys\n{script}\nprint(json.dumps(result))"
    variables = without() | {"PYTHONPATH": f"{BUILD / 'python'}:{packages}"}
    printed = subprocess.check_output([python, "-c", code, *arguments], env=variables)
    return json.loads(printed.splitlines()[-1])


def test_onnx_runtime_is_replaced():
    script = """if True:
        import importlib.metadata, importlib.util, pickle, ferrule
        ferrule.stand_in("onnxruntime")
        import onnxruntime as ort
        ferrule.stand_in("onnxruntime", backends=["ref"])
        from onnxruntime.capi.onnxruntime_pybind11_state import NoSuchFile
        from onnxruntime.transformers.io_binding_helper import TypeHelper
        session = pickle.loads(pickle.dumps(ort.InferenceSession(sys.argv[1])))
        try:
            ort.InferenceSession("absent.onnx")
        except NoSuchFile:
            result = [
                list(session._network.backends),
                session._model_path,
                TypeHelper.ort_type_to_numpy_type(session.get_inputs()[0].type).__name__,
                importlib.util.find_spec("onnxruntime").name,
                importlib.metadata.version("onnxruntime") == ort.__version__,
                "onnxruntime" in open("/proc/self/maps").read(),
            ]
    """
    assert answers(script, DIGITS) == [["ref"], str(DIGITS), "float32", "onnxruntime", True, False]


def test_litert_is_replaced(tmp_path):
    (tmp_path / "model.tflite").write_bytes(doubling())
    script = """if True:
        import ferrule, ferrule.litert
        ferrule.stand_in("litert", options={"backends": "none"})
        import tflite_runtime.interpreter as old
        from ai_edge_litert.interpreter import Interpreter
        result = [old.Interpreter is Interpreter]
        result.append(isinstance(Interpreter(sys.argv[1], options={}), ferrule.litert.Interpreter))
        try:
            Interpreter(sys.argv[1]).allocate_tensors()
        except ferrule.Error as error:
            result.append("unknown backend 'none'" in str(error))
    """
    assert answers(script, tmp_path / "model.tflite") == [True] * 3


def test_it_is_refused_once_the_peer_is_imported():
    import onnxruntime

    import ferrule

    with pytest.raises(ferrule.Error, match="onnxruntime has been imported already"):
        ferrule.stand_in("onnxruntime")
    assert sys.modules["onnxruntime"] is onnxruntime
    with pytest.raises(ferrule.Error, match="not 'tensorflow'"):
        ferrule.stand_in("tensorflow")


# All three share a process, since importing PyTorch takes longer than they do.
PACKAGES = """if True:
    if sys.argv[1] == "ferrule":
        import ferrule
        ferrule.stand_in("onnxruntime")
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType
    from huggingface_hub import snapshot_download
    from optimum.onnxruntime import ORTModelForCausalLM
    from sentence_transformers import SentenceTransformer
    from transformers import AutoTokenizer

    texts = ["A ferrule keeps the end of a stick from splitting.", "Short.", "Grüße " * 40]
    minilm = snapshot_download(
        "Xenova/all-MiniLM-L6-v2", allow_patterns=["onnx/model.onnx", "*.json", "vocab.txt"]
    )
    TextEmbedding.add_custom_model(
        "minilm", PoolingType.MEAN, True, ModelSource(hf="Xenova/all-MiniLM-L6-v2"), 384
    )
    embedder = TextEmbedding("minilm", specific_model_path=minilm, threads=1)
    result = {"fastembed": [vector.tolist() for vector in embedder.embed(texts)]}

    where = {"file_name": "onnx/model.onnx"}
    embedder = SentenceTransformer(minilm, backend="onnx", model_kwargs=where)
    result["sentence_transformers"] = embedder.encode(texts).tolist()

    tokenizer = AutoTokenizer.from_pretrained("distilbert/distilgpt2", padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    prompts = tokenizer(["Once upon a time, there was a", "Hi"], padding=True, return_tensors="pt")
    decoder = ORTModelForCausalLM.from_pretrained(sys.argv[2])
    for decoder.use_io_binding in (False, True):
        for beams in (1, 2):
            tokens = decoder.generate(**prompts, max_new_tokens=12, num_beams=beams)
            result.setdefault("optimum", []).append(tokens.tolist())
    result["has_peer"] = "onnxruntime_pybind11_state" in open("/proc/self/maps").read()
"""


@pytest.mark.full
@pytest.mark.as_shipped
def test_fastembed_sentence_transformers_and_optimum():
    where = {"python": python_with("export"), "packages": packages_of("embedding")}
    folder = exports.path("distilgpt2").parent
    ours, theirs = (answers(PACKAGES, name, folder, **where) for name in ("ferrule", "peer"))
    assert (ours["has_peer"], theirs["has_peer"]) == (False, True)
    for name in ("fastembed", "sentence_transformers"):
        assert np.shape(ours[name]) == (3, 384)
        np.testing.assert_allclose(ours[name], theirs[name], atol=2e-5)
    assert np.shape(ours["optimum"]) == (4, 2, 8 + 12)
    assert ours["optimum"] == theirs["optimum"]
