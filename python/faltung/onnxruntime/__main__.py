"""python -m faltung.onnxruntime (SCRIPT | -m MODULE | -c CODE) [ARG...]

Runs a Python program, and those that it starts, with faltung.onnxruntime as their onnxruntime.
"""

import os
import re
import sys
from pathlib import Path

if len(sys.argv) < 2 or sys.argv[1] in ("-h", "--help"):
    print(__doc__, end="")
    sys.exit(0 if sys.argv[1:] else 2)
if sys.flags.ignore_environment:
    sys.exit("faltung.onnxruntime works through PYTHONPATH, which -E and -I turn off")

folders = [str(Path(__file__).parent / "stand_in"), os.environ.get("PYTHONPATH")]
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
# The interpreter's own options come before its `-m faltung.onnxruntime`.
options = sys.orig_argv[1 : -len(sys.argv)]
# That `-m` may end a group of flags, as in `-um`.
if options and re.fullmatch("-[a-zA-Z]*m", options[-1]):
    flags = options.pop().removesuffix("m")
    options += [flags] * (flags != "-")
os.execv(sys.executable, [sys.executable, *options, *sys.argv[1:]])
