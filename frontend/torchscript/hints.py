"""What the types in an archive's code mean to the compiler."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable

from xdsl.ir import Attribute

from tensorscript.dialects import prim
from tensorscript.dialects.terms import Builtin, Term
from tensorscript.frontend.torchscript.code import ROOT, dotted

_PLAIN: dict[str, Attribute] = {
    **{"Tensor": prim.TENSOR, "NoneType": prim.NONE, "bool": prim.BOOL},
    **{"int": prim.INT, "float": prim.FLOAT, "str": prim.STR},
}
_GENERIC: dict[str, type[prim.GenericType]] = {"List": prim.ListType, "Dict": prim.DictType, "Tuple": prim.TupleType}
_CLASSES = {"Tensor": "torch.Tensor", "Device": "torch.device", "Any": "object", "number": "numbers.Number"}


def parts(node: ast.expr | None) -> tuple[str, list[ast.expr]]:
    """The name of a type, and its arguments."""
    if isinstance(node, ast.Subscript):
        return dotted(node.value), node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
    return dotted(node) if node else "", []


def ir_type(node: ast.expr | None) -> Attribute:
    name, arguments = parts(node)
    types = [ir_type(argument) for argument in arguments]
    if name in ("Optional", "Union"):
        return prim.union([*types, prim.NONE] if name == "Optional" else types)
    if name in _GENERIC and _GENERIC[name].ARITY in (None, len(types)):
        return _GENERIC[name].of(*types)
    return _PLAIN.get(name, prim.ANY)


def outline(node: ast.expr, class_term: Callable[[str], Term]) -> Term:
    """A type as the builtins `matches_type` and `torchscript.argument` take it."""
    if isinstance(node, ast.Tuple):
        return tuple(outline(option, class_term) for option in node.elts)
    name, arguments = parts(node)
    inner = tuple(outline(argument, class_term) for argument in arguments)
    if name in ("Optional", "Union"):
        return (*inner, None) if name == "Optional" else inner
    if name in _GENERIC:
        return ("of", Builtin(name.lower()), *inner) if inner else Builtin(name.lower())
    if name.startswith(f"{ROOT}."):
        return class_term(name)
    is_known = name in _CLASSES or name in _PLAIN or name in ("list", "tuple", "dict", "complex")
    return Builtin(_CLASSES.get(name, name) if is_known else "object")


def spelling(node: ast.expr) -> str:
    """A type as messages show it, without the packages of its classes."""
    return re.sub(r"\w+\.", "", ast.unparse(node))


def annotated(node: ast.expr) -> ast.expr | None:
    """The `T` of `annotate(T, value)`."""
    match node:
        case ast.Call(ast.Name("annotate" | "unchecked_cast"), [declared, _]):
            return declared
    return None


def variable_types(definition: ast.FunctionDef) -> dict[str, ast.expr]:
    """Those that a function states. In an archive's code, a name has one type throughout its function."""
    found = {}
    for node in ast.walk(definition):
        match node:
            case ast.arg(name, ast.expr() as declared) | ast.AnnAssign(ast.Name(name), declared):
                found[name] = declared
            case ast.Assign([ast.Name(name)], value) if (stated := annotated(value)) is not None:
                found[name] = stated
    return found


def item_type(node: ast.expr | None) -> str:
    """The name of what lists of lists hold in the end."""
    name, arguments = parts(node)
    return item_type(arguments[0]) if name == "List" and arguments else name
