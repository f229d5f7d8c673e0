"""Builds a wheel that PyPI takes, for any of its platforms, and has auditwheel check it.

    python scripts/build_wheel.py manylinux_aarch64

`make wheel-PLATFORM` runs this, in an environment that has scripts/requirements-wheels.txt. The
compiler is the system's GCC for that processor, as in any other build. Only the C library differs:
the headers and link stubs of an old glibc, or of musl, come from the package ziglang.
"""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
TOOLS = Path(sys.executable).parent
GLIBC_MINOR = 28  # as NumPy's own wheels have it


class Machine(NamedTuple):
    purpose: str  # for scripts/install-packages
    triplet: str
    musl_loader: str
    musl_soname: str  # as Alpine has it


MACHINES = {
    "x86_64": Machine("x86_64", "x86_64-linux-gnu", "ld-musl-x86_64", "libc.musl-x86_64"),
    "aarch64": Machine("aarch64", "aarch64-linux-gnu", "ld-musl-aarch64", "libc.musl-aarch64"),
    "armv7l": Machine("armhf", "arm-linux-gnueabihf", "ld-musl-armhf", "libc.musl-armv7"),
}
FAMILIES = ("manylinux", "musllinux")


def run(*command: str | Path, **variables: str) -> None:
    path = f"{TOOLS}:{os.environ['PATH']}"
    if status := subprocess.call(command, cwd=ROOT, env=os.environ | variables | {"PATH": path}):
        sys.exit(status)


def lay_out_libc(target: str, folder: Path) -> list[str]:
    """Leaves what a linker needs of a C library in the folder, and gives its headers' folders."""
    zig, cache = [sys.executable, "-m", "ziglang"], folder / "zig"
    cache.mkdir(parents=True)
    # Zig makes them for a program, and leaves them in its cache.
    (cache / "main.c").write_text("int main(void) { return 0; }\n")
    how = ["-target", target, "-lc", "-dynamic", "-fPIE", "-fno-compiler-rt", "-OReleaseSmall"]
    where = [
        f"-femit-bin={cache}/main",
        "--cache-dir",
        str(cache),
        "--global-cache-dir",
        str(cache),
    ]
    run(*zig, "build-exe", *how, cache / "main.c", *where)
    for pattern in ("Scrt1.o", "lib*.so*", "libc_nonshared.a"):
        for path in cache.glob(f"o/*/{pattern}"):
            shutil.copy(path, folder)
    shutil.rmtree(cache)
    includes = [*zig, "libc", "-includes", "-target", target]
    return list(map(os.path.abspath, subprocess.check_output(includes, text=True).splitlines()))


def glibc_flags(machine: Machine, folder: Path) -> tuple[list[str], list[str]]:
    """The compiler's flags and the linker's."""
    headers = lay_out_libc(f"{machine.triplet}.2.{GLIBC_MINOR}", folder)
    (loader,) = folder.glob("libld.so.*")
    # Such a glibc keeps its threads and dlopen in libraries of their own.
    extras = f"libpthread.so.0 libdl.so.2 librt.so.1 {loader.name}"
    (folder / "libc.so").write_text(f"GROUP(libc.so.6 libc_nonshared.a AS_NEEDED({extras}))\n")
    for name in ("libm.so.6", "libdl.so.2", "libpthread.so.0"):
        (folder / name).with_suffix("").symlink_to(name)
    return [f"-D__GLIBC_MINOR__={GLIBC_MINOR}", *(f"-idirafter{path}" for path in headers)], []


def musl_flags(machine: Machine, folder: Path) -> tuple[list[str], list[str]]:
    headers = lay_out_libc(machine.triplet.replace("gnu", "musl"), folder)
    run("patchelf", "--set-soname", f"{machine.musl_soname}.so.1", folder / "libc.so")
    (folder / f"{machine.musl_soname}.so.1").symlink_to("libc.so")
    for name in ("libm.a", "libdl.a", "libpthread.a"):  # musl has them all in one
        (folder / name).write_text("!<arch>\n")
    loader = f"-Wl,--dynamic-linker=/lib/{machine.musl_loader}.so.1"
    return [f"-idirafter{path}" for path in headers], [loader]


