import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


@pytest.mark.full
def test_pip_installs_a_package_that_stands_alone(build_dir, tmp_path):
    """A plug-in, built elsewhere, must bind to the wheel's copy of the library."""
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}

    def run(*command):
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)

    run(sys.executable, "-m", "venv", "venv")
    python = tmp_path / "venv" / "bin" / "python"
    run(python, "-m", "pip", "install", ROOT)
    script = """if True:
        import sys, numpy, ferrule
        net = ferrule.load(sys.argv[1], ["npu", "cpu", "ref"], options={"plugins": sys.argv[2]})
        print(net.run([numpy.zeros((1, 1, 8, 8), "float32")])["probabilities"].sum())
        print(*{line.split()[-1] for line in open("/proc/self/maps") if "libferrule" in line})
    """
    plugin = build_dir / "tests" / "plugins" / "npu.so"
    total, library = run(python, "-c", script, ROOT / "demo" / "digits.onnx", plugin).split()
    assert float(total) == pytest.approx(1)
    package = Path(library).parent
    assert package.is_relative_to(tmp_path)
    assert {"libferrule.so.0", "_core.abi3.so", "_core.pyi", "py.typed"} <= {*os.listdir(package)}
