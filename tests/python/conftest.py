import os
import signal
from pathlib import Path

import pytest

from checkout import BUILD

# So that a failure in one of these shows its values.
pytest.register_assert_rewrite("cli_support", "corpus", "onnx_oracle", "pins", "tosa_oracle")

BACKEND_LISTS = ["ref", "cpu,ref"]
# The test_*_pitfalls.py files also run on these. One may be a pytest.param, to give it marks.
PITFALL_LISTS = [
    "cpu",
    pytest.param("opencl", marks=pytest.mark.full),
    "tosa,ref",
]


def pytest_addoption(parser):
    parser.addoption("--seeds", type=Path, help="keep the small files that the tests make here")
    parser.addoption("--full", action="store_true", help="also run the tests marked `full`")
    parser.addoption(
        "--backends",
        action="append",
        metavar="LIST",
        help="run the tests that take a list of backends on this one, not on the usual ones",
    )


def pytest_configure(config):
    # A shell starts a background job with SIGINT ignored, and some tests press Ctrl-C.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if folder := config.getoption("--seeds"):
        from seeds import Keeper

        config.pluginmanager.register(Keeper(folder.resolve()))


def pytest_generate_tests(metafunc):
    if "backends" in metafunc.fixturenames:
        more = PITFALL_LISTS if metafunc.module.__name__.endswith("_pitfalls") else []
        lists = metafunc.config.getoption("--backends") or BACKEND_LISTS + more
        metafunc.parametrize("backends", lists, indirect=True, scope="session")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--full"):
        return
    config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("full")])
    items[:] = [item for item in items if not item.get_closest_marker("full")]


@pytest.fixture(scope="session")
def corpus():
    """The folder that holds models/, inputs/ and labels/."""
    folder = os.environ.get("FERRULE_CORPUS")
    if not folder:
        pytest.skip("FERRULE_CORPUS does not name the model corpus")
    path = Path(folder).resolve()
    if not (path / "models").is_dir():
        pytest.skip(f"FERRULE_CORPUS is {folder}, which has no models/")
    return path


@pytest.fixture(scope="session")
def backends(request):
    """Each list of backends on which every model must give the right answer."""
    return request.param.split(",")


@pytest.fixture(scope="session")
def build_dir():
    """The build tree under test, which holds the command line, the library and test plug-ins."""
    return BUILD


@pytest.fixture
def cli(build_dir, tmp_path):
    """The command line, run in a folder of the test's own."""
    from cli_support import Command

    return Command(build_dir, tmp_path)
