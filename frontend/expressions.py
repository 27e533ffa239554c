"""Translating expressions."""

from __future__ import annotations

import ast
import builtins
import itertools
import operator
import types
import typing
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from tensorscript.dialects import aten, module, prim
from tensorscript.dialects.builder import Builder, terms
from tensorscript.dialects.errors import Place
from tensorscript.dialects.terms import UNDEFINED, Builtin, Opaque, Term
from tensorscript.frontend import library, markers
from tensorscript.frontend.class_types import is_instance
from tensorscript.frontend.classes import super_member
from tensorscript.frontend.desugar import Comprehension, Given, located, template
from tensorscript.frontend.program import ClassBuilder, Program
from tensorscript.frontend.scopes import Scope, own_nodes
from tensorscript.frontend.snapshot import Namespace
from tensorscript.frontend.source import Definition
from tensorscript.frontend.trees import Refused


@dataclass(frozen=True, eq=False)
class Static:
    """A Python object that the source fixes: a literal, a module, a function, a class."""

    value: Any


Value: TypeAlias = Static | SSAValue
Arguments: TypeAlias = Sequence[tuple[str, Value]]


class CannotTranslate(Exception):
    pass


OPERATOR_NAMES: dict[type[ast.AST], str] = {
    **{ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv", ast.Mod: "mod"},
    **{ast.Pow: "pow", ast.MatMult: "matmul", ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor"},
    **{ast.LShift: "lshift", ast.RShift: "rshift", ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "invert"},
    **{ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge", ast.Not: "not"},
}
_LITERALS: dict[type, Attribute] = {
    type(None): prim.NONE,
    bool: prim.BOOL,
    int: prim.INT,
    float: prim.FLOAT,
    str: prim.STR,
}
_RESULT_TYPES: dict[str, Attribute] = {
    **dict.fromkeys(["not", "is", "contains", "has_next", "isinstance", "hasattr", "bool"], prim.BOOL),
    **dict.fromkeys(["make_string", "str", "repr", "format"], prim.STR),
    **{"len": prim.INT, "int": prim.INT, "float": prim.FLOAT, "setitem": prim.NONE, "delitem": prim.NONE},
}
_EARLY_EXITS = {
    "any": "if item:\n result = True\n break",
    "all": "if not item:\n result = False\n break",
}


_TYPE_TESTS = ("torch.jit.isinstance", library.qualified_name(markers.matches_type))


def _outline(hint: Any) -> Any:
    """A type as the builtin `matches_type` takes it."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if isinstance(hint, tuple) or origin in (typing.Union, types.UnionType):
        return tuple(map(_outline, arguments or hint))
    return object if hint is Any else ("of", origin, *map(_outline, arguments)) if arguments else origin or hint


def is_literal(value: Value) -> bool:
    return isinstance(value, Static) and type(value.value) in _LITERALS


def _is_typing(obj: object) -> bool:
    return (type(obj).__module__ in ("typing", "types") and not isinstance(obj, types.SimpleNamespace)) or obj is Any


def _is_fixed(obj: object) -> bool:
    """Whether a global is part of the code, rather than data that may change between calls."""
    is_code = isinstance(obj, types.ModuleType | type | types.FunctionType | types.BuiltinFunctionType)
    return is_code or _is_typing(obj) or (callable(obj) and not is_instance(obj))


class ExpressionTranslator:
    def __init__(self, program: Program, function: types.FunctionType, scope: Scope, block: Block) -> None:
        self.program, self.function, self.scope = program, function, scope
        self.builder = Builder(block)
        self.file = function.__code__.co_filename
        self.variables: dict[str, Value] = {}
        self.cells: dict[str, SSAValue] = {}
        self.unsure: set[SSAValue] = set()
        """Values of variables that may not have been assigned."""
        self.receiver: str | None = None

    def statements(self, nodes: Sequence[ast.stmt]) -> bool:
        raise NotImplementedError

    def closure(self, definition: Definition) -> SSAValue:
        raise NotImplementedError

    # Emitting

    def locate(self, node: ast.AST) -> None:
        if hasattr(node, "lineno"):
            self.builder.location = Place(self.file, node.lineno, getattr(node, "col_offset", 0)).location

    def constant(self, term: Term) -> SSAValue:
        type_ = _LITERALS.get(type(term), prim.FUNCTION if isinstance(term, Builtin) else prim.ANY)
        return self.builder.value(prim.ConstantOp, (), type_, terms(value=term))

    def term_of(self, obj: Any) -> Term:
        if type(obj) in _LITERALS or obj is ... or obj is UNDEFINED or isinstance(obj, Builtin):
            return obj
        if isinstance(obj, tuple):
            return tuple(map(self.term_of, obj))
        if typing.get_origin(obj) in (typing.Union, types.UnionType):
            return self.term_of(typing.get_args(obj))
        if _is_typing(obj) and not isinstance(obj, types.FunctionType | types.BuiltinFunctionType | types.MethodType):
            return self.program.code_term(typing.get_origin(obj) or obj)
        return self.program.code_term(obj)

    def ssa(self, value: Value) -> SSAValue:
        return self.constant(self.term_of(value.value)) if isinstance(value, Static) else value

    def call_like(
        self, kind: type[Operation], arguments: Arguments, result: Attribute = prim.ANY, **properties: Term
    ) -> SSAValue:
        if any(label for label, _ in arguments):
            properties["labels"] = tuple(label for label, _ in arguments)
        return self.builder.value(kind, [self.ssa(value) for _, value in arguments], result, terms(**properties))

    def builtin(self, name: str, *values: Value) -> SSAValue:
        return self.call_term(Builtin(name), [("", value) for value in values])

    def call_term(self, callee: Term, arguments: Arguments) -> SSAValue:
        if isinstance(callee, Opaque):
            return self.unsupported(callee.description)
        name = callee.name if isinstance(callee, Builtin) else ""
        if name.startswith("aten."):
            return self.call_like(aten.operator_op(name), arguments)
        if name in prim.BUILTIN_OPS:
            values = [(label, self.ssa(value)) for label, value in arguments]
            return self.call_like(prim.BUILTIN_OPS[name], values, _result_type(name, values))
        return self.call_like(prim.CallOp, [("", self.constant(callee)), *arguments], _RESULT_TYPES.get(name, prim.ANY))

    def unsupported(self, reason: str) -> SSAValue:
        return self.builder.value(prim.UnsupportedOp, (), prim.ANY, terms(reason=reason))

    def inside(self, block: Block, emit: Callable[[], Any]) -> Any:
        outer, self.builder = self.builder, Builder(block, location=self.builder.location)
        try:
            return emit()
        finally:
            self.builder = outer

    def conditional(self, test: Value, chosen: Callable[[], Value], otherwise: Callable[[], Value]) -> Value:
        if isinstance(test, Static):
            return chosen() if test.value else otherwise()
        blocks = (Block(), Block())
        results = [self.inside(block, lambda: self.ssa(emit())) for block, emit in zip(blocks, (chosen, otherwise))]  # noqa: B023
        for block, result in zip(blocks, results):
            Builder(block, location=self.builder.location).op(prim.YieldOp, [result])
        result_type = prim.union(result.type for result in results)
        return self.builder.op(prim.IfOp, [test], [result_type], regions=[Region(block) for block in blocks]).results[0]

    # Names and attributes

    def outer_variable(self, name: str) -> Namespace:
        function = self.function
        if name in function.__code__.co_freevars and name not in self.scope.globals:
            cells = dict(zip(function.__code__.co_freevars, function.__closure__ or ()))
            return self.program.namespace(f"{function.__name__}.closure", cells, is_closure=True)
        return self.globals_of(function.__globals__)

    def globals_of(self, variables: dict[str, Any]) -> Namespace:
        return self.program.namespace(f"{variables.get('__name__', 'module')}.globals", variables)

    def read_outer(self, namespace: Namespace, name: str) -> Value:
        found = namespace.read(name)
        if found is UNDEFINED and hasattr(builtins, name):
            return Static(getattr(builtins, name))
        is_torch = Place(self.file, 0).is_library and not namespace.is_closure
        if _is_fixed(found) or (is_torch and type(found) in _LITERALS):
            return Static(found)
        holder = self.constant(self.program.variable(namespace, name))
        return self.builder.value(module.GetAttrOp, [holder], prim.ANY, terms(member=name))

    def read(self, name: str) -> Value:
        if name in self.cells:
            value: Value = self.builder.value(prim.LoadOp, [self.cells[name]], prim.ANY)
        elif name in self.scope.locals:
            value = self.variables.get(name, Static(UNDEFINED))
            if value not in self.unsure and getattr(value, "value", None) is not UNDEFINED:
                return value
        else:
            return self.read_outer(self.outer_variable(name), name)
        ssa = self.ssa(value)
        return self.builder.value(prim.DefinedOp, [ssa], ssa.type, terms(variable=name.split(".")[0]))

    def write(self, name: str, value: Value) -> None:
        if name in self.cells:
            self.builder.op(prim.StoreOp, [self.cells[name], self.ssa(value)])
        elif name in self.scope.locals:
            if isinstance(value, SSAValue) and value.name_hint is None and name.isascii() and name.isidentifier():
                value.name_hint = name
            self.variables[name] = value
        else:
            holder = self.constant(self.program.variable(self.outer_variable(name), name))
            self.builder.op(module.SetAttrOp, [holder, self.ssa(value)], (), terms(member=name))

    def class_of(self, value: Value) -> ClassBuilder | None:
        is_typed = isinstance(value, SSAValue) and isinstance(value.type, module.SymbolType)
        return self.program.by_symbol.get(value.type.data) if is_typed else None  # type: ignore[union-attr]

    def receiver_for(self, value: Value, member: str) -> tuple[SSAValue, ClassBuilder | None]:
        """An object whose member is about to be used, and its class if that is known and has the member."""
        ssa = self.ssa(value)
        cls = self.class_of(ssa)
        if not isinstance(ssa.type, module.ObjectType):
            self.program.need_everywhere(member)
        if cls is None:
            return ssa, None
        if cls.need(member) or (member == "__call__" and cls.class_type.source.is_module and cls.need("forward")):
            return ssa, cls
        self.program.need_everywhere(member)
        return self.builder.value(prim.CastOp, [ssa], prim.ANY), None

    def attribute(self, value: Value, name: str) -> Value:
        if isinstance(value, Static) and not is_literal(value) and not isinstance(value.value, tuple):
            owner = value.value
            home = owner.__name__ if isinstance(owner, types.ModuleType) else getattr(owner, "__module__", None)
            if isinstance(owner, types.ModuleType) and library.is_compiled_source(home) and name in vars(owner):
                return self.read_outer(self.globals_of(vars(owner)), name)
            if not isinstance(owner, type) or not library.is_compiled_source(home):
                if not hasattr(owner, name):
                    raise CannotTranslate(f"{getattr(owner, '__name__', owner)!r} has no attribute '{name}'")
                return Static(getattr(owner, name))
            if isinstance(member := getattr(owner, name, None), types.FunctionType):
                return Static(member)
        receiver, cls = self.receiver_for(value, name)
        result = cls.slots[name].type.data if cls is not None and name in cls.slots else prim.ANY
        return self.builder.value(module.GetAttrOp, [receiver], result, terms(member=name))

    def call_method(self, value: Value, name: str, arguments: Arguments) -> SSAValue:
        receiver, cls = self.receiver_for(value, name)
        is_interface = cls is not None and isinstance(receiver.type, module.InterfaceType)
        kind = module.CallInterfaceOp if is_interface else module.CallMethodOp
        return self.call_like(kind, [("", receiver), *arguments], target=name)

    # Expressions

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
            positional.append(("*" * isinstance(node, ast.Starred), value))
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
        return self.attribute(*self.member(node))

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
        return self.expression(node.value), node.attr

    def _subscript(self, node: ast.Subscript) -> Value:
        container, key = self.expression(node.value), self.expression(node.slice)
        if isinstance(container, Static) and isinstance(key, Static):
            if _is_typing(container.value) or container.value in (list, dict, tuple, set):
                return Static(container.value[key.value])
        return self.builtin("getitem", container, key)

    def _slice(self, node: ast.Slice) -> Value:
        parts = (node.lower, node.upper, node.step)
        return self.builtin("slice", *[Static(None) if part is None else self.expression(part) for part in parts])

    def _tuple(self, node: ast.Tuple) -> Value:
        items = self.labelled(node.elts)
        if all(isinstance(value, Static) and not label for label, value in items):
            return Static(tuple(value.value for _, value in items))  # type: ignore[union-attr]
        return self.call_term(Builtin("make_tuple"), items)

    def _list(self, node: ast.List) -> Value:
        return self.call_term(Builtin("make_list"), self.labelled(node.elts))

    def _set(self, node: ast.Set) -> Value:
        if any(isinstance(item, ast.Starred) for item in node.elts):
            return self.builtin("set", self.call_term(Builtin("make_list"), self.labelled(node.elts)))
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
            if any(isinstance(side.value, type) or _is_typing(side.value) for side in (left, right)):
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
        body = innermost
        for depth, generator in reversed(list(enumerate(node.generators))):
            for test in reversed(generator.ifs):
                body = [located(ast.If(test, body, []), test)]
            propagate: list[ast.stmt] = [located(ast.Continue(), node)] * (stops and depth > 0)
            body = [located(ast.For(generator.target, generator.iter, body, propagate), node)]
            body += [located(ast.Break(), node)] * len(propagate)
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

    def search(self, name: str, node: ast.GeneratorExp) -> Value:
        """`any` or `all` of a generator, which must not be evaluated past the item that decides."""
        result = f"{name}.{id(node)}"
        self.cells[result] = self.builder.value(prim.CellOp, [self.constant(name == "all")], prim.CELL)
        self.comprehend(node, template(_EARLY_EXITS[name], node, item=node.elt, result=result), stops=True)
        return self.builder.value(prim.LoadOp, [self.cells.pop(result)], prim.BOOL)

    def _call(self, node: ast.Call) -> Value:
        if isinstance(node.func, ast.Attribute):
            owner, name = self.member(node.func)
            if not isinstance(owner, Static) or is_literal(owner) or isinstance(owner.value, tuple):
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
        return self.call_like(prim.CallOp, [("", callee), *arguments])

    def call_static(self, function: Any, node: ast.Call) -> Value:
        if library.has_constant_result(function):
            result = library.constant_result(function)
            return Static(result) if type(result) in _LITERALS else self.constant(result)
        if library.qualified_name(function) in _TYPE_TESTS and len(node.args) == 2:
            value, wanted = self.expression(node.args[0]), self.expression(node.args[1])
            return self.builtin(
                "matches_type", value, Static(_outline(wanted.value)) if isinstance(wanted, Static) else wanted
            )
        callee = self.term_of(function)
        if callee == Builtin("nothing"):
            return Static(None)
        match callee, node.args:
            case Builtin(name), [ast.GeneratorExp() as generator] if name in _EARLY_EXITS:
                return self.search(name, generator)
        arguments = self.labelled(node.args, node.keywords)
        if isinstance(callee, Builtin) and callee.name in ("getattr", "hasattr", "setattr") and len(arguments) > 1:
            self.need_named(arguments[0][1], arguments[1][1])
        return self.call_term(callee, arguments)

    def need_named(self, holder: Value, name: Value) -> None:
        """`getattr` may reach a method: the one that it names, or any if the name is computed."""
        if isinstance(name, Static):
            self.program.need_everywhere(str(name.value))
            return
        cls = self.class_of(holder)
        owners = getattr(getattr(cls and cls.class_type.source, "cls", None), "__mro__", ())
        for owner in (owner for owner in owners if not owner.__module__.startswith(("torch.", "builtins"))):
            for member in (member for member in vars(owner) if not member.startswith("__")):
                cls.need(member)  # type: ignore[union-attr]


def _result_type(name: str, arguments: Sequence[tuple[str, SSAValue]]) -> Attribute:
    operands = [prim.ANY if label else value.type for label, value in arguments]
    if name == "make_list":
        return prim.ListType.of(prim.union(operands))
    if name == "make_tuple" and not any(label for label, _ in arguments):
        return prim.TupleType.of(*operands)
    is_arithmetic = name.removeprefix("i") in prim.BINARY_OPERATORS or name in prim.UNARY_OPERATORS
    return prim.TENSOR if is_arithmetic and prim.TENSOR in operands else _RESULT_TYPES.get(name, prim.ANY)
