"""Writes a C++ program that uses every public declaration of the headers, a line for each.

Whether it still builds is the test of source compatibility, which a list of symbols is not.
"""

import json
import re
import subprocess

# Templates, inherited constructors and protected members are not generated, so add new ones here.
PRELUDE = """
#include <cassert>
namespace ft = faltung;
using namespace faltung;
using namespace faltung::nn;
using namespace faltung::optim;
#define JOIN(a, b) a##b
#define NUMBERED(line) JOIN(use_, line)
#define USE auto NUMBERED(__LINE__)
#define DEFAULT(holds) const int NUMBERED(__LINE__) = (assert(holds), 0)
int main() {}

USE(int i) { Size size = i; PerAxis each = i; Padding padding = i; Flag flag = true; }
USE() { Operand integer = 1, boolean = true, single = 1.0f, real = 1.0; }
USE(Tensor t) -> std::span<const float> { return t.values<float>(); }
USE(Tensor t) -> std::span<float> { return t.mutable_values<float>(); }
USE() -> Tensor { return Tensor::from<float>({1, -2}, {2}); }
static_assert(dtype_of<Half>() == DType::float16);
USE(std::string text) { ShapeError a(text); ModelError b(text); DeviceError c(text); }
USE() -> Layer { return [](const Expr& x) { return x; }; }
struct Own : Layer {
  Own() : Layer("own", "") { add_parameter(name(), Tensor()); set_forward(Forward()); }
};
USE() -> Layer { return Own(); }
"""

TYPES = {"CXXRecordDecl", "EnumDecl", "TypeAliasDecl"}
FUNCTIONS = {"FunctionDecl", "CXXMethodDecl", "CXXConversionDecl", "CXXConstructorDecl"}


def namespaces(include):
    dump = ["-Xclang", "-ast-dump=json", "-Xclang", "-ast-dump-filter=faltung"]
    command = ["clang++-19", "-std=c++20", f"-I{include}", "-fsyntax-only", *dump, "-xc++", "-"]
    text = subprocess.check_output(command, input="#include <faltung/faltung.h>", text=True)
    return json.loads("[" + text.replace("\n}\n{", "\n},{") + "]")


def public_members(scope):
    access = "private" if scope.get("tagUsed") == "class" else "public"
    for node in scope.get("inner", []):
        if node["kind"] == "AccessSpecDecl":
            access = node["access"]
        elif access == "public" and "name" in node and not node.get("isImplicit"):
            yield node


def is_callable(function):
    # The headers name these types, but a program can do nothing with them.
    is_internal = re.search(r"\b(Impl|Node|Communicator)\b", function["type"]["qualType"])
    return not (is_internal or function.get("explicitlyDeleted"))


def use_function(node, path, is_member, type_of):
    """Calls it with all its arguments, and with the required ones alone."""
    parameters = [each for each in node.get("inner", []) if each["kind"] == "ParmVarDecl"]
    declared = [f"{type_of(each)} {each['name']}" for each in parameters]
    names = [each["name"] for each in parameters]
    required = [each["name"] for each in parameters if "init" not in each]
    result, _, qualifiers = re.fullmatch(r"(.*?) ?\((.*)\)(.*)", type_of(node)).groups()
    callee = f"{path}::{node['name']}"
    if node["kind"] == "CXXConstructorDecl":
        result = callee = path
    elif is_member and node.get("storageClass") != "static":
        declared.insert(0, f"{'const ' * ('const' in qualifiers)}{path}& self")
        callee = f"self.{node['name']}"
    # By value, so that a reference may become a copy.
    result = re.sub(r"^const (.*)&$", r"\1", result)
    body = f"return {callee}({', '.join(names)});"
    # The tree does not show `explicit`, but nothing else comes before the name of a conversion.
    if node["loc"]["offset"] == node["range"]["begin"]["offset"] and len(declared) == 1:
        body = f"return {declared[0].split()[-1]};"
    if required != names:
        body = f"(void){callee}({', '.join(required)}); {body}"
    return f"USE({', '.join(declared)}) -> {result} {{ {body} }}"


def literal(node):
    """The text of a number, a string or an enumerator. Of any other expression, None."""
    kind = node["kind"]
    if kind == "FloatingLiteral":
        return repr(float(node["value"]))
    if kind == "CXXBoolLiteralExpr":
        return json.dumps(node["value"])
    if kind in ("IntegerLiteral", "StringLiteral"):
        return node["value"]
    if kind == "DeclRefExpr":
        return f"{node['type']['qualType']}::{node['referencedDecl']['name']}"
    is_string = node["type"]["qualType"] == "std::string"
    if "inner" in node and (is_string or kind in ("ImplicitCastExpr", "UnaryOperator")):
        inner = literal(node["inner"][0])
        return inner and node.get("opcode", "") + inner
    return None


def use_fields(fields, path, type_of):
    """Designated initialisers also fix the order of the fields."""
    declared = ", ".join(f"{type_of(each)} {each['name']}" for each in fields)
    written = ", ".join(f".{each['name']} = {each['name']}" for each in fields)
    read = " ".join(f"{each['name']} = self.{each['name']};" for each in fields)
    yield f"USE({declared}) {{ {path} self{{{written}}}; {read} }}"
    for field in fields:
        if field.get("hasInClassInitializer") and (value := literal(field["inner"][0])):
            yield f"DEFAULT({path}().{field['name']} == {value});"


def uses(scope, path):
    members = list(public_members(scope))
    is_class = scope["kind"] == "CXXRecordDecl"
    nested = [each["name"] for each in members if is_class and each["kind"] in TYPES]

    def type_of(node):
        def qualify(word):
            return f"{path}::{word[0]}" if word[0] in nested else word[0]

        return re.sub(r"(?<![:\w])[A-Z]\w*", qualify, node["type"]["qualType"]).replace(" &", "&")

    for base in scope.get("bases", []):
        yield f"static_assert(std::derived_from<{path}, {base['type']['qualType']}>);"
    if fields := [each for each in members if each["kind"] == "FieldDecl"]:
        yield from use_fields(fields, path, type_of)
    for node in members:
        kind, name = node["kind"], f"{path}::{node['name']}"
        if kind == "NamespaceDecl" or node.get("completeDefinition"):
            yield from uses(node, name)
        elif kind == "EnumDecl":
            values = ", ".join(each["name"] for each in public_members(node))
            yield f"USE() {{ using enum {name}; for ({name} each : {{{values}}}); }}"
        elif kind == "TypeAliasDecl":
            yield f"USE({type_of(node)} value) -> {name} {{ return value; }}"
        elif kind in FUNCTIONS and is_callable(node):
            yield use_function(node, path, is_class, type_of)


def cpp_lines(include):
    headers = sorted(include.glob("faltung/*.h"))
    lines = [f"#include <faltung/{header.name}>" for header in headers] + PRELUDE.splitlines()
    return lines + [line for scope in namespaces(include) for line in uses(scope, "ft")]
