"""The operations of a function's body, and the objects that they work on."""

from __future__ import annotations

import collections
import functools
import inspect
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, cast

from xdsl.ir import Block, Operation, SSAValue

from tensorscript.dialects import module, prim
from tensorscript.dialects.errors import CompileError
from tensorscript.dialects.ir.base import CallLikeOp
from tensorscript.dialects.terms import UNDEFINED, Builtin, Container, Input, Opaque, Record, Ref, Term, subterms
from tensorscript.frontend import library
from tensorscript.frontend.program import ROOT
from tensorscript.frontend.python.program import PythonProgram
from tensorscript.interpreter import torchscript
from tensorscript.interpreter.library import Function, builtin_member, function_named, refuse
from tensorscript.jit import results
from tensorscript.jit.locks import compiling
from tensorscript.jit.objects import leaves, store_attribute

_PROTOCOLS = ("__len__", "__iter__", "__next__", "__getitem__", "__setitem__", "__contains__", "__bool__", "__eq__")
"""The special methods of the program's classes that Python's builtins get to call."""
_KINDS = inspect.Parameter


class _Exit(NamedTuple):
    """How a block has ended."""

    kind: type[Operation]
    values: list[object]


class _Instance:
    """Of a class of the program. Its subclasses have the special methods."""

    op: module.TypeOp
    symbol: str | None = None
    """Its name, if it existed before the call."""

    def __init__(self) -> None:
        self.fields: dict[str, object] = {}


def signature_of(function: module.FunctionLikeOp, defaults: Mapping[str, object]) -> inspect.Signature:
    names, parameters = function.parameters.data, []
    kind: inspect._ParameterKind = _KINDS.POSITIONAL_ONLY if "/" in names else _KINDS.POSITIONAL_OR_KEYWORD
    for name in names:
        bare = name.lstrip("*")
        if name.startswith("*") and bare:
            parameters.append(_KINDS(bare, _KINDS.VAR_KEYWORD if name.startswith("**") else _KINDS.VAR_POSITIONAL))
        elif name not in ("/", "*"):
            # The compiler's own names, such as those of a closure's cells, need not be Python's.
            spelt = name if name.isidentifier() else f"_{len(parameters)}"
            parameters.append(_KINDS(spelt, kind, default=defaults.get(name, _KINDS.empty)))
        if name == "/" or name.startswith("*"):
            kind = _KINDS.POSITIONAL_OR_KEYWORD if name == "/" else _KINDS.KEYWORD_ONLY
    return inspect.Signature(parameters, __validate_parameters__=False)


def _arguments(op: CallLikeOp, operands: Sequence[object]) -> tuple[list[object], dict[str, object]]:
    positional, keywords = list[object](), dict[str, object]()
    for label, value in zip(op.argument_labels or [""] * len(operands), operands):
        if label in ("", "*"):
            positional += cast("Iterable[object]", value) if label else [value]
        else:
            keywords |= cast("Mapping[str, object]", value) if label == "**" else {label: value}
    return positional, keywords


