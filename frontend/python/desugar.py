"""Rewrites of the syntax tree that leave fewer kinds of statement to translate."""

from __future__ import annotations

import ast
import copy
import enum
import itertools
import sys
from collections.abc import Callable, Container
from types import CodeType
from typing import Any

from tensorscript.dialects.terms import Builtin
from tensorscript.frontend import sets
from tensorscript.frontend.python import generators, patterns
from tensorscript.frontend.python.source import Definition
from tensorscript.frontend.python.trees import IS_LOCAL, Given, located, template

Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


_WITH = """
manager = context
is_pending = True
value = manager.__enter__()
try:
    body
except catch_all as error:
    is_pending = False
    if not manager.__exit__(type_of(error), error, None):
        raise
finally:
    if is_pending:
        manager.__exit__(None, None, None)
"""


_WITH_MODE = """
manager = context
manager.__enter__()
try:
    body
finally:
    manager.__exit__(None, None, None)
"""
_REPORT = """
try:
    fall_back_on_refusal()
    report
except refusal:
    fallback
"""
_FILTERED = """
opening
try:
    body
finally:
    close_filter()
"""
_REPORTERS = ("warnings.warn", "logging.debug", "logging.info")
_CONSUMERS = ("list", "tuple", "set", "frozenset", "dict", "sorted", "sum", "min", "max", "any", "all")
"""The builtins that go through their argument before they return."""


class Context(enum.Enum):
    """What can be told of the context of a `with` from its syntax."""

    UNKNOWN = enum.auto()
    WITHOUT_EFFECT = enum.auto()
    MODE = enum.auto()
    """It sets a mode for its body, such as `torch.no_grad()`, and never looks at an exception."""


def _copy(node: Any) -> Any:
    if isinstance(node, list):
        return [_copy(item) for item in node]
    if not isinstance(node, ast.AST):
        return node
    twin = copy.copy(node) if isinstance(node, Given) else type(node).__new__(type(node))
    twin.__dict__.update({name: _copy(value) for name, value in node.__dict__.items()})
    return twin


