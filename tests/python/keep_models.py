"""A pytest plug-in that keeps the small models which the tests load, as seeds for the fuzzers."""

import hashlib
from pathlib import Path

import ferrule

LARGEST = 8192
IDENTIFIERS = {b"TFL3": "tflite", b"TOSA": "tosa"}


def pytest_addoption(parser):
    parser.addoption("--keep-models", type=Path, help="gets a folder for each format")


def pytest_configure(config):
    load = ferrule.load

    def load_and_keep(model, *arguments, **keywords):
        network = load(model, *arguments, **keywords)
        if isinstance(model, bytes) and len(model) <= LARGEST:
            folder = config.getoption("--keep-models") / IDENTIFIERS.get(model[4:8], "onnx")
            folder.mkdir(parents=True, exist_ok=True)
            (folder / hashlib.sha1(model).hexdigest()).write_bytes(model)
        return network

    ferrule.load = load_and_keep
