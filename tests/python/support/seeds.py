"""Keeps the small files that the tests make, in a folder for each format, to seed the fuzzers."""

import hashlib

import pytest

import ferrule

LARGEST = 8192
ONNX_FIRST_BYTE = 8
MARKS = {
    b"TFL3": "tflite",
    b"TOSA": "tosa",
    b"\x89FRL": "saved",
    b"\x93NUM": "npy",
    b"RIFF": "wav",
}
SUFFIXES = {".onnx": "onnx", ".txt": "text", ".csv": "text"}


class Keeper:
    """A pytest plug-in. It sees what loads from bytes, and what a test leaves in its folder."""

    def __init__(self, folder):
        self.folder = folder
        self.load = ferrule.load
        ferrule.load = self.load_and_keep

    def keep(self, contents, otherwise):
        kind = MARKS.get(contents[:4]) or MARKS.get(contents[4:8]) or otherwise
        if kind:
            (self.folder / kind).mkdir(parents=True, exist_ok=True)
            (self.folder / kind / hashlib.sha1(contents).hexdigest()).write_bytes(contents)

    def load_and_keep(self, model, *arguments, **keywords):
        network = self.load(model, *arguments, **keywords)
        if isinstance(model, bytes) and len(model) <= LARGEST:
            self.keep(model, "onnx" if model[0] == ONNX_FIRST_BYTE else "armnn")
        return network

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_teardown(self, item):
        folder = (item.funcargs or {}).get("tmp_path")
        for path in folder.iterdir() if folder else []:
            if path.is_file() and path.stat().st_size <= LARGEST:
                self.keep(path.read_bytes(), SUFFIXES.get(path.suffix))