def _is_bare_next(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and getattr(node.func, "id", None) == "next" and len(node.args) == 1


def _computes_between_items(node: ast.Call) -> bool:
    """Whether a consumer computes between the items of a generator, in a way that only a real one can follow."""
    name, options = getattr(node.func, "id", None), [*node.args[1:], *(keyword.value for keyword in node.keywords)]
    if name == "sum" and sys.version_info >= (3, 12):
        # It keeps a correction beside the total.
        return True
    return name in ("set", "frozenset", "dict") or (name in ("sum", "min", "max") and bool(options))


def _dotted(node: ast.expr) -> str:
    return f"{_dotted(node.value)}.{node.attr}" if isinstance(node, ast.Attribute) else getattr(node, "id", "")


def _with_filter(context: ast.expr, body: list[ast.stmt]) -> list[ast.stmt]:
    """The body of a context that has no other effect than that it may filter warnings."""
    if not isinstance(context, ast.Call) or not _dotted(context.func).endswith("catch_warnings"):
        return body
    options = [keyword for keyword in context.keywords if keyword.arg in ("action", "category")]
    if not any(option.arg == "action" for option in options):
        return body
    opening = located(ast.Expr(ast.Call(Given(Builtin("warnings.open_filter")), [], options)), context)
    return template(
        _FILTERED, context, opening=[opening], body=body, close_filter=Given(Builtin("warnings.close_filter"))
    )


def _binds(node: ast.AST) -> bool:
    """A generator expression with `:=` can only be compiled as a loop."""
    return any(isinstance(inner, ast.NamedExpr) for inner in ast.walk(node))


def _as_comprehension(node: ast.Call) -> Comprehension | None:
    """`set(x for ...)` and `dict((k, v) for ...)`, which store each item before the next is made."""
    if node.keywords or any(map(_is_bare_next, ast.walk(node))):
        return None
    match node:
        case ast.Call(ast.Name("set"), [ast.GeneratorExp(item, generators)]):
            return located(ast.SetComp(item, generators), node)
        case ast.Call(ast.Name("dict"), [ast.GeneratorExp(ast.Tuple([key, value]), generators)]):
            if not isinstance(key, ast.Starred) and not isinstance(value, ast.Starred):
                return located(ast.DictComp(key, value, generators), node)
    return None


def _builtin_call(name: str, like: ast.AST, *arguments: ast.expr) -> ast.expr:
    return located(ast.Call(Given(Builtin(name)), list(arguments), []), like)


class _Desugar(ast.NodeTransformer):
    def __init__(
        self, kind_of: Callable[[ast.expr], Context], class_name: str, consumers: set[str], code: CodeType | None
    ) -> None:
        self.consumers, self.code = consumers, code
        self.kind_of, self.prefix = kind_of, "_" + class_name.lstrip("_")
        self.renamed: dict[str, str] = {}
        self.counter = itertools.count()
        self.consumed: set[ast.expr] = set()
        """Expressions whose items are used up on the spot: a generator there is a mere loop."""
        self.iterated: set[ast.expr] = set()

    def fresh(self, name: str) -> str:
        return f"{name}.{next(self.counter)}"

    def mangled(self, name: str) -> str:
        is_private = name.startswith("__") and not name.endswith("__") and self.prefix != "_"
        return self.prefix + name if is_private else name

    def visit_Name(self, node: ast.Name) -> ast.AST:
        node.id = self.renamed.get(node.id, node.id)
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        node.attr = self.mangled(node.attr)
        return self.generic_visit(node)

    def visit_Lambda(self, node: ast.Lambda) -> ast.AST:
        node.args, outer = self.visit(node.args), self.renamed
        parameters = {argument.arg for argument in ast.walk(node.args) if isinstance(argument, ast.arg)}
        self.renamed = {old: new for old, new in outer.items() if old not in parameters}
        node.body, self.renamed = self.visit(node.body), outer
        return node

    def comprehension(self, node: Comprehension) -> ast.AST:
        """Its variables get names of their own, and so can live in the function around it."""
        first, outer = node.generators[0], self.renamed
        self.iterated.add(first.iter)
        source, first.iter = self.visit(first.iter), ast.Constant(None)
        names = [
            n.id
            for g in node.generators
            for n in ast.walk(g.target)
            if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)
        ]
        self.renamed = {**outer, **{name: self.fresh(name) for name in names}}
        self.generic_visit(node)
        first.iter, self.renamed = source, outer
        return node

    visit_ListComp = visit_SetComp = visit_DictComp = comprehension

    def visit_GeneratorExp(self, node: ast.GeneratorExp) -> ast.AST:
        self.comprehension(node)
        # Only a real generator turns the StopIteration of a `next` into a RuntimeError.
        is_loop = node in self.consumed and not any(map(_is_bare_next, ast.walk(node)))
        return node if is_loop else generators.from_expression(node, self.fresh)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        is_join = isinstance(node.func, ast.Attribute) and isinstance(node.func.value, ast.Constant)
        is_consumer = getattr(node.func, "id", None) in self.consumers
        if is_consumer and (comprehension := _as_comprehension(node)):
            return self.comprehension(comprehension)
        if is_join or (is_consumer and (not _computes_between_items(node) or _binds(node))):
            self.consumed.update(node.args[:1])
        return self.generic_visit(node)

    def visit_For(self, node: ast.For | ast.comprehension) -> ast.AST:
        self.iterated.add(node.iter)
        return self.generic_visit(node)

    visit_comprehension = visit_For

    def visit_Set(self, node: ast.Set) -> ast.AST:
        """Python makes a display in one of three ways, and each gives another order."""
        constant = sets.folded(node, node in self.iterated, self.code)
        # Where Python's order is random, that of the source keeps the program the same from one process to the next.
        if constant is not None and (layout := sets.layout_of(constant)):
            made = _builtin_call("constant_set", node, Given(tuple(constant)), Given(layout.positions))
            return made if node in self.iterated else _builtin_call("set", node, made)
        if not any(isinstance(item, ast.Starred) for item in node.elts):
            return self.generic_visit(node)
        parts = [item.value if isinstance(item, ast.Starred) else ast.Tuple([item], ast.Load()) for item in node.elts]
        return self.generic_visit(_builtin_call("make_starred_set", node, *parts))

    def visit_Expr(self, node: ast.Expr) -> ast.AST:
        """A message that cannot be compiled must not stop a model: its source is then reported in its place."""
        call = node.value
        if not isinstance(call, ast.Call) or not call.args or _dotted(call.func) not in _REPORTERS:
            return self.generic_visit(node)
        shown = call.args[:1] if _dotted(call.func) == "warnings.warn" else call.args
        if all(isinstance(argument, ast.Constant) for argument in shown):
            return self.generic_visit(node)
        fallback = _copy(call)
        fallback.args[: len(shown)] = [located(ast.Constant(", ".join(map(ast.unparse, shown))), call)]
        given = {"fall_back_on_refusal": Given(Builtin("fall_back_on_refusal")), "refusal": Given(SyntaxError)}
        statements = {"report": call, "fallback": fallback}
        filled: dict[str, list[ast.stmt]] = {
            name: [located(ast.Expr(self.visit(each)), node)] for name, each in statements.items()
        }
        return template(_REPORT, node, **given, **filled)[0]

    def visit_Raise(self, node: ast.Raise) -> ast.AST:
        if node.exc is not None and node.cause is not None:
            node.exc, node.cause = _builtin_call("with_cause", node, node.exc, node.cause), None
        return self.generic_visit(node)

    def visit_Starred(self, node: ast.Starred) -> ast.AST:
        self.consumed.add(node.value)
        return self.generic_visit(node)

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        # Without a starred target, unpacking stops at the first item that is too many.
        all_unpack = all(isinstance(target, ast.Tuple | ast.List) for target in node.targets)
        takes_all = any(isinstance(part, ast.Starred) for part in getattr(node.targets[0], "elts", ()))
        if all_unpack and (takes_all or _binds(node.value)):
            self.consumed.add(node.value)
        return self.generic_visit(node)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        self.generic_visit(node)
        return generators.from_function(node, self.fresh)

    def visit_Match(self, node: ast.Match) -> list[ast.stmt]:
        self.generic_visit(node)
        return patterns.as_conditionals(node, self.fresh)

    def visit_Assert(self, node: ast.Assert) -> list[ast.stmt]:
        self.generic_visit(node)
        error = ast.Call(Given(AssertionError), [node.msg] if node.msg else [], [])
        return template("if not test: raise error", node, test=node.test, error=located(error, node))

    def visit_With(self, node: ast.With) -> list[ast.stmt]:
        self.generic_visit(node)
        body = node.body
        for item in reversed(node.items):
            kind = self.kind_of(item.context_expr) if item.optional_vars is None else Context.UNKNOWN
            if kind is Context.MODE:
                body = template(_WITH_MODE, node, context=item.context_expr, body=body, manager=self.fresh("manager"))
                setattr(body[-1], IS_LOCAL, True)
            if kind is not Context.UNKNOWN:
                body = _with_filter(item.context_expr, body)
                continue
            names = {name: self.fresh(name) for name in ("manager", "is_pending", "value", "error")}
            if item.optional_vars is not None:
                body = [located(ast.Assign([item.optional_vars], ast.Name(names["value"], ast.Load())), node), *body]
            given = {"catch_all": located(Given(BaseException), node), "type_of": located(Given(type), node)}
            body = template(_WITH, node, context=item.context_expr, body=body, **given, **names)
        return body


def desugar(
    definition: Definition,
    kind_of: Callable[[ast.expr], Context],
    class_name: str = "",
    outer_names: Container[str] = (),
    code: CodeType | None = None,
) -> Definition:
    """A copy without `with`, `assert`, `match` and `yield`.

    `outer_names` are those that hide builtins, and `code` is what Python has compiled the definition to.
    """
    named = (node for node in ast.walk(definition) if not isinstance(getattr(node, "ctx", None), ast.Load))
    bound = {getattr(node, field, None) for node in named for field in ("id", "arg", "name", "asname")}
    consumers = {name for name in _CONSUMERS if name not in bound and name not in outer_names}
    return _Desugar(kind_of, class_name, consumers, code).visit(_copy(definition))  # type: ignore[no-any-return]
