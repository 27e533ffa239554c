"""The classes of values, and the fields that objects hold. Nothing here runs code of the program."""

from __future__ import annotations

from collections.abc import Sequence

from tensorscript.dialects import abi, module
from tensorscript.dialects.dtypes import BOOL
from tensorscript.dialects.formula import symbol
from tensorscript.dialects.operators.core import Tensor, Unsupported
from tensorscript.dialects.operators.core.registry import RESULT_FIELDS
from tensorscript.dialects.routines import Routine
from tensorscript.dialects.terms import UNDEFINED, Builtin
from tensorscript.passes.specialize.abstract import types
from tensorscript.passes.specialize.abstract.program import ClassInfo
from tensorscript.passes.specialize.abstract.types import Anything, Class, HeapType, StaticType, Type
from tensorscript.passes.specialize.abstract.values import (
    ORDERED_DICT,
    Heap,
    Mutable,
    Object,
    Record,
    Tagged,
    Value,
    expect_mutable,
    expect_object,
    kind_of,
    static_value,
)
from tensorscript.passes.specialize.core import boxing, inputs
from tensorscript.passes.specialize.core.machine import Machine
from tensorscript.passes.specialize.core.narrowing import likely, narrow

CONTAINER_BASES = {"builtins:list", "builtins:dict", "collections:deque"}


def class_of(m: Machine, value: Value) -> ClassInfo | None:
    """The class of a value, if the program defines it."""
    return m.program.class_info(value.cls) if isinstance(value, Object | Heap | Record) else None


def may_be_ordered_dict(summary: types.Summary) -> bool:
    """Whether these dicts may come from Python as inputs, whose type does not say if they are `OrderedDict`s."""
    return summary.kind == "dict" and summary.cls is None and summary.root.born <= types.BORN_OUTSIDE


def is_ordered_dict(m: Machine, value: Value) -> bool:
    if not isinstance(value, Object | Heap):
        return False
    if isinstance(value, Object) or not may_be_ordered_dict(value.summary):
        return value.cls == ORDERED_DICT
    flag = symbol(m.runtime(Routine.DICTS_IS_ORDERED_DICT, (value.ssa,)), BOOL)
    return not likely(m, ~flag)


def is_enum_member(m: Machine, value: Value) -> bool:
    return (info := class_of(m, value)) is not None and info.is_enum


def is_module(m: Machine, value: Value) -> bool:
    return (info := class_of(m, value)) is not None and info.is_module


def class_name(m: Machine, cls: Class | None) -> str:
    info = m.program.class_info(cls)
    if info is not None:
        return info.name
    return cls.name if isinstance(cls, Builtin) else "object"


def describe_type(m: Machine, type_: Type) -> str:
    if isinstance(type_, Anything):
        return "Any"
    names = []
    for member in types.members_of(type_):
        if isinstance(member, HeapType):
            names.append(class_name(m, member.summary.cls) if member.summary.cls else member.summary.kind)
        elif isinstance(member, StaticType):
            names.append(type_name(m, static_value(member)))
        else:
            names.append(abi.kind_of_tag(member.tag).name.lower().replace("tensor", "Tensor"))
    return " | ".join(dict.fromkeys(names))


def type_name(m: Machine, value: Value) -> str:
    """The type of a value, for a message."""
    if isinstance(value, Tagged):
        return describe_type(m, value.type)
    if isinstance(value, Object | Heap) and value.kind == "list":
        contents = m.items(value)
        if contents is None:
            return f"list[{describe_type(m, boxing.materialize(m, value).summary.part('item'))}]"
        names = dict.fromkeys(
            kind_of(item) if isinstance(item, Object | Heap) else type_name(m, item) for item in contents
        )
        return f"list[{' | '.join(names)}]" if names else "list"
    return class_name(m, value.cls) if isinstance(value, Object | Heap | Record) and value.cls else kind_of(value)


def depend_on(m: Machine, value: Value, name: str) -> None:
    """The code depends on this attribute of an instance, be it only on its absence."""
    if isinstance(value, Object) and value.is_instance:
        m.boundary.reads[str(value.external), name] = None