def gather_notices(root: Path, file: Path) -> Path:
    """The licences of the decoders that are linked into the command."""
    texts = ["The command is based in part on the work of the Independent JPEG Group.\n"]
    for package in ("libjpeg*-dev", "libpng-dev", "zlib1g-dev"):
        texts += [path.read_text() for path in root.glob(f"usr/share/doc/{package}/copyright")]
    file.write_text("\n".join(texts))
    return file


def cmake_settings(family: str, machine: Machine, root: Path, libc: Path) -> dict[str, object]:
    compiler = f"{machine.triplet}-gcc"
    own_headers = subprocess.check_output([compiler, "-print-file-name=include"], text=True).strip()
    compiling, linking = (glibc_flags if family == "manylinux" else musl_flags)(machine, libc)
    compiling += ["-nostdinc", f"-isystem{own_headers}", f"-idirafter{root}/usr/include"]
    linking += [f"-B{libc}", f"-L{libc}", f"-Wl,-rpath-link,{libc}", "-static-libgcc"]
    return {
        "CMAKE_SYSTEM_NAME": "Linux",
        "CMAKE_C_COMPILER": compiler,
        "CMAKE_C_FLAGS": shlex.join(compiling),
        "CMAKE_EXE_LINKER_FLAGS": shlex.join(linking),
        "CMAKE_MODULE_LINKER_FLAGS": shlex.join(linking),
        "CMAKE_SHARED_LINKER_FLAGS": shlex.join([*linking, "-Wl,--no-undefined"]),
        "CMAKE_FIND_ROOT_PATH": root,
        "CMAKE_FIND_ROOT_PATH_MODE_INCLUDE": "ONLY",
        "CMAKE_FIND_ROOT_PATH_MODE_LIBRARY": "ONLY",
        "CMAKE_LIBRARY_ARCHITECTURE": machine.triplet,
        "Python_INCLUDE_DIR": min(root.glob("usr/include/python3.*")),
        # The system's archives of these are compiled for glibc.
        "CMAKE_DISABLE_FIND_PACKAGE_PNG": family == "musllinux",
        "CMAKE_DISABLE_FIND_PACKAGE_JPEG": family == "musllinux",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("platform", choices=[f"{a}_{b}" for a in FAMILIES for b in MACHINES])
    parser.add_argument("--dist", type=Path, default=ROOT / "dist", help="where it goes")
    arguments = parser.parse_args()
    family, name = arguments.platform.split("_", 1)
    machine, work = MACHINES[name], ROOT / "build/wheels" / arguments.platform
    root = ROOT / "build/wheels" / machine.triplet
    run("scripts/install-packages", "build", machine.purpose)
    run("scripts/unpack-target-libraries", machine.triplet, root)
    if not any(root.glob("usr/include/python3.*")):
        sys.exit(f"{root} lacks Python's headers for {machine.triplet}")

    shutil.rmtree(work, ignore_errors=True)  # no setting of an earlier build may linger
    settings = cmake_settings(family, machine, root, work / "libc")
    if family == "manylinux":
        settings["FERRULE_NOTICES"] = gather_notices(root, work / "NOTICES.txt")
    run(
        *[sys.executable, "-m", "pip", "wheel", "--no-deps", "--no-build-isolation", "."],
        f"--wheel-dir={work}/unchecked",
        f"--config-settings=build-dir={work}/cmake",
        *[f"--config-settings=cmake.define.{key}={value}" for key, value in settings.items()],
        _PYTHON_HOST_PLATFORM=f"linux-{name}",
    )
    (wheel,) = work.glob("unchecked/*.whl")
    run("auditwheel", "repair", "--wheel-dir", arguments.dist.resolve(), wheel)


if __name__ == "__main__":
    main()