class Machine:
    """One call."""

    def __init__(self, root: object) -> None:
        self.program = PythonProgram()
        with compiling:
            # A tensor may be a fake one, of which nothing can be asked.
            self.root = self.program.take_snapshot(
                lambda name, value: Input(name, prim.TENSOR) if library.is_tensor(value) else None, **{ROOT: root}
            )[ROOT]
        self.symbols = module.symbol_table(self.program.module)
        self._values: dict[str, object] = {}
        self._own: dict[str, Function] = {
            "getattr": self._getattr,
            "hasattr": lambda value, name: self._find(value, name) is not UNDEFINED,
            "setattr": self._assign,
            "object.__setattr__": self._assign,
            "isinstance": self._is_instance,
            "matches_type": self._is_instance,
            "operator_named": lambda prefix, name: function_named(f"aten.{prefix}{name}"),
            "object.is_made_here": lambda value: value.symbol is None,
            "torchscript.new": self._new,
            **{f"torchscript.{name}": function for name, function in torchscript.BUILTINS.items()},
        }

    # Values

    def value(self, term: Term) -> object:
        match term:
            case tuple():
                return tuple(map(self.value, term))
            case Builtin(name):
                # What cannot run is refused only if it is called.
                return self._own.get(name) or self._builtin(name)
            case Ref(name) | Input(name) | Container(_, name):
                if name not in self._values:
                    self._values[name] = self._named_value(term, name)
                return self._values[name]
            case Record(Builtin("variable"), (holder, str(name))):
                return self._getattr(self.value(holder), name)
            case Record(Builtin("method"), (holder, str(name))):
                return self._getattr(self.value(holder), name)
            case Record(Builtin("slice" | "range" | "complex" as name), items):
                return function_named(name)(*map(self.value, items))
            case Record(Ref() as cls, items):
                return cast("Function", self.value(cls))(*map(self.value, items))
            case Record(Builtin("torch.Size"), items):
                return function_named("torch.Size")(items)
            case Record() | Opaque():
                return lambda *arguments, **keywords: refuse(getattr(term, "description", "a value of a library"))
        is_plain = term is None or term is UNDEFINED or isinstance(term, int | float | str)
        return term if is_plain else results.python_object(term, self.program)

    @staticmethod
    def _builtin(name: str) -> Function:
        try:
            return function_named(name)
        except CompileError:
            return lambda *arguments, **keywords: function_named(name)

    def _named_value(self, term: Term, name: str) -> object:
        op = self.symbols.get(name) if isinstance(term, Ref) else None
        if isinstance(op, module.FuncOp):
            return functools.partial(self._invoke, op, {})
        if isinstance(op, module.TypeOp):
            return self._class(op)
        if isinstance(op, module.InstanceOp):
            instance = self._new(cast("type[_Instance]", self.value(op.cls.data)))
            instance.symbol = name
            return instance
        if isinstance(term, Container) and any(isinstance(part, Ref | Builtin) for part in subterms(term.items)):
            return function_named(term.kind.value)(self.value(term.items))
        # The caller's own container, so that changes reach it.
        return self.program.snapshot.objects[name]

    def _class(self, op: module.TypeOp) -> type:
        constants = {each.member.data: each.value.data for each in op.members(module.ClassAttrOp)}
        if isinstance(fields := constants.get("_fields"), tuple):
            return collections.namedtuple("Fields", list(map(str, fields)), rename=True)
        if "builtins:BaseException" in op.bases.data:
            return type(op.symbol, (RuntimeError,), {})

        def special(name: str) -> Function:
            return lambda instance, /, *args, **kwargs: self.call_method(instance, name, args, kwargs)

        def construct(instance: _Instance, /, *args: object, **kwargs: object) -> None:
            _Instance.__init__(instance)
            self.call_method(instance, "__init__", args, kwargs)

        members = {name: special(name) for name in _PROTOCOLS if op.method(name)}
        members |= {"__call__": special("__call__"), "__init__": construct, "__hash__": object.__hash__}
        return type(op.symbol, (_Instance,), {**members, "op": op})

    @staticmethod
    def _new(cls: type[_Instance]) -> _Instance:
        _Instance.__init__(instance := object.__new__(cls))
        return instance

    def _is_instance(self, value: object, wanted: object) -> bool:
        match wanted:
            case "of", cls, *_:
                return self._is_instance(value, cls)
            case tuple():
                return any(self._is_instance(value, option) for option in wanted)
            case type() if issubclass(wanted, _Instance):
                lineage = (value.op.python_name.data, *value.op.bases.data) if isinstance(value, _Instance) else ()
                return wanted.op.python_name.data in lineage
            case type():
                return isinstance(value, wanted)
        return value is None if wanted is None else refuse("a test for this kind of class")

    # Attributes

    def _field(self, instance: _Instance, name: str) -> object:
        state = {} if instance.symbol is None else self.program.snapshot.states[instance.symbol]
        if name in instance.fields or name in state:
            return instance.fields[name] if name in instance.fields else self.value(state[name])
        if instance.op.is_module and name in module.REGISTRIES.values():
            slots = (
                each for each in instance.op.members(module.SlotOp) if module.REGISTRIES.get(each.kind.data) == name
            )
            return {each.member.data: self._field(instance, each.member.data) for each in slots}
        return UNDEFINED

    def _find(self, value: object, name: str) -> object:
        if not isinstance(value, _Instance):
            return builtin_member(value, name) if hasattr(value, name) else UNDEFINED
        if (getter := value.op.method(name, module.MethodKind.PROPERTY)) is not None:
            return self._invoke(getter, {}, value)
        if (found := self._field(value, name)) is not UNDEFINED:
            return found
        if (method := value.op.method(name)) is not None:
            bound = {module.MethodKind.STATICMETHOD: [], module.MethodKind.CLASSMETHOD: [type(value)]}
            return functools.partial(self._invoke, method, {}, *bound.get(method.kind.data, [value]))
        constants = (each for each in value.op.members(module.ClassAttrOp) if each.member.data == name)
        return next((self.value(each.value.data) for each in constants), UNDEFINED)

    def _getattr(self, value: object, name: str, default: object = UNDEFINED) -> object:
        found = self._find(value, name)
        if found is UNDEFINED and default is UNDEFINED:
            refuse(f"the attribute '{name}' of a {type(value).__name__}")
        return default if found is UNDEFINED else found

    def _assign(self, holder: object, name: str, value: object) -> None:
        if not isinstance(holder, _Instance) or holder.op.method(name) or holder.op.method("__setattr__"):
            refuse(f"an assignment to '{name}' of a {type(holder).__name__}")
        if holder.symbol is not None:
            store_attribute(self.program.snapshot.objects[holder.symbol], name, for_python(value))
        holder.fields[name] = value

    # Code

    def call_method(self, receiver: object, name: str, args: Sequence[object], kwargs: Mapping[str, object]) -> object:
        if name == "__call__" and not isinstance(receiver, _Instance):
            return cast("Function", receiver)(*args, **kwargs)
        if name == "__call__" and isinstance(receiver, _Instance) and not receiver.op.method(name):
            name = "forward"
        return cast("Function", self._getattr(receiver, name))(*args, **kwargs)

    def _invoke(
        self, function: module.FunctionLikeOp, defaults: Mapping[str, object], /, *args: object, **kwargs: object
    ) -> object:
        declared = {name: self.value(term) for name, term in function.defaults.data}
        bound = signature_of(function, {**declared, **defaults}).bind(*args, **kwargs)
        bound.apply_defaults()
        return self._run(function.body.block, list(bound.arguments.values()), {}).values[0]

    def _run(self, block: Block, arguments: Sequence[object], values: dict[SSAValue, object]) -> _Exit:
        values.update(zip(block.args, arguments))
        for op in block.ops:
            operands = [values[operand] for operand in op.operands]
            if isinstance(op, prim.RaiseOp):
                raise cast("BaseException", operands[0])
            if isinstance(op, prim.ExitOp):
                return _Exit(type(op), operands)
            if not op.regions:
                values.update(zip(op.results, [self._evaluate(op, operands)]))
            elif (ended := self._run_regions(op, operands, values)).kind is prim.YieldOp:
                values.update(zip(op.results, ended.values))
            else:
                return ended
        raise AssertionError("a block ends in a terminator")

    def _run_regions(self, op: Operation, operands: list[object], values: dict[SSAValue, object]) -> _Exit:
        first, *others = (region.block for region in op.regions)
        if isinstance(op, prim.IfOp):
            return self._run(first if operands[0] else others[0], (), values)
        if isinstance(op, prim.LoopOp):
            while (ended := self._run(first, operands, values)).kind is prim.ContinueOp:
                operands = ended.values
            return _Exit(prim.YieldOp, ended.values) if ended.kind is prim.BreakOp else ended
        if isinstance(op, prim.TryOp):
            try:
                return self._run(first, (), values)
            except CompileError:
                raise
            except Exception as error:
                return self._run(others[0], [error], values)
        try:
            return self._run(first, (), values)
        finally:
            if self._run(others[0], (), values).kind is not prim.YieldOp:
                refuse("a jump out of `finally`")

    def _evaluate(self, op: Operation, operands: list[object]) -> object:
        match op, operands:
            case prim.ConstantOp(), _:
                return self.value(op.value.data)
            case prim.DefinedOp(), [value] if value is UNDEFINED:
                raise UnboundLocalError(f"cannot access local variable '{op.variable.data}'")
            case prim.CastOp() | prim.DefinedOp() | module.ConformOp(), [value]:
                return value
            case prim.CellOp(), _:
                return operands
            case prim.LoadOp(), [list(cell)]:
                return cell[0]
            case prim.StoreOp(), [list(cell), value]:
                cell[0] = value
                return None
            case module.GetAttrOp(), [holder]:
                return self._getattr(holder, op.member.data)
            case module.SetAttrOp(), [holder, value]:
                return self._assign(holder, op.member.data, value)  # type: ignore[func-returns-value]
            case CallLikeOp(), _:
                return self._call(op, *_arguments(op, operands))
        return refuse(op.reason.data if isinstance(op, prim.UnsupportedOp) else op.name)

    def _call(self, op: CallLikeOp, args: list[object], kwargs: dict[str, object]) -> object:
        if isinstance(op, prim.ClosureOp):
            return functools.partial(self._invoke, self.symbols[op.target.data.symbol], kwargs, *args)  # type: ignore[arg-type]
        if isinstance(op, module.MethodCallOp):
            return self.call_method(args[0], op.target.data, args[1:], kwargs)
        if isinstance(op, prim.BuiltinOp):
            return cast("Function", self.value(Builtin(op.builtin)))(*args, **kwargs)
        return self.call_method(args[0], "__call__", args[1:], kwargs)


def for_python(value: object) -> object:
    if any(isinstance(leaf, _Instance) or callable(leaf) for leaf in leaves(value)):
        refuse("an object or a function as a result, or as the new value of an attribute")
    return value


def interpret(root: object, method: str, /, *args: object, **kwargs: object) -> object:
    machine = Machine(root)
    if not sys.modules["torch"].jit.is_tracing() or not sys.modules["torch"].onnx.is_in_onnx_export():
        return for_python(machine.call_method(machine.value(machine.root), method, args, kwargs))
    from tensorscript.interpreter.aliases import ExplicitAliases

    with ExplicitAliases() as aliases:
        result = for_python(machine.call_method(machine.value(machine.root), method, args, kwargs))
    return aliases.current(result)
