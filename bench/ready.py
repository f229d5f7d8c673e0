"""Prints the milliseconds from having an OpenCL context to having a network and a runner.

    python -m bench.ready MODEL cache_dir=FOLDER [KEY=VALUE]...

It measures once, as only a new process meets all the costs.
"""

import sys
import time
from pathlib import Path

import opencl_caller


def main() -> None:
    options = dict(setting.split("=", 1) for setting in sys.argv[2:])
    opencl_caller.library()
    device = opencl_caller.Device()
    start = time.perf_counter()
    network = opencl_caller.Network(Path(sys.argv[1]), {"context": device.context}, options)
    print(f"{1000 * (time.perf_counter() - start):.1f} ms on {network.device}")


if __name__ == "__main__":
    main()
