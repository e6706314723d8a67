"""Turns the `///` comments of the public headers into the bindings' table of docstrings.

Usage: docstrings.py OUTPUT HEADER...
"""

import re
import sys
from collections import defaultdict
from pathlib import Path

# A comment, and the declaration under it up to its body or its end.
ENTRY = re.compile(r"^(?P<comment>(?: */// .*\n)+)(?P<indent> *)(?P<code>[^;{]*)", re.MULTILINE)
# A field, and the comment beside it.
BESIDE = re.compile(r"^( +)(\S.*;) +///< (.*)$", re.MULTILINE)
TYPE = re.compile(r"^( *)(?:class|struct) (\w+)[^;{]*\{", re.MULTILINE)
NAME = re.compile(r"^(?:class|struct) (\w+)|(operator\S+?|\w+)\(|(\w+)\s*(?:=|$)")


def owners(before: str, indent: str) -> list[str]:
    """The types that enclose a declaration, outermost first, by their indentation."""
    latest = {len(spaces): name for spaces, name in TYPE.findall(before)}
    return [latest[depth] for depth in range(0, len(indent), 2)]


def docstrings(source: str) -> dict[str, str]:
    """The comments by name, such as "conv" or "Expr.astype". Overloads share one."""
    comments: dict[str, list[str]] = defaultdict(list)
    options: dict[str, str] = {}
    source = BESIDE.sub(r"\1/// \3\n\1\2", source)
    for entry in ENTRY.finditer(source):
        if not (found := NAME.search(entry["code"])):
            continue
        path = owners(source[: entry.start()], entry["indent"])
        name = ".".join([*path, found[1] or found[2] or found[3]])
        comments[name].append(re.sub(r"(?m)^ */// ", "", entry["comment"]).strip())
        if struct := re.search(r"\w+Options", source[entry.start("code") :].partition(";")[0]):
            options[name] = struct[0]

    result = {name: "\n".join(texts).replace("::", ".") for name, texts in comments.items()}
    # The fields of an option struct are keywords in Python.
    for name, struct_name in options.items():
        for field, texts in comments.items():
            if field.startswith(f"{struct_name}."):
                result[name] += f"\n\n{field.partition('.')[2]}: {texts[0]}"
    return result


def main(output: Path, *headers: Path) -> None:
    table = docstrings("".join(header.read_text() for header in headers))
    output.write_text("".join(f'{{"{name}", R"doc({doc})doc"}},\n' for name, doc in table.items()))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
