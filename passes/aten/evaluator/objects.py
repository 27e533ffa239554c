"""Attributes, classes and their construction."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from tensorscript.dialects import module
from tensorscript.dialects.abi import Kind
from tensorscript.dialects.operators.core import Raise, Tensor, Unsupported
from tensorscript.dialects.operators.core.registry import RESULT_FIELDS
from tensorscript.dialects.terms import UNDEFINED, Builtin, Opaque, Record, Ref
from tensorscript.passes.aten.evaluator import boxing, builtins, exceptions, types
from tensorscript.passes.aten.evaluator.machine import Machine
from tensorscript.passes.aten.evaluator.program import ClassInfo
from tensorscript.passes.aten.evaluator.python_classes import python_class
from tensorscript.passes.aten.evaluator.types import Anything, HeapType, StaticType, Type
from tensorscript.passes.aten.evaluator.values import METHOD, Class, Heap, Object, Tagged, Value, kind_of

_CONTAINER_BASES = {"builtins:list", "builtins:dict", "collections:deque"}
_REGISTRY_KINDS = {registry: kind for kind, registry in module.REGISTRIES.items()}


def class_of(m: Machine, value: Value) -> ClassInfo | None:
    """The class of a value, if the program defines it."""
    return m.program.class_info(value.cls) if isinstance(value, Object | Heap | Record) else None


def is_module(m: Machine, value: Value) -> bool:
    return (info := class_of(m, value)) is not None and info.is_module


def class_name(m: Machine, cls: Class | None) -> str:
    info = m.program.class_info(cls)
    return info.name if info else cls.name if isinstance(cls, Builtin) else "object"


def describe_type(m: Machine, type_: Type) -> str:
    if isinstance(type_, Anything):
        return "Any"
    names = []
    for member in types.members_of(type_):
        if isinstance(member, HeapType):
            names.append(class_name(m, member.summary.cls) if member.summary.cls else member.summary.kind)
        elif isinstance(member, StaticType):
            names.append(type_name(m, member.value))
        else:
            names.append(Kind(member.tag & 255).name.lower().replace("tensor", "Tensor"))
    return " | ".join(dict.fromkeys(names))


def type_name(m: Machine, value: Value) -> str:
    """The type of a value, for a message."""
    if isinstance(value, Tagged):
        return describe_type(m, value.type)
    if isinstance(value, Object | Heap) and value.kind == "list":
        contents = m.contents(value)
        if contents is None:
            return f"list[{describe_type(m, boxing.materialize(m, value).summary.part('item'))}]"
        names = dict.fromkeys(
            kind_of(item) if isinstance(item, Object | Heap) else type_name(m, item) for item in contents
        )
        return f"list[{' | '.join(names)}]" if names else "list"
    return class_name(m, value.cls) if isinstance(value, Object | Heap | Record) and value.cls else kind_of(value)


def note_read(m: Machine, value: Value, name: str) -> None:
    """The code depends on this attribute of an instance, be it only on its absence."""
    if isinstance(value, Object) and value.is_instance:
        m.inputs.boundary.reads[str(value.external), name] = None


def get_field(m: Machine, holder: Object | Heap, name: str) -> Value:
    """What an object itself holds under a name, or UNDEFINED."""
    if isinstance(holder, Object) and holder.is_instance:
        return m.inputs.read_attribute(holder, name)
    if (fields := m.contents(holder)) is not None:
        return fields.get(name, UNDEFINED)
    heap = boxing.materialize(m, holder)
    if heap.summary.part(name) == types.NEVER:
        return UNDEFINED
    return boxing.fetch(m, "lists.field", heap, m.lattice.field_position(heap.cls, name), name)


def may_have_field(m: Machine, holder: Object | Heap, name: str) -> bool:
    return get_field(m, holder, name) is not UNDEFINED


def hides_method(m: Machine, value: Value, name: str) -> bool:
    return isinstance(value, Object | Heap) and not name.startswith("__") and may_have_field(m, value, name)


def set_field(m: Machine, holder: Object | Heap, name: str, value: Value) -> None:
    if isinstance(holder, Object) and holder.is_instance:
        if isinstance(value, Object) and is_module(m, value) and not value.is_instance:
            if any(isinstance(part, Tensor) or is_module(m, part) for part in (m.contents(value) or {}).values()):
                raise Unsupported("a module with weights or submodules that compiled code has made cannot be kept")
        m.inputs.write_attribute(holder, name, value)
        is_parameter = isinstance(value, Tensor) and value in m.inputs.new_parameters
        if is_parameter and (info := class_of(m, holder)) and info.is_module:
            m.inputs.write_attribute(holder, module.REGISTER + name, "parameter")
    elif isinstance(holder, Object) and not isinstance(fields := m.stored(holder), Heap):
        m.store(holder, {**fields, name: value})
    else:
        heap = boxing.materialize(m, holder)
        if heap.summary.part(name) == types.NEVER:
            m.lattice.widen(heap.summary, name, StaticType(UNDEFINED))
        m.lattice.note(heap.summary)
        boxed, position = boxing.put(m, heap.summary, name, value), m.lattice.field_position(heap.cls, name)
        m.runtime("lists.set_field", (heap.ssa, *m.numbers(position), boxed), effect="containers")


def record_fields(m: Machine, record: Record) -> Sequence[str]:
    if isinstance(record.cls, Builtin):
        return (
            ("start", "stop", "step")
            if record.cls.name in ("slice", "range")
            else RESULT_FIELDS.get(record.cls.name, ())
        )
    info = m.program.class_info(record.cls)
    return info.attributes.get("_fields", ()) if info else ()


def _registry(m: Machine, instance: Object, info: ClassInfo, name: str) -> Object:
    """`_modules`, `_parameters` or `_buffers`, which the class keeps as slots."""
    note_read(m, instance, name)
    members = [slot for slot, kind in info.slots.items() if kind == _REGISTRY_KINDS[name]]
    assigned = m.stored(instance)
    if not instance.is_instance and (name != "_modules" or isinstance(assigned, Heap)):
        raise Unsupported(f"the {name[1:]} of a module that compiled code has made cannot be listed here")
    if name == "_modules":
        members += [key for key, value in assigned.items() if key not in members and is_module(m, value)]
    return m.allocate("dict", {member: (member, get_field(m, instance, member)) for member in members})


def _member(m: Machine, value: Value, info: ClassInfo, name: str) -> Value:
    from tensorscript.passes.aten.evaluator import calls
    from tensorscript.passes.aten.evaluator.builtins import general

    method = info.methods.get(name)
    if method is not None and method.kind.data == "property" and not isinstance(value, Ref):
        return calls.invoke(m, method, [value], {})
    if isinstance(value, Object | Heap):
        field = boxing.current(m, get_field(m, value, name))
        if field is not UNDEFINED and not m.decide(general.is_(m, field, UNDEFINED)):
            return field
        if isinstance(value, Object) and info.is_module and name in _REGISTRY_KINDS:
            return _registry(m, value, info, name)
        if name + module.CACHED in info.methods:
            set_field(m, value, name, found := calls.invoke(m, info.methods[name + module.CACHED], [value], {}))
            return found
    if method is not None:
        return Record(METHOD, (value, name))
    if name in info.attributes:
        return m.inputs.value_of(info.attributes[name])
    if isinstance(value, Ref):
        return info.name if name in ("__name__", "__qualname__") else UNDEFINED
    return info.ref if name == "__class__" else UNDEFINED


def has_builtin_member(m: Machine, value: Value, name: str) -> bool:
    """Whether a value has this member in Python by its builtin class, be it one that compiled code lacks."""
    is_scalar = isinstance(value, Tensor) and value.flavor == "numpy_scalar"
    cls = np.generic if is_scalar else python_class(kind_of(value), getattr(value, "cls", None))
    return any(name in vars(base) for base in cls.__mro__) or (name == "__call__" and is_module(m, value))


def intercepts(m: Machine, value: Value, name: str) -> bool:
    """Whether `value.name` goes through a `__getattribute__` of the program. What `super()` finds does not."""
    info = class_of(m, value)
    if info is None or "__getattribute__" not in info.methods or not name.isidentifier():
        return False
    if info.is_module or _CONTAINER_BASES.intersection(info.lineage):
        raise Unsupported(f"{info.name} is a module or a container with its own __getattribute__")
    return True


def find_attribute(m: Machine, value: Value, name: str) -> Value:
    """`value.name`, or UNDEFINED."""
    from tensorscript.passes.aten.evaluator import calls

    info = class_of(m, value)
    has_fallback = info is not None and "__getattr__" in info.methods
    if not intercepts(m, value, name):
        found = look_up(m, value, name)
    elif has_fallback:
        found = unless_missing(m, lambda: calls.call_method(m, value, "__getattribute__", [name]))
    else:
        return calls.call_method(m, value, "__getattribute__", [name])
    if not has_fallback:
        return found
    is_missing = builtins.call_builtin(m, "is", [found, UNDEFINED], {})
    return m.branch(
        is_missing, lambda: calls.call_method(m, value, "__getattr__", [name]), lambda: boxing.current(m, found)
    )


def unless_missing(m: Machine, find: Callable[[], Value]) -> Value:
    """What `find` gives, or UNDEFINED if it raises AttributeError."""
    return exceptions.catch(m, find, "AttributeError", lambda: UNDEFINED)


def look_up(m: Machine, value: Value, name: str) -> Value:
    """What `object.__getattribute__` finds, or UNDEFINED."""
    if isinstance(value, Opaque):
        raise Unsupported(value.description)
    if isinstance(value, Record) and name in (fields := record_fields(m, value)):
        return value.items[fields.index(name)]
    info = class_of(m, value) or m.program.class_info(value)
    if info is not None:
        if (found := _member(m, value, info, name)) is not UNDEFINED:
            return found
    elif isinstance(value, Object | Heap) and value.kind == "object" and may_have_field(m, value, name):
        return get_field(m, value, name)
    if (found := builtins.find_property(m, value, name)) is not UNDEFINED:
        return found
    if builtins.find_method(value, name):
        return Record(METHOD, (value, name))
    if (content := enum_value(m, value)) is not value:
        return find_attribute(m, content, name)
    if has_builtin_member(m, value, name):
        raise Unsupported(f"{type_name(m, value)}.{name} is not supported")
    return UNDEFINED


def get_attribute(m: Machine, value: Value, name: str, is_direct: bool = False) -> Value:
    """`value.name`; if `is_direct`, as `object.__getattribute__` gives it."""
    value = boxing.narrow(m, value)
    found = (look_up if is_direct else find_attribute)(m, value, name)
    if found is UNDEFINED:
        if isinstance(value, Tensor):
            raise Unsupported(f"{kind_of(value)}.{name} is not supported")
        info = class_of(m, value)
        if info is not None and info.python_name.endswith(":<globals>"):
            raise Raise("NameError", f"name '{name}' is not defined")
        raise Raise("AttributeError", f"'{type_name(m, value)}' object has no attribute '{name}'")
    return found


def set_attribute(m: Machine, holder: Value, name: str, value: Value, is_direct: bool = False) -> None:
    """`holder.name = value`; if `is_direct`, as `object.__setattr__` does it."""
    from tensorscript.passes.aten.evaluator import calls, tensors

    holder = boxing.narrow(m, holder)
    info = class_of(m, holder)
    if isinstance(holder, Tensor):
        tensors.set_property(m, holder, name, value)
    elif info is not None and "__setattr__" in info.methods and not is_direct:
        calls.call_method(m, holder, "__setattr__", [name, value])
    elif info is not None and name in info.setters:
        calls.invoke(m, info.setters[name], [holder, value], {})
    elif isinstance(holder, Opaque | Ref):
        raise Unsupported(f"cannot assign to '{name}' of a class, a function or an object that is not compiled")
    elif not isinstance(holder, Object | Heap) or holder.kind != "object":
        raise Raise("AttributeError", f"cannot set '{name}' on a '{type_name(m, holder)}' object")
    elif info is not None and name in info.methods and info.methods[name].kind.data == "property":
        raise Raise("AttributeError", f"property '{name}' of '{info.name}' object has no setter")
    elif info is not None and info.slots.get(name) == "constant":
        raise Unsupported(f"'{name}' is a constant of {info.name}, and cannot be assigned")
    else:
        set_field(m, holder, name, value)


def _named_tuple(m: Machine, info: ClassInfo, arguments: Sequence[Value], keywords: Mapping[str, Value]) -> Record:
    fields: tuple[str, ...] = info.attributes["_fields"]
    given = dict(zip(fields, arguments))
    if len(arguments) > len(fields) or any(name in given or name not in fields for name in keywords):
        raise Raise("TypeError", f"{info.name}() takes the arguments {', '.join(fields)}")
    given = {**dict(m.inputs.value_of(info.attributes.get("_field_default_pairs", ()))), **given, **keywords}
    if missing := [name for name in fields if name not in given]:
        raise Raise("TypeError", f"{info.name}() missing a required argument: '{missing[0]}'")
    return Record(info.ref, tuple(given[name] for name in fields))


def enum_value(m: Machine, value: Value) -> Value:
    """The int or string that a member of an enum also is, if it is one; any other value as it is."""
    info = class_of(m, value)
    is_mixed = info is not None and info.is_enum and not {"builtins:int", "builtins:str"}.isdisjoint(info.lineage)
    return get_field(m, value, "value") if is_mixed else value


def enum_members(m: Machine, info: ClassInfo) -> list[Object]:
    return [m.inputs.value_of(info.attributes[name]) for name in info.attributes["_member_order"]]


def construct(m: Machine, cls: Ref, arguments: Sequence[Value], keywords: Mapping[str, Value]) -> Value:
    from tensorscript.passes.aten.evaluator import calls
    from tensorscript.passes.aten.evaluator.builtins import comparison

    info = m.program.class_info(cls)
    assert info is not None
    if "_makes_own_members" in info.attributes:
        raise Unsupported(f"{info.name} cannot be called in compiled code: it is a Flag, or has _missing_")
    if info.is_enum and len(arguments) == 1:
        for member in enum_members(m, info):
            if arguments[0] is member or m.decide(comparison.equal(m, get_field(m, member, "value"), arguments[0])):
                return member
        raise Raise("ValueError", f"that is not a valid {info.name}")
    if "__new__" in info.methods:
        created = calls.invoke(m, info.methods["__new__"], [cls, *arguments], keywords)
    else:
        created = allocate(m, info, arguments, keywords)
    m.attempt(lambda: _initialise(m, info, boxing.narrow(m, created), arguments, keywords))
    return created


def allocate(m: Machine, info: ClassInfo, arguments: Sequence[Value], keywords: Mapping[str, Value]) -> Value:
    """What the `__new__` of a builtin base class does."""
    if "_has_finalizer" in info.attributes:
        raise Unsupported(f"a {info.name} cannot be created in compiled code, which would not call its __del__")
    if "_fields" in info.attributes:
        return _named_tuple(m, info, arguments, keywords)
    if not {"builtins:int", "builtins:float", "builtins:str", "builtins:tuple", "builtins:set"}.isdisjoint(
        info.lineage
    ):
        raise Unsupported(f"a {info.name} cannot be created in compiled code: it derives from a builtin type")
    return m.allocate(
        "object", {"args": tuple(arguments)} if "builtins:BaseException" in info.lineage else {}, info.ref
    )


def _initialise(
    m: Machine, wanted: ClassInfo, created: Value, arguments: Sequence[Value], keywords: Mapping[str, Value]
) -> None:
    from tensorscript.passes.aten.evaluator import calls

    info = class_of(m, created)
    if info is None or wanted.python_name not in info.lineage:
        return
    if "__init__" in info.methods:
        calls.invoke(m, info.methods["__init__"], [created, *arguments], keywords)
    elif not isinstance(created, Record):
        raise Unsupported(f"a {info.name} cannot be created here in compiled code")


def contents_of(m: Machine, value: Value) -> Value:
    """The plain list or dict of an instance of a subclass of one; any other value as it is."""
    info = class_of(m, value)
    is_container = info is not None and not {"builtins:list", "builtins:dict"}.isdisjoint(info.lineage)
    return boxing.narrow(m, get_field(m, value, "_contents")) if is_container else value


def field_names(m: Machine, holder: Object | Heap) -> list[str]:
    """All that an object may have."""
    if isinstance(holder, Object) and holder.is_instance:
        note_read(m, holder, "__dict__")
        return list(dict.fromkeys([*m.inputs.state_of(holder), *m.stored(holder)]))
    known = m.contents(holder)
    return list(boxing.materialize(m, holder).summary.root.parts if known is None else known)
