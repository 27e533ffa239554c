"""Which variables a function has, which of them need cells, and where each is still needed."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Sequence

from tensorscript.frontend.python.source import Definition
from tensorscript.frontend.python.trees import IS_LOCAL

Names = frozenset[str]


def own_nodes(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """All nodes below these, except in the bodies of nested functions."""
    stack = list(nodes)
    while stack:
        node = stack.pop()
        yield node
        if isinstance(node, Definition):
            stack += [*node.args.defaults, *filter(None, node.args.kw_defaults), *getattr(node, "decorator_list", ())]
        elif isinstance(node, ast.AnnAssign):
            if node.value is not None:
                stack += [node.target, node.value]
        else:
            stack += ast.iter_child_nodes(node)


def assigned_in(nodes: Iterable[ast.AST]) -> Names:
    names: set[str | None] = set()
    for node in own_nodes(nodes):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.FunctionDef | ast.ClassDef | ast.ExceptHandler):
            names.add(node.name)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.split(".")[0])
    return frozenset(filter(None, names))


def _read_in(*nodes: ast.AST | None) -> Names:
    found = own_nodes(filter(None, nodes))
    return frozenset(node.id for node in found if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Store))


def parameters_of(definition: Definition) -> list[ast.arg]:
    a = definition.args
    return [*a.posonlyargs, *a.args, *filter(None, [a.vararg]), *a.kwonlyargs, *filter(None, [a.kwarg])]


def body_of(definition: Definition) -> list[ast.stmt]:
    if isinstance(definition, ast.Lambda):
        return [ast.copy_location(ast.Return(definition.body), definition.body)]
    return definition.body


class Scope:
    free: Names
    """The names that it takes from the scopes around it."""

    def __init__(self, definition: Definition) -> None:
        self.body = body_of(definition)
        nodes = list(own_nodes(self.body))
        self.globals = frozenset(name for node in nodes if isinstance(node, ast.Global) for name in node.names)
        outer = frozenset(name for node in nodes if isinstance(node, ast.Nonlocal) for name in node.names)
        parameters = frozenset(parameter.arg for parameter in parameters_of(definition))
        self.locals = (assigned_in(self.body) | parameters) - self.globals - outer
        self.nested = {node: Scope(node) for node in nodes if isinstance(node, Definition)}
        captured = frozenset().union(*(scope.free for scope in self.nested.values()))
        self.free = (_read_in(*self.body) | captured | outer) - self.locals - self.globals
        # SSA form cannot say what a handler sees, or what an expression that is skipped assigns.
        # Nothing sees what a function assigns under a mode that lasts to its end, as that of `@torch.no_grad()` does.
        unseen = [node for node in self.body[-1:] if hasattr(node, IS_LOCAL)]
        irregular = assigned_in(n for n in nodes if isinstance(n, ast.Try | ast.NamedExpr) and n not in unseen)
        self.cells = (captured | irregular) & self.locals
        self.live_after: dict[ast.stmt, Names] = {}
        self.live_at_head: dict[ast.stmt, Names] = {}
        self._live_before(self.body, frozenset(), frozenset(), frozenset())

    def _live_before(self, statements: Sequence[ast.stmt], live: Names, on_break: Names, on_continue: Names) -> Names:
        for node in reversed(statements):
            self.live_after[node] = live
            if isinstance(node, ast.Break | ast.Continue):
                live = on_break if isinstance(node, ast.Break) else on_continue
            elif isinstance(node, ast.Return | ast.Raise):
                live = _read_in(node)
            elif isinstance(node, ast.If):
                branches = (self._live_before(part, live, on_break, on_continue) for part in (node.body, node.orelse))
                live = _read_in(node.test).union(*branches)
            elif isinstance(node, ast.For | ast.While):
                live = self._live_before_loop(node, live, on_break, on_continue)
            elif isinstance(node, ast.Try):
                # What it assigns lives in cells, so everything else just passes through.
                live = live | on_break | on_continue | _read_in(node)
                for part in (node.body, node.orelse, node.finalbody, *(handler.body for handler in node.handlers)):
                    self._live_before(part, live, on_break, on_continue)
            elif isinstance(node, ast.AugAssign):
                live = live | _read_in(node) | assigned_in([node.target])
            else:
                live = (live - assigned_in([node])) | _read_in(node)
        return live

    def _live_before_loop(self, node: ast.For | ast.While, after: Names, on_break: Names, on_continue: Names) -> Names:
        head = self._live_before(node.orelse, after, on_break, on_continue)
        target, test = (node.target, None) if isinstance(node, ast.For) else (None, node.test)
        while True:
            inside = self._live_before(node.body, head, after, head) - assigned_in(filter(None, [target]))
            wider = head | inside | _read_in(target, test)
            if wider == head:
                self.live_at_head[node] = head
                return head | _read_in(getattr(node, "iter", None))
            head = wider
