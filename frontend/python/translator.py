"""What translating any syntax needs: values, the operations on them, variables and members."""

from __future__ import annotations

import ast
import builtins
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from tensorscript.dialects import aten, module, prim
from tensorscript.dialects.errors import Place
from tensorscript.dialects.ir.builder import Builder
from tensorscript.dialects.terms import UNDEFINED, Builtin, Opaque, Term
from tensorscript.frontend import library
from tensorscript.frontend.assumptions import item_of
from tensorscript.frontend.class_types import is_instance
from tensorscript.frontend.fields import own_fields, tuple_items
from tensorscript.frontend.patches import home_of
from tensorscript.frontend.program import ClassBuilder, Program
from tensorscript.frontend.python.imports import Import
from tensorscript.frontend.python.scopes import Scope
from tensorscript.frontend.settings import Setting
from tensorscript.frontend.snapshot import Namespace, settings_namespace
from tensorscript.frontend.standins import transformers


@dataclass(frozen=True, eq=False)
class Static:
    """A Python object that the source fixes: a literal, a module, a function, a class."""

    value: Any


T = TypeVar("T")
Value: TypeAlias = Static | SSAValue
Arguments: TypeAlias = Sequence[tuple[str, Value]]
"""Each with its label: "" for a positional one, "*", "**" or a keyword."""


class CannotTranslate(Exception):
    """It becomes a `prim.unsupported`, which is an error only if specialisation reaches it."""


_RESULT_TYPES: dict[str, Attribute] = {
    **dict.fromkeys(["not", "is", "contains", "has_next", "isinstance", "hasattr", "bool"], prim.BOOL),
    **dict.fromkeys(["make_string", "str", "repr", "format"], prim.STR),
    **{"len": prim.INT, "int": prim.INT, "float": prim.FLOAT, "setitem": prim.NONE, "delitem": prim.NONE},
}


def is_literal(value: Value) -> bool:
    return isinstance(value, Static) and type(value.value) in prim.SCALAR_TYPES


def is_typing(obj: object) -> bool:
    return (type(obj).__module__ in ("typing", "types") and not isinstance(obj, types.SimpleNamespace)) or obj is Any


def is_own_code(function: types.FunctionType) -> bool:
    """Whether this is a stand-in, or the like. It means what torch and Python define, whatever has been patched."""
    return home_of(function).startswith("tensorscript.")


def _is_fixed(obj: object) -> bool:
    """Whether a global is part of the code, rather than data that may change between calls."""
    is_code = isinstance(obj, types.ModuleType | type | types.FunctionType | types.BuiltinFunctionType | Builtin)
    return is_code or is_typing(obj) or (callable(obj) and not is_instance(obj))


def _result_type(name: str, arguments: Sequence[tuple[str, SSAValue]]) -> Attribute:
    operands = [prim.ANY if label else value.type for label, value in arguments]
    if name == "make_list":
        return prim.ListType.of(prim.union(operands))
    if name == "make_tuple" and not any(label for label, _ in arguments):
        return prim.TupleType.of(*operands)
    is_arithmetic = name.removeprefix("i") in prim.BINARY_OPERATORS or name in prim.UNARY_OPERATORS
    return prim.TENSOR if is_arithmetic and prim.TENSOR in operands else _RESULT_TYPES.get(name, prim.ANY)


