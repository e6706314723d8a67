"""Lists the public surface of the imported package and of the command on PATH, a line each."""

import ast
import inspect
import json
import pkgutil
import re

from programs import TRAIN, faltung

import faltung as ft

# Between them these print every key, except that no input makes `verify` report a `fault`.
JSON_CALLS = {
    "run trained.onnx picture.png -o out": 0,
    "run trained.onnx picture.png missing.png": 2,
    TRAIN: 0,
    "bench trained.onnx --shape 1x3x8x8 --runs 1 --profile": 0,
    "explain trained.onnx --shape 1x3x8x8": 0,
    "verify trained.onnx picture.png --grad": 0,
    "verify log.onnx": 0,
    "selftest --only prob_max_pool": 0,
    "devices": 0,
}


def parse(parameters):
    """The syntax tree of a text such as "(x, *, axis=0)"."""
    return ast.parse(f"def f{parameters}: ...").body[0].args


def without_types(parameters):
    tree = parse(parameters)
    for node in ast.walk(tree):
        if isinstance(node, ast.arg):
            node.annotation = None
    return f"({ast.unparse(tree)})"


def signatures(function):
    if inspect.isfunction(function) or inspect.ismethod(function):
        signature = inspect.signature(function)
        bare = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
        yield str(inspect.Signature(bare))
    # The stubs are written from this too. "\0" in the text stands for defaults[0].
    for text, _, defaults in getattr(function, "__nb_signature__", ()):
        text = re.sub(r"\\=?(\d+)", lambda at, values=defaults: repr(values[int(at[1])]), text)
        yield without_types(text[text.index("(") :])


def describe(name):
    """The lines for one dotted name. It is looked up as a program would, so it may be inherited."""
    value = pkgutil.resolve_name(name)
    if inspect.isclass(value):
        bases = [base.__name__ for base in value.__mro__[1:-1] if base.__module__ != "typing"]
        return [f"{name} class", *(f"{name} derives from {base}" for base in bases)]
    if isinstance(value, property):
        return [f"{name} property"] + [f"{name} settable"] * (value.fset is not None)
    return [name + each for each in dict.fromkeys(signatures(value))] or [name]


def python_names(name="faltung"):
    yield name
    scope = pkgutil.resolve_name(name)
    if inspect.isclass(scope):
        for key, value in vars(scope).items():
            # Python adds special names of its own to every class.
            is_ours = hasattr(value, "__nb_signature__") or (
                inspect.isfunction(value) and value.__module__ == scope.__module__
            )
            if not key.startswith("_") or (key.startswith("__") and is_ours):
                yield from python_names(f"{name}.{key}")
    elif inspect.ismodule(scope):
        files = {module.name for module in pkgutil.iter_modules(getattr(scope, "__path__", []))}
        for key in sorted(files | set(vars(scope))):
            if key == "__version__" or not (key.startswith("_") or is_imported(scope, key)):
                yield from python_names(f"{name}.{key}")


def is_imported(module, key):
    """Whether a Python file only uses this name. The package itself offers what it imports."""
    if module is ft or not hasattr(module, "__file__"):
        return False
    nodes = ast.parse(inspect.getsource(module)).body
    imports = [node for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)]
    return key in {each.asname or each.name.split(".")[0] for x in imports for each in x.names}


def python_lines():
    return [line for name in python_names() for line in describe(name)]


def flag_lines(command=""):
    text = faltung(f"{command} --help")
    for names, value in re.findall(r"^  (-[\w,-]+)( \S+)?", text, re.MULTILINE):
        choices = re.search(r"\{(.*)\}", value)
        endings = [f" {each}" for each in choices[1].split(",")] if choices else []
        for name in names.split(","):
            for ending in [" VALUE" if value else "", *endings]:
                yield " ".join(f"faltung {command} {name}{ending}".split())
    for subcommand in re.findall(r"^  (\w+)  ", text.partition("Subcommands:")[2], re.MULTILINE):
        yield from flag_lines(subcommand)


def key_lines(value, path):
    if isinstance(value, list):
        for entry in value:
            yield from key_lines(entry, f"{path}[]")
    elif isinstance(value, dict):
        yield f"{path} object"
        # These keys count what the compiler did to one model, so they are data.
        for key, entry in {} if path.endswith(".rewrites") else value.items():
            yield from key_lines(entry, f"{path}.{key}")
    else:
        kinds = {str: "string", bool: "boolean", int: "number", float: "number"}
        yield f"{path} {kinds.get(type(value), 'null')}"


def json_lines(folder):
    """Writes into `folder`, which must be a copy of a release's."""
    x = ft.input("x", (2, 3))
    ft.save(folder / "log.onnx", [x], [ft.log(-ft.exp(x))])  # For `verify` to find a NaN.
    lines = set()
    for words, status in JSON_CALLS.items():
        printed = json.loads(faltung(f"{words} --json", folder, status))
        lines.update(key_lines(printed, words.split()[0]))
    return sorted(lines)
