"""The `faltung` command that pip installs, which hands over to the C++ program."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    # Python ignores SIGPIPE, and the program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(Path(__file__).parent / "bin" / "faltung", ["faltung", *sys.argv[1:]])
