"""Translating expressions."""

from __future__ import annotations

import ast
import itertools
import operator
import types
import typing
from collections.abc import Sequence
from typing import Any, NamedTuple

from xdsl.ir import Operation, SSAValue

from tensorscript.dialects import module, prim
from tensorscript.dialects.errors import Place
from tensorscript.dialects.terms import UNDEFINED, Builtin, Ref
from tensorscript.frontend import library, markers, settings
from tensorscript.frontend.patches import is_disguised
from tensorscript.frontend.python.classes import CALLED_GETATTR, CONSTRUCTORS, PythonClass, super_member
from tensorscript.frontend.python.desugar import Comprehension
from tensorscript.frontend.python.scopes import assigned_in, own_nodes
from tensorscript.frontend.python.source import Definition
from tensorscript.frontend.python.translator import (
    Arguments,
    CannotTranslate,
    Static,
    Translator,
    Value,
    is_literal,
    is_typing,
)
from tensorscript.frontend.python.trees import Given, Refused, located, template
from tensorscript.frontend.standins import stdlib

OPERATOR_NAMES: dict[type[ast.AST], str] = {
    **{ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv", ast.Mod: "mod"},
    **{ast.Pow: "pow", ast.MatMult: "matmul", ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor"},
    **{ast.LShift: "lshift", ast.RShift: "rshift", ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "invert"},
    **{ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge", ast.Not: "not"},
}


class _Fold(NamedTuple):
    """A builtin that uses each item of a generator before the next is made, as a loop."""

    first: object
    """The result for no items. `NotImplemented` if that is an error."""
    step: str
    stops_early: bool = False


_FOLDS = {
    "any": _Fold(False, "if item:\n result = True\n break", stops_early=True),
    "all": _Fold(True, "if not item:\n result = False\n break", stops_early=True),
    "sum": _Fold(0, "result = result + item"),
    **dict.fromkeys(["min", "max"], _Fold(NotImplemented, "result = better(function, result, item)")),
}
_TYPE = Builtin("type")
_GENERIC = (list, dict, tuple, set, typing.Union)
_ACCESSORS = ("builtins.object.__getattribute__", "builtins.object.__setattr__")
_TYPE_TESTS = ("torch.jit.isinstance", library.qualified_name(markers.matches_type))


def _outline(hint: Any) -> object:
    """A type as the builtin `matches_type` takes it."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if isinstance(hint, tuple) or origin in (typing.Union, types.UnionType):
        return tuple(map(_outline, arguments or hint))
    if hint is Any:
        return object
    return ("of", origin, *map(_outline, arguments)) if arguments else origin or hint


class ExpressionTranslator(Translator):
    def statements(self, nodes: Sequence[ast.stmt]) -> bool:
        raise NotImplementedError

    def closure(self, definition: Definition) -> SSAValue:
        raise NotImplementedError

    def expression(self, node: ast.expr) -> Value:
        outer = self.builder.location
        self.locate(node)
        try:
            handler = getattr(self, f"_{type(node).__name__.lower()}", None)
            if handler is None:
                raise CannotTranslate(f"an expression of the kind {type(node).__name__} is not supported")
            return handler(node)  # type: ignore[no-any-return]
        except CannotTranslate as error:
            return self.unsupported(str(error))
        finally:
            self.builder.location = outer

    def labelled(self, nodes: Sequence[ast.expr], keywords: Sequence[ast.keyword] = ()) -> Arguments:
        positional: list[tuple[str, Value]] = []
        for position, node in enumerate(nodes):
            value = self.expression(node.value if isinstance(node, ast.Starred) else node)
            # The items are taken now, before a later call can change them.
            if isinstance(node, ast.Starred) and any(isinstance(n, ast.Call) for n in own_nodes(nodes[position + 1 :])):
                value = self.builtin("tuple", value)
            positional.append(("*" if isinstance(node, ast.Starred) else "", value))
        return positional + [(keyword.arg or "**", self.expression(keyword.value)) for keyword in keywords]

    def _given(self, node: Given) -> Value:
        return node.given if isinstance(node.given, SSAValue) else Static(node.given)

    def _constant(self, node: ast.Constant) -> Value:
        return Static(node.value)

    def _name(self, node: ast.Name) -> Value:
        return self.read(node.id)

    def _namedexpr(self, node: ast.NamedExpr) -> Value:
        value = self.expression(node.value)
        self.write(node.target.id, value)
        return value

    def _attribute(self, node: ast.Attribute) -> Value:
        holder, name = self.member(node)
        if name == "__dict__":
            return self.call_term(self.term_of(vars), [("", holder)])
        return self.attribute(holder, name)

    def member(self, node: ast.Attribute) -> tuple[Value, str]:
        """The object and the name of the member, seeing through `super()`."""
        match node.value:
            case ast.Call(ast.Name("super"), arguments) if "super" not in self.scope.locals:
                owner = (
                    self.expression(arguments[0])
                    if arguments
                    else self.read_outer(self.outer_variable("__class__"), "__class__")
                )
                if not isinstance(owner, Static) or self.receiver is None:
                    raise CannotTranslate("this use of super() is not supported")
                name = super_member(self.program.python_name(owner.value), node.attr)
                self.program.super_members[name] = (owner.value, node.attr)
                return self.expression(arguments[1]) if arguments else self.read(self.receiver), name
        holder = self.expression(node.value)
        if node.attr == "__getattr__" and not isinstance(holder, Static):
            return holder, CALLED_GETATTR
        return holder, node.attr

    def _subscript(self, node: ast.Subscript) -> Value:
        container, key = self.expression(node.value), self.expression(node.slice)
        if isinstance(container, Static) and isinstance(key, Static):
            if is_typing(container.value) or any(container.value is cls for cls in _GENERIC):
                return Static(container.value[key.value])
            if isinstance(container.value, type) and typing.Generic in container.value.__mro__:
                return container
        return self.builtin("getitem", container, key)

    def _slice(self, node: ast.Slice) -> Value:
        parts = (node.lower, node.upper, node.step)
        return self.builtin("slice", *[Static(None) if part is None else self.expression(part) for part in parts])

    def _tuple(self, node: ast.Tuple) -> Value:
        items = self.labelled(node.elts)
        constants = [value.value for label, value in items if isinstance(value, Static) and not label]
        if len(constants) == len(items):
            return Static(tuple(constants))
        return self.call_term(Builtin("make_tuple"), items)

    def _list(self, node: ast.List) -> Value:
        return self.call_term(Builtin("make_list"), self.labelled(node.elts))

    def _set(self, node: ast.Set) -> Value:
        return self.call_term(Builtin("make_set"), self.labelled(node.elts))

    def _dict(self, node: ast.Dict) -> Value:
        entries = list(zip(node.keys, node.values))
        leading = list(itertools.takewhile(lambda entry: entry[0] is not None, entries))
        pairs = [self.builtin("make_tuple", self.expression(k), self.expression(v)) for k, v in leading if k]
        result = self.builtin("make_dict", *pairs)
        for key, value in entries[len(leading) :]:
            if key is None:
                self.call_method(result, "update", [("", self.call_method(self.expression(value), "items", ()))])
            else:
                self.builtin("setitem", result, self.expression(key), self.expression(value))
        return result

    def _joinedstr(self, node: ast.JoinedStr) -> Value:
        parts = [self.expression(part) for part in node.values]
        return parts[0] if len(parts) == 1 else self.builtin("make_string", *parts)

    def _formattedvalue(self, node: ast.FormattedValue) -> Value:
        value = self.expression(node.value)
        if node.conversion != -1:
            value = self.builtin({"s": "str", "r": "repr", "a": "ascii"}[chr(node.conversion)], value)
        return self.builtin("format", value, *([self.expression(node.format_spec)] if node.format_spec else []))

    def _unaryop(self, node: ast.UnaryOp) -> Value:
        name, operand = OPERATOR_NAMES[type(node.op)], self.expression(node.operand)
        if isinstance(operand, Static) and (name == "not" or (name == "neg" and type(operand.value) in (int, float))):
            return Static(not operand.value if name == "not" else -operand.value)
        return self.builtin(name, operand)

    def _binop(self, node: ast.BinOp) -> Value:
        left, right = self.expression(node.left), self.expression(node.right)
        if isinstance(node.op, ast.BitOr) and isinstance(left, Static) and isinstance(right, Static):
            if any(isinstance(side.value, type) or is_typing(side.value) for side in (left, right)):
                return Static(left.value | right.value)
        return self.builtin(OPERATOR_NAMES[type(node.op)], left, right)

    def _boolop(self, node: ast.BoolOp) -> Value:
        def from_(position: int) -> Value:
            first = self.expression(node.values[position])
            if position + 1 == len(node.values):
                return first
            options = (lambda: from_(position + 1), lambda: first)
            return self.conditional(first, *(options if isinstance(node.op, ast.And) else options[::-1]))

        return from_(0)

    def condition(self, node: ast.expr) -> Value:
        """An expression of which only the truth matters, so `x and False` is known to be false."""
        if not isinstance(node, ast.BoolOp):
            return self.expression(node)
        is_and, first = isinstance(node.op, ast.And), self.condition(node.values[0])
        rest = node.values[1] if len(node.values) == 2 else located(ast.BoolOp(node.op, node.values[1:]), node)
        options = (lambda: self.truth(self.condition(rest)), lambda: Static(not is_and))
        return self.conditional(first, *(options if is_and else options[::-1]))

    def truth(self, value: Value) -> Value:
        if isinstance(value, Static):
            return Static(bool(value.value))
        return value if value.type == prim.BOOL and isinstance(value.owner, Operation) else self.builtin("bool", value)

    def _ifexp(self, node: ast.IfExp) -> Value:
        return self.conditional(
            self.condition(node.test), lambda: self.expression(node.body), lambda: self.expression(node.orelse)
        )

    def comparison(self, op: ast.cmpop, left: Value, right: Value) -> Value:
        if isinstance(op, ast.IsNot | ast.NotIn):
            result = self.comparison(ast.Is() if isinstance(op, ast.IsNot) else ast.In(), left, right)
            return Static(not result.value) if isinstance(result, Static) else self.builtin("not", result)
        if isinstance(op, ast.In):
            return self.builtin("contains", right, left)
        name = "is" if isinstance(op, ast.Is) else OPERATOR_NAMES[type(op)]
        if isinstance(left, Static) and isinstance(right, Static) and name in ("is", "eq", "ne"):
            if is_literal(left) and is_literal(right) and (name != "is" or None in (left.value, right.value)):
                return Static(getattr(operator, {"is": "is_"}.get(name, name))(left.value, right.value))
        return self.builtin(name, left, right)

    def _compare(self, node: ast.Compare) -> Value:
        def from_(left: Value, position: int) -> Value:
            right = self.expression(node.comparators[position])
            result = self.comparison(node.ops[position], left, right)
            if position + 1 == len(node.ops):
                return result
            return self.conditional(result, lambda: from_(right, position + 1), lambda: result)

        return from_(self.expression(node.left), 0)

    def _lambda(self, node: Definition) -> Value:
        return self.closure(node)

    _functiondef = _lambda

    def _refused(self, node: Refused) -> Value:
        raise CannotTranslate(node.reason)

    def _yield(self, node: ast.expr) -> Value:
        raise CannotTranslate("`yield` must be a statement of its own: nothing can be sent into a compiled generator")

    _yieldfrom = _yield

    def comprehend(self, node: Comprehension, innermost: list[ast.stmt], stops: bool = False) -> None:
        """Run statements for each item. If they may `break`, that leaves all the loops."""
        # Each run has variables of its own, which the closures of an earlier one do not see.
        for name in sorted(assigned_in(each.target for each in node.generators) & self.cells.keys()):
            self.cells[name] = self.builder.value(prim.CellOp, [self.constant(UNDEFINED)], prim.CELL)
        body = innermost
        for depth, generator in reversed(list(enumerate(node.generators))):
            for test in reversed(generator.ifs):
                body = [located(ast.If(test, body, []), test)]
            loop = located(ast.For(generator.target, generator.iter, body, []), node)
            body = [loop]
            if stops and depth > 0:
                # `for ... else: continue`, and then `break`, passes a `break` on to the loop around.
                loop.orelse.append(located(ast.Continue(), node))
                body.append(located(ast.Break(), node))
        self.statements(body)

    def _listcomp(self, node: ast.ListComp | ast.SetComp | ast.GeneratorExp) -> Value:
        kind, method = ("make_set", "add") if isinstance(node, ast.SetComp) else ("make_list", "append")
        result = self.builtin(kind)
        self.comprehend(node, template(f"result.{method}(item)", node, result=Given(result), item=node.elt))
        return self.builtin("iter", result) if isinstance(node, ast.GeneratorExp) else result

    _setcomp = _generatorexp = _listcomp

    def _dictcomp(self, node: ast.DictComp) -> Value:
        result = self.builtin("make_dict")
        store = template("result.__setitem__(key, value)", node, result=Given(result), key=node.key, value=node.value)
        self.comprehend(node, store)
        return result

    def fold(self, name: str, node: ast.GeneratorExp) -> Value:
        """One of the `_FOLDS` of a generator, as a loop."""
        (first, step, is_search), result = _FOLDS[name], f"{name}.{id(node)}"
        self.cells[result] = self.builder.value(prim.CellOp, [self.ssa(Static(first))], prim.CELL)
        iteration = template(
            step, node, item=node.elt, result=result, function=Given(Builtin(name)), better=Given(stdlib.better)
        )
        self.comprehend(node, iteration, stops=is_search)
        found = self.builder.value(prim.LoadOp, [self.cells.pop(result)], prim.BOOL if is_search else prim.ANY)
        if first is not NotImplemented:
            return found
        is_empty = self.builtin("is", found, Static(first))
        return self.conditional(is_empty, lambda: self.builtin(name, Static(())), lambda: found)

    def _call(self, node: ast.Call) -> Value:
        if isinstance(node.func, ast.Attribute):
            owner, name = self.member(node.func)
            if name != "__class__" and (
                not isinstance(owner, Static) or is_literal(owner) or isinstance(owner.value, tuple)
            ):
                cls = self.class_of(owner)
                if cls is None or name not in cls.slots:
                    return self.call_method(owner, name, self.labelled(node.args, node.keywords))
            callee = self.attribute(owner, name)
        else:
            callee = self.expression(node.func)
        if isinstance(callee, Static):
            return self.call_static(callee.value, node)
        arguments = self.labelled(node.args, node.keywords)
        if isinstance(callee.type, module.SymbolType):
            return self.call_method(callee, "__call__", arguments)
        if self.is_class(callee):
            for name in CONSTRUCTORS:
                self.program.need_everywhere(name)
        return self.call_like(prim.CallOp, [("", callee), *arguments])

    def is_class(self, value: SSAValue) -> bool:
        """Whether a value is `type(x)`, `x.__class__` or the `cls` of a class method."""
        maker = value.owner
        if isinstance(maker, prim.CallOp):
            return isinstance(callee := maker.operands[0].owner, prim.ConstantOp) and callee.value.data == _TYPE
        return maker.member.data == "__class__" if isinstance(maker, module.GetAttrOp) else self.receiver == "cls"

    def call_static(self, function: object, node: ast.Call) -> Value:
        if is_disguised(function):
            return self.call_term(self.term_of(function), self.labelled(node.args, node.keywords))
        if library.has_constant_result(function):
            result = library.constant_result(function)
            return Static(result) if type(result) in prim.SCALAR_TYPES else self.constant(result)
        if library.qualified_name(function) == settings.FAST_PATH_QUESTION and Place(self.file, 0).is_library:
            # torch's attention layers choose by this between two ways to one result. The plain one is compiled.
            return Static(False)
        if library.qualified_name(function) in _TYPE_TESTS and len(node.args) == 2:
            value, wanted = self.expression(node.args[0]), self.expression(node.args[1])
            return self.builtin(
                "matches_type", value, Static(_outline(wanted.value)) if isinstance(wanted, Static) else wanted
            )
        callee = self.term_of(function)
        if callee == Builtin("nothing"):
            return Static(None)
        if isinstance(callee, Ref) and callee.symbol in self.program.by_symbol:
            # The constructor of a module is translated only if code calls it.
            self.program.by_symbol[callee.symbol].need("__init__")
        match callee, node.args:
            case Builtin(name), [ast.GeneratorExp() as generator] if name in _FOLDS:
                return self.fold(name, generator)
        arguments = self.labelled(node.args, node.keywords)
        if isinstance(callee, Builtin) and callee.name in ("getattr", "hasattr", "setattr") and len(arguments) > 1:
            holder, *rest = [value for _, value in arguments]
            if isinstance(holder, Static) and isinstance(holder.value, types.ModuleType) and callee.name != "setattr":
                return self.member_of_library(callee.name, holder, *rest)
            self.need_named(holder, rest[0])
        elif library.qualified_name(function) in _ACCESSORS and len(arguments) > 1:
            holder, member, *_ = [value for _, value in arguments]
            if is_literal(member):
                self.need_named(holder, member)
        return self.call_term(callee, arguments)

    def member_of_library(self, function: str, holder: Static, name: Value, *default: Value) -> Value:
        """`getattr` or `hasattr` of a Python module. Among torch's operators, the name may be computed."""
        if isinstance(name, Static):
            if function == "hasattr" or not hasattr(holder.value, name.value):
                self.program.assume.item(vars(holder.value), name.value)
            if function == "hasattr" or (default and not hasattr(holder.value, name.value)):
                return default[0] if default else Static(hasattr(holder.value, name.value))
            return self.attribute(holder, name.value)
        prefix = {"torch": "", "torch.nn.functional": "functional."}.get(holder.value.__name__)
        if prefix is None or function == "hasattr":
            raise CannotTranslate(f"a member of the module '{holder.value.__name__}' must be named by a literal")
        return self.builtin("operator_named", Static(prefix), name)

    def need_named(self, holder: Value, name: Value) -> None:
        """`getattr` may reach a method: the one that it names, or any if the name is computed."""
        if isinstance(name, Static):
            self.program.need_everywhere(str(name.value))
            return
        cls = self.class_of(holder)
        if cls is None or not isinstance(cls.source, PythonClass):
            return
        for owner in cls.source.cls.__mro__:
            if not owner.__module__.startswith(("torch.", "builtins")):
                for member in vars(owner):
                    if not member.startswith("__"):
                        cls.need(member)
