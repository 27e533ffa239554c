"""`import` statements inside functions."""

from __future__ import annotations

import ast
import importlib
import types
from collections.abc import Iterator
from dataclasses import dataclass


@dataclass(frozen=True)
class Import:
    """What one name is bound to."""

    module: str
    member: str | None = None
    level: int = 0
    binds_package: bool = False
    """As `import a.b` does, which binds `a`."""

    def load(self, function: types.FunctionType) -> types.ModuleType:
        """The module that is bound, or whose member is."""
        if self.member is not None:
            return __import__(self.module, function.__globals__, None, [self.member], self.level)
        imported = importlib.import_module(self.module)
        return importlib.import_module(self.module.partition(".")[0]) if self.binds_package else imported

    def value(self, function: types.FunctionType) -> object:
        """None if there is no such module or member."""
        try:
            module = self.load(function)
        except ImportError:
            return None
        return module if self.member is None else getattr(module, self.member, None)

    @property
    def target(self) -> tuple[str, str | None, int]:
        """The same for `import torch` and `import torch.nn`."""
        return self.module.partition(".")[0] if self.binds_package else self.module, self.member, self.level


def bindings(node: ast.AST) -> Iterator[tuple[str, Import]]:
    """The names that a node binds, if it is an import."""
    if isinstance(node, ast.Import):
        for alias in node.names:
            yield alias.asname or alias.name.partition(".")[0], Import(alias.name, binds_package=not alias.asname)
    elif isinstance(node, ast.ImportFrom):
        for alias in node.names:
            yield alias.asname or alias.name, Import(node.module or "", alias.name, node.level)


def only_imported(definition: ast.AST) -> dict[str, Import]:
    """The names that a function and those nested in it bind to one import, and to nothing else."""
    found: dict[str, Import] = {}
    others: set[object] = set()
    nodes = list(ast.walk(definition))
    if not any(type(node) in (ast.Import, ast.ImportFrom) for node in nodes):
        return found
    for node in nodes:
        for name, binding in bindings(node):
            if found.setdefault(name, binding).target != binding.target:
                others.add(name)
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            others.add(node.id)
        elif isinstance(node, ast.Global):
            others.update(node.names)
        elif not isinstance(node, ast.alias | ast.keyword | ast.Name) and node is not definition:
            others.update(getattr(node, field, None) for field in ("arg", "name"))
    return {name: binding for name, binding in found.items() if name not in others}
