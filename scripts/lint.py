"""Runs clang-format, clang-tidy, ruff and mypy on the named files and folders, or on everything."""

import argparse
import json
import os
import re
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# For what no build compiles, such as the examples.
PLAIN_FLAGS = ["-std=gnu11", "-D_GNU_SOURCE", f"-I{ROOT}/include", f"-I{ROOT}/src"]
PLAIN_FLAGS += ["-isystem", sysconfig.get_path("include")]

Command = list[str]


def find_files(paths: list[str]) -> list[str]:
    """What git tracks, or would if it were added."""
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", "--", *paths]
    names = subprocess.check_output(listing, text=True).split("\0")
    return [name for name in names if Path(name).is_file()]


def database_for_clang(build: Path) -> Path:
    """A folder with the build's commands, less the GCC optimisation flags that Clang refuses."""
    commands = (build / "compile_commands.json").read_text()
    (build / "lint").mkdir(exist_ok=True)
    commands = re.sub(r" -(fno-tree|mstringop)-\S+", "", commands)
    (build / "lint" / "compile_commands.json").write_text(commands)
    return build / "lint"


def tidy_commands(sources: list[str], builds: list[Path]) -> list[Command]:
    """Each source is read with the flags of the first build that compiles it."""
    build_of: dict[Path, Path] = {}
    for build in map(database_for_clang, reversed(builds)):
        entries = json.loads((build / "compile_commands.json").read_text())
        build_of |= {Path(entry["file"]).resolve(): build for entry in entries}

    def command(source: str) -> Command:
        build = build_of.get(Path(source).resolve())
        flags = ["-p", str(build)] if build else ["--", *PLAIN_FLAGS]
        return ["clang-tidy", "--quiet", "--extra-arg=-Wno-unknown-warning-option", source, *flags]

    return [command(source) for source in sources]


def plan(files: list[str], builds: list[Path]) -> list[Command]:
    c_files = [name for name in files if name.endswith((".c", ".h"))]
    python_files = [name for name in files if name.endswith((".py", ".pyi"))]
    commands = []
    if python_files:
        commands.append([sys.executable, "-m", "ruff", "check", *python_files])
        commands.append([sys.executable, "-m", "ruff", "format", "--diff", *python_files])
    if not all(name.startswith("tests/") for name in python_files):
        commands.append([sys.executable, "-m", "mypy"])
    if c_files:
        commands.append(["clang-format", "--dry-run", "--Werror", *c_files])
    return commands + tidy_commands([name for name in c_files if name.endswith(".c")], builds)


def passes(command: Command) -> bool:
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if result.returncode:
        print(result.stdout, end="", flush=True)
    return not result.returncode


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*")
    parser.add_argument("-p", dest="builds", type=Path, action="append", default=[])
    arguments = parser.parse_args()
    files = find_files(arguments.paths)
    if not files:
        parser.error("there are no such files")
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        outcomes = list(pool.map(passes, plan(files, arguments.builds)))
    print(f"lint: {outcomes.count(False)} of {len(outcomes)} checks found something")
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
