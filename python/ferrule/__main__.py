"""The `ferrule` command. The program itself lies in the package, beside the library."""

import os
import signal
import sys

from ferrule._files import bundled


def main() -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and that would be inherited
    os.execv(bundled("ferrule"), ["ferrule", *sys.argv[1:]])


if __name__ == "__main__":
    main()
