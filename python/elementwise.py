"""Lists the plain functions of faltung/elementwise.h, so that a new one is bound by itself."""

import re
import sys
from pathlib import Path

DECLARATION = re.compile(r"^Expr (\w+)\(const Operand& (x|a, const Operand& b)\);", re.MULTILINE)

if __name__ == "__main__":
    target, header = map(Path, sys.argv[1:])
    target.write_text(
        "".join(
            f'{"unary" if operands == "x" else "binary"}("{name}", {name});\n'
            for name, operands in DECLARATION.findall(header.read_text())
        )
    )
