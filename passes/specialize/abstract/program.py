"""The classes, functions and instances of the input, indexed for lookup."""

from __future__ import annotations

import builtins
from functools import cache, cached_property

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from tensorscript.dialects import deferred, module
from tensorscript.dialects.dtypes import FLOAT32, DType
from tensorscript.dialects.errors import LIBRARY_ERRORS, CompileError
from tensorscript.dialects.ir.attributes import (
    bindings_in,
)
from tensorscript.dialects.operators.core.complex import COMPLEX_TENSOR
from tensorscript.dialects.operators.core.sparse import SPARSE_MATRIX
from tensorscript.dialects.terms import Builtin, Input, Ref, Term, subterms
from tensorscript.passes.specialize.abstract.types import Class
from tensorscript.passes.specialize.abstract.values import ORDERED_DICT


class ClassInfo:
    def __init__(self, op: module.TypeOp) -> None:
        self.op = op
        self.ref = Ref(op.symbol)
        self.python_name: str = op.python_name.data
        self.lineage: tuple[str, ...] = (self.python_name, *op.bases.data)
        self.name = self.python_name.split("#")[0].rsplit(".", 1)[-1].rsplit(":", 1)[-1]
        self.slots = {slot.member.data: slot.kind.data for slot in op.members(module.SlotOp)}
        self.attributes: dict[str, Term] = {a.member.data: a.value.data for a in op.members(module.ClassAttrOp)}
        methods = list(op.members(module.MethodOp))
        self.methods = {
            method.member.data: method for method in methods if method.kind.data is not module.MethodKind.SETTER
        }
        self.setters = {
            method.member.data: method for method in methods if method.kind.data is module.MethodKind.SETTER
        }

    def names_in(self, attribute: str) -> tuple[str, ...]:
        """A class attribute in which the frontend lists names, such as `_fields`. It may be missing."""
        listed = self.attributes.get(attribute, ())
        assert isinstance(listed, tuple)
        return tuple(map(str, listed))

    @property
    def is_module(self) -> bool:
        return module.NN_MODULE in self.lineage

    @property
    def is_enum(self) -> bool:
        return "enum:Enum" in self.lineage


@cache
def _builtin_lineage(name: str) -> tuple[str, ...]:
    if name in LIBRARY_ERRORS:
        return (name, *[base for parent in LIBRARY_ERRORS[name] for base in _builtin_lineage(parent)])
    if name == ORDERED_DICT.name:
        return ("collections:OrderedDict", *_builtin_lineage("dict"))
    if name in (COMPLEX_TENSOR.name, SPARSE_MATRIX.name):
        return ("torch.Tensor",)
    cls = getattr(builtins, name, None)
    return tuple(f"builtins:{base.__name__}" for base in cls.__mro__) if isinstance(cls, type) else (name,)


class Program:
    def __init__(self, source: ModuleOp) -> None:
        self.source = source
        self.symbols = module.symbol_table(source)
        self._classes: dict[str, ClassInfo] = {}
        self._states: dict[str, dict[str, Term]] = {}
        self._positions: dict[Operation, int] = {}

    @cached_property
    def entry(self) -> module.EntryOp:
        entries = [op for op in self.source.body.block.ops if isinstance(op, module.EntryOp)]
        if len(entries) != 1:
            raise CompileError(f"specialising needs one module.entry, and the input has {len(entries)}")
        return entries[0]

    @cached_property
    def modes(self) -> dict[str, Term]:
        return dict(bindings_in(self.entry.modes))

    @cached_property
    def observed(self) -> dict[str, tuple[Term, ...]]:
        """By guard, the values on which earlier calls have failed it."""
        cases = bindings_in(self.entry.observed)
        return {site: found if isinstance(found, tuple) else (found,) for site, found in cases}

    @property
    def is_grad_enabled(self) -> bool:
        return bool(self.modes.get("grad", True))

    @property
    def default_dtype(self) -> DType:
        dtype = self.modes.get("default_dtype", FLOAT32)
        if not isinstance(dtype, DType) or not dtype.is_floating_point:
            raise CompileError(f"the default dtype of module.entry must be a floating point type, not {dtype}")
        return dtype

    @cached_property
    def inputs_that_require_grad(self) -> frozenset[str]:
        states = [op.state.data for op in self.symbols.values() if isinstance(op, module.InstanceOp)]
        parts = subterms((self.entry.arguments.data, self.entry.keyword_arguments, self.entry.callee.data, *states))
        return frozenset(part.name for part in parts if isinstance(part, Input) and part.requires_grad)

    def fill(self, function: module.FunctionLikeOp) -> bool:
        """Have a function translated if it is a stub. Tells whether it was."""
        if (number := deferred.stub_number(function)) is None or (stubs := deferred.stubs_of(self.source)) is None:
            return False
        stubs.fill(number)
        self.symbols.update(module.symbol_table(self.source))
        self._classes.clear()
        self._states.clear()
        vars(self).pop("inputs_that_require_grad", None)
        return True

    def state_of(self, instance: str) -> dict[str, Term]:
        if instance not in self._states:
            op = self.symbols[instance]
            assert isinstance(op, module.InstanceOp)
            self._states[instance] = dict(op.state.data)
        return self._states[instance]

    def class_info(self, cls: object) -> ClassInfo | None:
        """The class or interface that a value refers to, if it does."""
        if not isinstance(cls, Ref):
            return None
        if cls.symbol not in self._classes:
            op = self.symbols.get(cls.symbol)
            if not isinstance(op, module.TypeOp):
                return None
            self._classes[cls.symbol] = ClassInfo(op)
        return self._classes[cls.symbol]

    def lineage(self, cls: Class | None) -> tuple[str, ...]:
        """The Python names of a class and of all that it derives from."""
        if isinstance(cls, Builtin):
            return _builtin_lineage(cls.name)
        info = self.class_info(cls)
        return info.lineage if info else ()

    def position(self, function: Operation, op: Operation) -> int:
        """The number of an operation within its function."""
        if op not in self._positions:
            self._positions.update((inner, number) for number, inner in enumerate(function.walk()))
        return self._positions[op]
