"""Making syntax trees."""

from __future__ import annotations

import ast
import copy
from collections.abc import Callable, Mapping
from typing import TypeVar

Node = TypeVar("Node", bound=ast.AST)
Namer = Callable[[str], str]
"""Gives a name, like this one, that no other variable has."""


class Refused(ast.expr):
    """Stands for what cannot be compiled."""

    _fields = ()

    def __init__(self, reason: str = "") -> None:
        self.reason = reason


class Given(ast.expr):
    """A value that the translator already has, in a tree that it makes."""

    _fields = ()

    def __init__(self, value: object = None) -> None:
        self.given = value


def located(node: Node, like: ast.AST) -> Node:
    return ast.fix_missing_locations(ast.copy_location(node, like))


Hole = ast.AST | list[ast.stmt] | str
"""What takes the place of a name in a template: an expression, statements, or another name."""


class _Fill(ast.NodeTransformer):
    def __init__(self, like: ast.AST, holes: Mapping[str, Hole]) -> None:
        self.like, self.holes = like, holes

    def visit(self, node: ast.AST) -> ast.AST | list[ast.stmt]:
        match node:
            case ast.Expr(ast.Name(name)) if isinstance(statements := self.holes.get(name), list):
                return statements
            case ast.Name(name) if isinstance(expression := self.holes.get(name), ast.AST):
                return expression
            case ast.Name(name) if isinstance(renamed := self.holes.get(name), str):
                node.id = renamed
            case ast.ExceptHandler(name=str(name)) if isinstance(renamed := self.holes.get(name), str):
                node.name = renamed
        return self.generic_visit(ast.copy_location(node, self.like))


def template(text: str, like: ast.AST, /, **holes: Hole) -> list[ast.stmt]:
    """Statements from text, at the place of `like`: `template("if test: body", node, test=..., body=[...])`."""
    tree = ast.parse(text)
    _Fill(like, holes).visit(tree)
    return tree.body


def function_template(text: str, line: int, /, **holes: Hole) -> ast.FunctionDef:
    """A `def` from text, at this line."""
    (function,) = template(text, ast.Pass(lineno=line, col_offset=0), **holes)
    assert isinstance(function, ast.FunctionDef)
    return function


IS_LOCAL = "is_local"
"""The attribute that marks a `try` whose `finally` only restores a mode. See `prim.finally`."""


def _unpacks(node: ast.AST) -> bool:
    if isinstance(node, ast.DictComp):
        return getattr(node, "value", None) is None
    return isinstance(node, ast.ListComp | ast.SetComp | ast.GeneratorExp) and isinstance(node.elt, ast.Starred)


def without_unpacked_items(tree: Node) -> Node:
    """`[*row for row in rows]` as `[item for row in rows for item in row]`, and the same for `**`."""
    if not any(map(_unpacks, ast.walk(tree))):
        return tree
    tree, names = copy.deepcopy(tree), {"key": "unpacked.key", "item": "unpacked.item"}
    for node in list(filter(_unpacks, ast.walk(tree))):
        if isinstance(node, ast.DictComp):
            (spelt,) = template("{key: item for key, item in {**part}.items()}", node, part=node.key, **names)
        else:
            (spelt,) = template("[item for item in part]", node, part=vars(node)["elt"].value, **names)
        fields = vars(vars(spelt)["value"])
        vars(node).update(fields, generators=vars(node)["generators"] + fields["generators"])
    return tree