class Translator:
    def __init__(self, program: Program, function: types.FunctionType, scope: Scope, block: Block) -> None:
        self.program, self.function, self.scope = program, function, scope
        self.builder = Builder(block)
        self.file = function.__code__.co_filename
        # The stand-ins for attention call torch's functions and read its settings, as the methods that they replace do.
        self.follows_patches = not is_own_code(function) or home_of(function) == transformers.__name__
        self.variables: dict[str, Value] = {}
        self.cells: dict[str, SSAValue] = {}
        self.unsure: set[SSAValue] = set()
        """Values of variables that may not have been assigned."""
        self.receiver: str | None = None
        self.imports: Mapping[str, Import] = {}
        """The variables that only an `import` assigns."""
        self.type_parameters: frozenset[str] = frozenset()

    # Emitting

    def locate(self, node: ast.AST) -> None:
        if hasattr(node, "lineno"):
            self.builder.location = Place(self.file, node.lineno, getattr(node, "col_offset", 0)).location

    def constant(self, term: Term) -> SSAValue:
        type_ = prim.SCALAR_TYPES.get(type(term), prim.FUNCTION if isinstance(term, Builtin) else prim.ANY)
        return self.builder.value(prim.ConstantOp, (), type_, value=term)

    def term_of(self, obj: object) -> Term:
        if type(obj) in prim.SCALAR_TYPES or obj is ... or obj is UNDEFINED or isinstance(obj, Builtin | Opaque):
            return typing.cast(Term, obj)
        if isinstance(obj, tuple):
            return tuple(map(self.term_of, tuple_items(obj)))
        if typing.get_origin(obj) in (typing.Union, types.UnionType):
            return self.term_of(typing.get_args(obj))
        if is_typing(obj) and not isinstance(obj, types.FunctionType | types.BuiltinFunctionType | types.MethodType):
            return self.program.code_term(typing.get_origin(obj) or obj)
        return self.program.code_term(obj)

    def ssa(self, value: Value) -> SSAValue:
        return self.constant(self.term_of(value.value)) if isinstance(value, Static) else value

    def call_like(
        self, kind: type[Operation], arguments: Arguments, result: Attribute = prim.ANY, **properties: Term
    ) -> SSAValue:
        if any(label for label, _ in arguments):
            properties["labels"] = tuple(label for label, _ in arguments)
        return self.builder.value(kind, [self.ssa(value) for _, value in arguments], result, **properties)

    def builtin(self, name: str, *values: Value) -> SSAValue:
        return self.call_term(Builtin(name), [("", value) for value in values])

    def call_term(self, callee: Term, arguments: Arguments) -> SSAValue:
        if isinstance(callee, Opaque) and not callee.operator:
            return self.unsupported(callee.description)
        name = callee.name if isinstance(callee, Builtin) else ""
        if name and self.follows_patches:
            self.program.patches.use_builtin(name)
        if name.startswith("aten."):
            return self.call_like(aten.operator_op(name), arguments)
        if name in prim.BUILTIN_OPS:
            values = [(label, self.ssa(value)) for label, value in arguments]
            return self.call_like(prim.BUILTIN_OPS[name], values, _result_type(name, values))
        return self.call_like(prim.CallOp, [("", self.constant(callee)), *arguments], _RESULT_TYPES.get(name, prim.ANY))

    def unsupported(self, reason: str) -> SSAValue:
        return self.builder.value(prim.UnsupportedOp, (), prim.ANY, reason=reason)

    def inside(self, block: Block, emit: Callable[[], T]) -> T:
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
        return self.builder.op(prim.IfOp, [test], [result_type], [Region(block) for block in blocks]).results[0]

    # Names and attributes

    def outer_variable(self, name: str) -> Namespace:
        function = self.function
        if name in function.__code__.co_freevars and name not in self.scope.globals:
            cells = dict(zip(function.__code__.co_freevars, function.__closure__ or ()))
            return self.program.namespace(f"{function.__name__}.closure", cells, is_closure=True)
        return self.globals_of(function.__globals__)

    def globals_of(self, variables: dict[str, object]) -> Namespace:
        return self.program.namespace(f"{variables.get('__name__', 'module')}.globals", variables)

    def read_outer(self, namespace: Namespace, name: str) -> Value:
        found = namespace.read(name)
        if type(found) is Setting:
            return self._read_from(self.program.adopt_namespace(settings_namespace()), found.name)
        is_library = Place(self.file, 0).is_library
        if found is UNDEFINED and not namespace.is_closure and hasattr(builtins, name):
            if self.follows_patches and not is_library:
                namespace.assume(self.program.assume, name)
                self.program.assume.item(vars(builtins), name)
            return Static(item_of(vars(builtins), name))
        if _is_fixed(found) or (is_library and not namespace.is_closure and type(found) in prim.SCALAR_TYPES):
            # Nobody gives torch's files another `torch` or `F`, and each guard takes time in every call.
            if self.follows_patches and not (is_library and isinstance(found, types.ModuleType)):
                namespace.assume(self.program.assume, name)
            return Static(found)
        return self._read_from(namespace, name)

    def _read_from(self, namespace: Namespace, name: str) -> SSAValue:
        holder = self.constant(self.program.variable(namespace, name))
        return self.builder.value(module.GetAttrOp, [holder], prim.ANY, member=name)

    def is_imported_code(self, name: str) -> bool:
        """A module cannot be held in a cell or passed round a loop, so its variable only says that it is assigned."""
        is_own = name in self.cells or name in self.scope.locals
        return is_own and name in self.imports and _is_fixed(self.imports[name].value(self.function))

    def imported(self, binding: Import) -> Value:
        source = Static(binding.load(self.function))
        return source if binding.member is None else self.attribute(source, binding.member)

    def read(self, name: str) -> Value:
        if name in self.type_parameters and name not in self.scope.locals:
            return Static(Opaque(f"the type parameter {name} cannot be used as a value in compiled code"))
        value = self._read_variable(name)
        return self.imported(self.imports[name]) if self.is_imported_code(name) else value

    def _read_variable(self, name: str) -> Value:
        if name in self.cells:
            value: Value = self.builder.value(prim.LoadOp, [self.cells[name]], prim.ANY)
        elif name in self.scope.locals:
            value = self.variables.get(name, Static(UNDEFINED))
            if value not in self.unsure and getattr(value, "value", None) is not UNDEFINED:
                return value
        else:
            return self.read_outer(self.outer_variable(name), name)
        ssa = self.ssa(value)
        return self.builder.value(prim.DefinedOp, [ssa], ssa.type, variable=name.split(".")[0])

    def write(self, name: str, value: Value) -> None:
        if name in self.cells:
            self.builder.op(prim.StoreOp, [self.cells[name], self.ssa(value)])
        elif name in self.scope.locals:
            # xDSL takes a suffix such as `_1` off a name, and something must be left.
            is_plain = name.isascii() and name.isidentifier() and name.strip("_0123456789")
            if isinstance(value, SSAValue) and value.name_hint is None and is_plain:
                value.name_hint = name
            self.variables[name] = value
        else:
            holder = self.constant(self.program.variable(self.outer_variable(name), name))
            self.builder.op(module.SetAttrOp, [holder, self.ssa(value)], member=name)

    def class_of(self, value: Value) -> ClassBuilder | None:
        if isinstance(value, SSAValue) and isinstance(value.type, module.SymbolType):
            return self.program.by_symbol.get(value.type.data)
        return None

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
            if isinstance(owner, types.FunctionType) and library.is_compiled_source(home) and name in vars(owner):
                return self.read_outer(self.program.namespace(f"{owner.__name__}.attributes", vars(owner)), name)
            is_library = not isinstance(owner, type) or not library.is_compiled_source(home)
            if is_library or isinstance(getattr(owner, name, None), types.FunctionType):
                return self._fixed_attribute(owner, name)
        return self._unless_patched(value, name, None, lambda: self._get_attribute(value, name))

    def _fixed_attribute(self, owner: object, name: str) -> Static:
        if (found := getattr(owner, name, UNDEFINED)) is UNDEFINED:
            raise CannotTranslate(f"{getattr(owner, '__name__', type(owner).__name__)!r} has no attribute '{name}'")
        if self.follows_patches and isinstance(owner, type):
            self.program.assume.member(owner.__mro__, name)
        elif self.follows_patches and name in own_fields(owner) and not isinstance(found, types.ModuleType):
            return Static(self.program.assume.item(own_fields(owner), name))
        return Static(found)

    def _get_attribute(self, value: Value, name: str) -> SSAValue:
        receiver, cls = self.receiver_for(value, name)
        result = cls.slots[name].type if cls is not None and name in cls.slots else prim.ANY
        return self.builder.value(module.GetAttrOp, [receiver], result, member=name)

    def _unless_patched(
        self, value: Value, name: str, arguments: Arguments | None, plainly: Callable[[], SSAValue]
    ) -> SSAValue:
        """Read a member, or call it with `arguments`. If the value is a tensor, that may reach a patch of `Tensor`."""
        may_be_tensor = self.follows_patches and isinstance(value, SSAValue) and self.class_of(value) is None
        if not may_be_tensor or (patch := self.program.patches.member(name)) is None:
            return plainly()

        def patched() -> SSAValue:
            if isinstance(patch, types.FunctionType) and arguments is not None:
                return self.call_term(self.term_of(patch), [("", value), *arguments])
            if isinstance(patch, property) and arguments is None:
                return self.call_term(self.term_of(patch.fget), [("", value)])
            return self.unsupported(f"torch.Tensor.{name} has been replaced in a way that compiled code cannot follow")

        is_tensor = self.builtin("isinstance", value, Static(Builtin("torch.Tensor")))
        return self.ssa(self.conditional(is_tensor, patched, plainly))

    def call_method(self, value: Value, name: str, arguments: Arguments) -> SSAValue:
        return self._unless_patched(value, name, arguments, lambda: self._call_method(value, name, arguments))

    def _call_method(self, value: Value, name: str, arguments: Arguments) -> SSAValue:
        receiver, cls = self.receiver_for(value, name)
        is_interface = cls is not None and isinstance(receiver.type, module.InterfaceType)
        kind = module.CallInterfaceOp if is_interface else module.CallMethodOp
        return self.call_like(kind, [("", receiver), *arguments], target=name)
