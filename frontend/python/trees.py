"""Making syntax trees."""

from __future__ import annotations

import ast
import copy
from collections.abc import Callable
from typing import Any, TypeVar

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

    def __init__(self, value: Any = None) -> None:
        self.given = value


def located(node: Node, like: ast.AST) -> Node:
    return ast.fix_missing_locations(ast.copy_location(node, like))


def template(text: str, like: ast.AST, **holes: Any) -> list[ast.stmt]:
    """Statements from text, with each name in `holes` replaced by an expression, statements or another name."""

    class Fill(ast.NodeTransformer):
        def visit(self, node: ast.AST) -> Any:
            if isinstance(node, ast.Expr) and isinstance(holes.get(getattr(node.value, "id", "")), list):
                return holes[node.value.id]  # type: ignore[attr-defined]
            filling = holes.get(node.id) if isinstance(node, ast.Name) else None
            if isinstance(filling, ast.AST):
                return filling
            if filling is not None:
                node.id = filling  # type: ignore[attr-defined]
            if isinstance(node, ast.ExceptHandler) and node.name:
                node.name = holes.get(node.name, node.name)
            return self.generic_visit(ast.copy_location(node, like))

    return Fill().visit(ast.parse(text)).body  # type: ignore[no-any-return]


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
