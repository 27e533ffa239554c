"""Generators as closures.

The body moves into a function that runs from one `yield` to the next, and its variables into cells. To go on
after the yield numbered `at`, that function walks down to it, skipping every statement and test on the way.

    def count(n):                     def count(n):
        start()                           state = 0
        yield n                           def step():
        finish()                              at, state = state, -1
                                              if at < 0: return nothing
                                              if not at: start()
                                              if not at:
                                                  state = 1
                                                  return n
                                              at = 0
                                              finish()
                                              return nothing
                                          return make_generator(step)
"""

from __future__ import annotations

import ast
import itertools
from collections.abc import Sequence

from tensorscript.dialects.terms import UNDEFINED, Builtin
from tensorscript.frontend.python.scopes import assigned_in, own_nodes, parameters_of
from tensorscript.frontend.python.trees import Given, Hole, Namer, Refused, located, template
from tensorscript.frontend.standins.objects import GeneratorContext

_GENERATOR = """
state = 0
def step(thrown):
    declarations
    at = state
    state = -1
    if at >= 0:
        body
    return nothing
return make_generator(step)
"""
_YIELD = """
if not at:
    item = value
    state = number
    return item
at = 0
"""
_THROW = "if thrown is not None: raise thrown"
_FOR = """
if not at:
    iterator = iterate(source)
while test:
    if not at:
        assignment
    body
else:
    orelse
"""


def _yields(*nodes: ast.AST) -> bool:
    return any(isinstance(node, ast.Yield | ast.YieldFrom) for node in own_nodes(nodes))


class _Resumable:
    def __init__(self, fresh: Namer, is_context: bool) -> None:
        self.fresh, self.is_context, self.count = fresh, is_context, 0
        self.names = {name: fresh(name) for name in ("state", "at", "item", "step", "thrown")}

    def fill(self, text: str, like: ast.AST, **holes: Hole) -> list[ast.stmt]:
        return template(text, like, **self.names, **holes)

    def block(self, statements: Sequence[ast.stmt]) -> list[ast.stmt]:
        """It is entered with `at` zero, or the number of one of its yields; and left with `at` zero."""
        last = max((i for i, node in enumerate(statements) if _yields(node)), default=-1)
        result: list[ast.stmt] = []
        for has_yield, run in itertools.groupby(statements[: last + 1], _yields):
            for group in [[node] for node in run] if has_yield else [list(run)]:
                body = self.statement(group[0]) if has_yield else group
                guard = f"if at <= {self.count}: body" if has_yield else "if not at: body"
                result += body if group[0] is statements[last] else self.fill(guard, group[0], body=body)
        return result + list(statements[last + 1 :])

    def test(self, test: ast.expr, like: ast.AST) -> ast.expr:
        """For the block that was rewritten last: whether to enter it."""
        (statement,) = self.fill(f"at <= {self.count} if at else test", like, test=test)
        assert isinstance(statement, ast.Expr)
        return statement.value

    def statement(self, node: ast.stmt) -> list[ast.stmt]:
        match node:
            case ast.Expr(ast.Yield(value)):
                self.count += 1
                text = _YIELD + _THROW if self.is_context else _YIELD
                return self.fill(text, node, value=value or Given(None), number=Given(self.count))
            case ast.Expr(ast.YieldFrom(source)):
                return self.statement(template("for x in source: yield x", node, source=source, x=self.fresh("x"))[0])
            case ast.If() | ast.While():
                node.body = self.block(node.body)
                node.test = self.test(node.test, node)
                node.orelse = self.block(node.orelse)
            case ast.For():
                return self.for_loop(node)
            case ast.Try() if _yields(*node.handlers, *node.orelse, *node.finalbody) or (
                node.finalbody and not self.is_context
            ):
                # Python runs the `finally` of a generator that is dropped half way. A context manager never is.
                reason = "a compiled generator cannot yield inside `with`, `try` with `finally`, `except` or its `else`"
                return [located(ast.Expr(Refused(reason)), node)]
            case ast.Try():
                node.body = self.block(node.body)
                if node.finalbody:
                    node.finalbody = self.fill("if state < 0: cleanup", node, cleanup=node.finalbody)
        return [node]

    def for_loop(self, node: ast.For) -> list[ast.stmt]:
        iterator = self.fresh("iterator")

        def ask(question: str) -> ast.expr:
            return located(ast.Call(Given(Builtin(question)), [ast.Name(iterator, ast.Load())], []), node)

        body = self.block(node.body)
        test, assignment = self.test(ask("has_next"), node), located(ast.Assign([node.target], ask("advance")), node)
        parts: dict[str, Hole] = {
            "body": body,
            "test": test,
            "assignment": [assignment],
            "orelse": self.block(node.orelse),
        }
        return self.fill(_FOR, node, iterator=iterator, iterate=Given(iter), source=node.iter, **parts)


def from_function(function: ast.FunctionDef, fresh: Namer) -> ast.FunctionDef:
    """The function, rewritten in place if it is a generator."""
    if not _yields(*function.body):
        return function
    others = [node for node in function.decorator_list if ast.unparse(node).split(".")[-1] != "contextmanager"]
    is_context, function.decorator_list = others != function.decorator_list, others
    last, make = (NotImplemented, GeneratorContext) if is_context else (UNDEFINED, Builtin("make_generator"))
    nodes = list(own_nodes(function.body))
    for node in nodes:
        if isinstance(node, ast.Return):
            pair = ast.Tuple([node.value or Given(None), Given(last)], ast.Load())
            node.value = located(ast.Subscript(pair, ast.Constant(1), ast.Load()), node)
    rewriter = _Resumable(fresh, is_context)
    body, names = rewriter.block(function.body), rewriter.names
    declared = {name for node in nodes if isinstance(node, ast.Global | ast.Nonlocal) for name in node.names}
    variables = sorted((assigned_in(body) | {names["state"]}) - declared - {names["at"], names["item"]})
    parameters = {parameter.arg for parameter in parameters_of(function)}
    function.body = [
        statement
        for name in variables
        if name not in parameters
        for statement in template("name = nothing", function, name=name, nothing=Given(UNDEFINED))
    ]
    given = {"nothing": Given(last), "make_generator": Given(make)}
    declarations: list[ast.stmt] = [located(ast.Nonlocal(variables), function)]
    start, step, end = rewriter.fill(_GENERATOR, function, body=body, declarations=declarations, **given)
    assert isinstance(step, ast.FunctionDef)
    step.name, step.args.args[0].arg = names["step"], names["thrown"]
    function.body += [start, step, end]
    return function


def from_expression(node: ast.GeneratorExp, fresh: Namer) -> ast.expr:
    """A call of a generator function, whose definition stands in the expression as a lambda would."""
    if any(isinstance(inner, ast.NamedExpr) for inner in own_nodes([node])):
        return located(Refused("`:=` is not supported in this generator expression; use a list comprehension"), node)
    body, source = template("yield item", node, item=node.elt), fresh("source")
    for generator in reversed(node.generators):
        for test in reversed(generator.ifs):
            body = template("if test: body", test, test=test, body=body)
        iterable = ast.Name(source, ast.Load()) if generator is node.generators[0] else generator.iter
        body = [located(ast.For(generator.target, iterable, body, []), node)]
    (function,) = template("def generator(source): body", node, body=body)
    assert isinstance(function, ast.FunctionDef)
    function.name, function.args.args[0].arg = fresh("generator"), source
    first = ast.Call(Given(iter), [node.generators[0].iter], [])
    return located(ast.Call(from_function(function, fresh), [first], []), node)  # type: ignore[arg-type]
