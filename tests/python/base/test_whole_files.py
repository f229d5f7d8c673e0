"""What the command writes is whole or not there, whatever happens meanwhile."""

import os
import resource
import shutil
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx import helper

EARLIER = b"the earlier file"
# Each writes out/output_0.npy.
WRITERS = [
    "run model.onnx -o out",
    "save model.onnx -o out/output_0.npy",
    "export model.onnx -o out/output_0.npy",
    "explain model.onnx --dot out/output_0.npy",
    "profile model.onnx -t 1 --runs 1 --trace out/output_0.npy",
    "execute-network -m model.onnx -N -w out/output_0.npy",
]


@pytest.fixture
def target(cli):
    cli.model(
        [helper.make_node("Relu", ["x"], ["y"])], [("x", "float32", [99])], [("y", "float32", [99])]
    )
    (cli.folder / "out").mkdir()
    (cli.folder / "out/output_0.npy").write_bytes(EARLIER)
    return cli.folder / "out/output_0.npy"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def files_of_at_most(size):
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


@pytest.mark.as_shipped
@pytest.mark.parametrize("words", WRITERS)
def test_a_write_that_fails_leaves_the_earlier_file(cli, target, words):
    message = cli(*words.split(), status=1, preexec_fn=files_of_at_most(50)).stderr
    assert "out/output_0.npy: cannot write" in message
    assert contents(target.parent) == {target.name: EARLIER}


@pytest.mark.parametrize("words", WRITERS[:2])
def test_a_full_disk_is_named(cli, target, words):
    """The disk has one page, and only this command sees it."""
    private = ["unshare", "-rm", "sh", "-c"]
    mount = "mount -t tmpfs -o size=1 none out"
    if (
        not shutil.which("unshare")
        or subprocess.run([*private, mount], cwd=cli.folder, check=False).returncode
    ):
        pytest.skip("no private file system can be mounted here")
    script = f'{mount} && echo earlier > out/output_0.npy && ! "$@" >&2 && ls -A out && cat out/*'
    command, cli.program = cli.program, private[0]
    done = cli(*private[1:], script, "sh", command, *words.split())
    assert "No space left on device" in done.stderr
    assert done.stdout.split() == ["output_0.npy", "earlier"]


@pytest.mark.as_shipped
def test_no_output_is_replaced_unless_all_can_be(cli, target):
    words = ["run", cli.echo("float32", ["n"], ["a", "b"]), "--shape", "b=100000", "-o", "out"]
    message = cli(*words, status=1, preexec_fn=files_of_at_most(4096)).stderr
    assert "out/output_1.npy: cannot write" in message
    assert contents(target.parent) == {target.name: EARLIER}


def test_a_kill_leaves_the_earlier_file(cli, target):
    """The second output goes to a pipe that is never emptied, so the kill comes midway."""
    os.mkfifo(pipe := target.with_name("output_1.npy"))
    words = [cli.program, "run", cli.echo("float32", [1000000], ["a", "b"]), "-o", "out"]
    with subprocess.Popen(words, cwd=cli.folder) as process, pipe.open("rb"):
        process.kill()
    assert target.read_bytes() == EARLIER
    assert sorted(target.parent.glob("[!.]*")) == [target, pipe]


def test_processes_at_once_leave_the_outputs_of_one(cli):
    model = cli.echo("int32", [1000], "abcdefgh")
    inputs = [cli.save(f"{n}.npy", np.full(1000, n, np.int32)) for n in range(6)]
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda path: cli("run", model, *["-i", path] * 8, "-o", "out"), inputs))
    outputs = np.stack([np.load(path) for path in (cli.folder / "out").iterdir()])
    assert outputs.shape == (8, 1000)
    assert len(np.unique(outputs)) == 1


@pytest.mark.parametrize("words", WRITERS[:2])
def test_a_link_is_followed_and_permissions_are_kept(cli, target, words):
    real = target.rename(cli.folder / "real")
    real.chmod(0o640)
    target.symlink_to(real)
    cli(*words.split())
    assert target.is_symlink()
    assert real.read_bytes() != EARLIER
    assert stat.S_IMODE(real.stat().st_mode) == 0o640


def test_standard_output_is_added_to_when_it_is_a_file(cli, target):
    (cli.folder / "stdout").symlink_to("/proc/self/fd/1")
    with target.open("ab") as log:
        words = [cli.program, "explain", "model.onnx", "--dot", "stdout"]
        subprocess.run(words, cwd=cli.folder, stdout=log, check=True)
    assert target.read_bytes().startswith(EARLIER + b"digraph")