def get_field(m: Machine, holder: Mutable, name: str) -> Value:
    """What an object itself holds under a name, or UNDEFINED."""
    if isinstance(holder, Object) and holder.is_instance:
        return inputs.read_attribute(m, holder, name)
    if (fields := m.fields(holder)) is not None:
        return fields.get(name, UNDEFINED)
    heap = boxing.materialize(m, holder)
    if heap.summary.part(name) == types.NEVER:
        return UNDEFINED
    return boxing.fetch(m, Routine.LISTS_FIELD, heap, m.lattice.field_position(heap.cls, name), name)


def may_have_field(m: Machine, holder: Mutable, name: str) -> bool:
    return get_field(m, holder, name) is not UNDEFINED


def hides_method(m: Machine, value: Value, name: str) -> bool:
    return isinstance(value, Object | Heap) and not name.startswith("__") and may_have_field(m, value, name)


def set_field(m: Machine, holder: Mutable, name: str, value: Value) -> None:
    if isinstance(holder, Object) and holder.is_instance:
        if isinstance(value, Object) and is_module(m, value) and not value.is_instance:
            if any(isinstance(part, Tensor) or is_module(m, part) for part in (m.fields(value) or {}).values()):
                raise Unsupported("a module with weights or submodules that compiled code has made cannot be kept")
        inputs.write_attribute(m, holder, name, value)
        is_parameter = isinstance(value, Tensor) and value in m.inputs.new_parameters
        if is_parameter and (info := class_of(m, holder)) and info.is_module:
            inputs.write_attribute(m, holder, module.REGISTER + name, module.Registration.PARAMETER.value)
    elif isinstance(holder, Object) and (fields := m.local_fields(holder)) is not None:
        m.store(holder, {**fields, name: value})
    else:
        heap = boxing.materialize(m, holder)
        if heap.summary.part(name) == types.NEVER:
            m.lattice.widen(heap.summary, name, StaticType(UNDEFINED))
        m.lattice.mark_changed(heap.summary)
        boxed, position = boxing.put(m, heap.summary, name, value), m.lattice.field_position(heap.cls, name)
        m.perform(Routine.LISTS_SET_FIELD, (heap.ssa, *m.numbers(position), boxed))


def record_fields(m: Machine, record: Record) -> Sequence[str]:
    if isinstance(record.cls, Builtin):
        return (
            ("start", "stop", "step")
            if record.cls.name in ("slice", "range")
            else RESULT_FIELDS.get(record.cls.name, ())
        )
    info = m.program.class_info(record.cls)
    return info.names_in("_fields") if info else ()


def intercepts(m: Machine, value: Value, name: str) -> bool:
    """Whether `value.name` goes through a `__getattribute__` of the program. What `super()` finds does not."""
    info = class_of(m, value)
    if info is None or "__getattribute__" not in info.methods or not name.isidentifier():
        return False
    if info.is_module or CONTAINER_BASES.intersection(info.lineage):
        raise Unsupported(f"{info.name} is a module or a container with its own __getattribute__")
    return True


def enum_value(m: Machine, value: Value) -> Value:
    """The int or string that a member of an enum also is, if it is one; any other value as it is."""
    info = class_of(m, value)
    is_mixed = info is not None and info.is_enum and not {"builtins:int", "builtins:str"}.isdisjoint(info.lineage)
    return get_field(m, expect_mutable(value), "value") if is_mixed else value


def enum_members(m: Machine, info: ClassInfo) -> list[Object]:
    return [expect_object(inputs.value_of(m, info.attributes[name])) for name in info.names_in("_member_order")]


def contents_of(m: Machine, value: Value) -> Value:
    """The plain list or dict of an instance of a subclass of one; any other value as it is."""
    info = class_of(m, value)
    is_container = info is not None and not {"builtins:list", "builtins:dict"}.isdisjoint(info.lineage)
    return narrow(m, get_field(m, expect_mutable(value), "_contents")) if is_container else value


def field_names(m: Machine, holder: Mutable) -> list[str]:
    """All that an object may have."""
    if isinstance(holder, Object) and holder.is_instance:
        depend_on(m, holder, "__dict__")
        return list(dict.fromkeys([*inputs.state_of(m, holder), *inputs.assigned_to(m, holder)]))
    known = m.fields(holder)
    return list(boxing.materialize(m, holder).summary.root.parts if known is None else known)
