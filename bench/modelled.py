"""Models the AArch64 build's inner loops with llvm-mca. Nothing here is a measurement.

A loop's share is the time that its multiplications would take alone, in the same model, over the
time that the whole loop takes. docs/internals/cpu.md says how to read it.
"""

import argparse
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

LEAST_SHARE = 0.85
_ITERATIONS = 50
_MULTIPLY_ADDS = {"fmla.4s": 4, "fmla.8h": 8, "smlal.4s": 4, "sdot.4s": 16, "smmla.4s": 32}
_MULTIPLY_ADDS |= {"smlal.8h": 8, "smull.8h": 8}

Loop = list[str]


class Family(NamedTuple):
    """The products of one type at one level. Neither of the first two cores has i8mm."""

    level: str
    function: str
    title: str
    cores: tuple[str, ...] = ("cortex-a55", "neoverse-n1")
    fewest_held_vectors: int = 1
    widths: tuple[int, ...] = (4, 3, 2, 1)
    least_share: float = LEAST_SHARE
    marker: str = ""  # which the loop to model must hold


FAMILIES = [
    Family("neon", "gemm_f32_{}", "float32"),
    Family("neon", "attend", "attention", widths=(4,)),
    Family("neon", "gemm_q8_{}", "int8"),
    Family("fp16", "gemm_f32_{}", "float16"),
    Family("dotprod", "gemm_q8_{}", "int8"),
    Family("i8mm", "gemm_q8_{}", "int8", ("neoverse-n2", "neoverse-v1"), 4),
]

# Unpacking weights takes the same pipes as multiplying, so these loops have no share to reach. Each
# function has a loop for each number of bits; that of four shifts by four and by nothing else.
_FOUR_BITS = Family("", "", "", least_share=0, marker=r"(?s)^(?!.*ushr[^\n]*#(0x)?[268]\b).*ushr")
FAMILIES += [
    _FOUR_BITS._replace(level=level, function=function, title=title, cores=cores, widths=(width,))
    for level, function, title, cores, width in [
        ("neon", "block_row_q8", "int4 row", _FOUR_BITS.cores, 4),
        ("neon", "block_tile_q8", "int4", _FOUR_BITS.cores, 2),
        ("dotprod", "block_row_q8", "int4 row", _FOUR_BITS.cores, 4),
        ("dotprod", "block_tile_q8", "int4", _FOUR_BITS.cores, 4),
        ("i8mm", "block_tile_q8", "int4", ("neoverse-n2", "neoverse-v1"), 2),
    ]
]


def _run(*command: str | Path, text: str | None = None) -> str:
    return subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout


def _multiply_adds(instruction: str) -> int:
    found = re.match(r"([a-z]+)2?\s+v\d+(\.\w+)", instruction)
    return _MULTIPLY_ADDS.get(found[1] + found[2], 0) if found else 0


def _multiplications(loop: Loop) -> Loop:
    return [instruction for instruction in loop if _multiply_adds(instruction)]


def inner_loops(listing: str) -> Iterator[Loop]:
    """Each run of instructions whose only branch leads back to its start, and which multiplies."""
    block: dict[int, str] = {}
    for address, instruction in re.findall(r"^\s*(\w+):\s+(.+)$", listing, re.MULTILINE):
        branch = re.match(r"(b|b\.\w+|[ct]bn?z)\s.*?0x(\w+) <", instruction)
        block[int(address, 16)] = re.sub(r"0x\w+ <.*", ".", instruction)
        if not branch:
            continue
        start = int(branch[2], 16)
        loop = [text for place, text in block.items() if place >= start]
        if start in block and _multiplications(loop):
            yield loop
        block = {}


def count_spills(loop: Loop) -> int:
    """These loops have nothing to store, and nothing of theirs lies on the stack."""
    return sum(bool(re.match(r"st|.*\[(sp|x29)\b", instruction)) for instruction in loop)


def _cycles(loops: list[Loop], core: str) -> list[float]:
    text = "".join("\n".join(["# LLVM-MCA-BEGIN", *loop, "# LLVM-MCA-END\n"]) for loop in loops)
    flags = ["-mtriple=aarch64", f"-mcpu={core}", "-all-views=false", "-summary-view"]
    report = _run("llvm-mca-19", *flags, f"-iterations={_ITERATIONS}", text=text)
    return [int(total) / _ITERATIONS for total in re.findall(r"Total Cycles:\s+(\d+)", report)]


def _at_true_rate(loop: Loop) -> Loop:
    """Cortex-A55 issues one 128-bit fmla a cycle, as it does sdot, but its model allows two."""
    fmla = r"fmla\s+(v\d+)\.\w+, (v\d+)\.\w+, (v\d+)\..*"
    return [re.sub(fmla, r"sdot \1.4s, \2.16b, \3.4b[0]", instruction) for instruction in loop]


def model(loop: Loop, core: str, corrects: bool) -> tuple[float, float]:
    """Multiply-adds in a cycle, and the share."""
    timed = _at_true_rate(loop) if corrects and core == "cortex-a55" else loop
    whole, alone = _cycles([timed, _multiplications(timed)], core)
    return sum(map(_multiply_adds, loop)) / whole, alone / whole


def report(build: Path, family: Family, vectors: int, corrects: bool) -> bool:
    """Prints a row for the kernel's tallest tile. Spills count in every loop, tails too."""
    (file,) = build.glob(f"CMakeFiles/ferrule_static.dir/**/levels/{family.level}.c.o")
    flags = [f"--disassemble-symbols={family.function.format(vectors)}", "--no-show-raw-insn"]
    loops = list(inner_loops(_run("llvm-objdump-19", *flags, "--mattr=+all", file)))
    marked = [loop for loop in loops if re.search(family.marker, "\n".join(loop))]
    main = max(marked, key=lambda loop: len(_multiplications(loop)))
    spills = sum(map(count_spills, loops))
    row = f"{family.level:<9}{family.title:<10}{4 * vectors:>7}{spills:>8}"
    shares = []
    for core in family.cores:
        rate, share = model(main, core, corrects)
        shares.append(share)
        row += f"  {core:>12}{rate:>6.1f}{share:>5.0%}"
    print(row, flush=True)
    return not spills and (
        vectors < family.fewest_held_vectors or min(shares) >= family.least_share
    )


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.modelled", description=__doc__)
    parser.add_argument("build", type=Path, help="the folder of an AArch64 build")
    parser.add_argument("--uncorrected", action="store_true", help="leave Cortex-A55's fmla alone")
    arguments = parser.parse_args()
    print("level    type      columns  spills  core, modelled multiply-adds a cycle, and share")
    passed = [
        report(arguments.build, family, vectors, not arguments.uncorrected)
        for family in FAMILIES
        for vectors in family.widths
    ]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
