"""Reading and assigning attributes, by Python's rules: properties, fields, members of the class, and fallbacks."""

from __future__ import annotations

import sys
from collections.abc import Callable

import numpy as np

from tensorscript.dialects import module
from tensorscript.dialects.formula import Operand
from tensorscript.dialects.operators.core import Raise, Tensor, Unsupported
from tensorscript.dialects.terms import UNDEFINED, Opaque, Ref
from tensorscript.passes.specialize import calls, tensors
from tensorscript.passes.specialize.abstract.program import ClassInfo
from tensorscript.passes.specialize.abstract.values import (
    METHOD,
    PARTIAL,
    Heap,
    Mutable,
    Object,
    Record,
    Value,
    declared_class,
    is_mutable,
    is_numpy_scalar,
    is_record,
    is_static,
    kind_of,
)
from tensorscript.passes.specialize.builtins.general import attribute_name, has_method
from tensorscript.passes.specialize.builtins.identity import is_, is_defined
from tensorscript.passes.specialize.calls import find_method
from tensorscript.passes.specialize.core import boxing, inputs
from tensorscript.passes.specialize.core.machine import Machine
from tensorscript.passes.specialize.core.narrowing import narrow
from tensorscript.passes.specialize.core.registry import builtin
from tensorscript.passes.specialize.language import exceptions, objects
from tensorscript.passes.specialize.language.python_classes import python_class

_REGISTRY_KINDS = {registry: kind for kind, registry in module.REGISTRIES.items()}


def _registry(m: Machine, instance: Object, info: ClassInfo, name: str) -> Object:
    """`_modules`, `_parameters` or `_buffers`, which the class keeps as slots."""
    objects.depend_on(m, instance, name)
    members = [slot for slot, kind in info.slots.items() if kind == _REGISTRY_KINDS[name]]
    assigned = m.local_fields(instance)
    if not instance.is_instance and (name != "_modules" or assigned is None):
        raise Unsupported(f"the {name[1:]} of a module that compiled code has made cannot be listed here")
    if name == "_modules" and assigned:
        members += [key for key, value in assigned.items() if key not in members and objects.is_module(m, value)]
    return m.new_dict((member, objects.get_field(m, instance, member)) for member in members)


def _bound(member: Value, holder: Value) -> Value:
    """From Python 3.14 on, a `partial` in a class binds to an instance as a function does."""
    if is_record(member, PARTIAL) and sys.version_info >= (3, 14) and not isinstance(holder, Ref):
        return Record(PARTIAL, (member, (holder,), ()))
    return member


def _member(m: Machine, value: Value, info: ClassInfo, name: str) -> Value:
    method = info.methods.get(name)
    if method is not None and method.kind.data is module.MethodKind.PROPERTY and not isinstance(value, Ref):
        return calls.invoke(m, method, [value], {})
    if isinstance(value, Object | Heap):
        field = boxing.current(m, objects.get_field(m, value, name))
        if field is not UNDEFINED and not m.decide(is_(m, field, UNDEFINED)):
            return field
        if isinstance(value, Object) and info.is_module and name in _REGISTRY_KINDS:
            return _registry(m, value, info, name)
        if name + module.CACHED in info.methods:
            objects.set_field(m, value, name, found := calls.invoke(m, info.methods[name + module.CACHED], [value], {}))
            return found
    if method is not None:
        return Record(METHOD, (value, name))
    if name in info.attributes:
        return _bound(inputs.value_of(m, info.attributes[name]), value)
    if isinstance(value, Ref):
        return info.name if name in ("__name__", "__qualname__") else UNDEFINED
    return info.ref if name == "__class__" else UNDEFINED


def _has_builtin_member(m: Machine, value: Value, name: str) -> bool:
    """Whether a value has this member in Python by its builtin class, be it one that compiled code lacks."""
    if name == "move_to_end" and kind_of(value) == "dict":
        return objects.is_ordered_dict(m, value)
    is_scalar = is_numpy_scalar(value)
    cls = np.generic if is_scalar else python_class(kind_of(value), declared_class(value))
    return any(name in vars(base) for base in cls.__mro__) or (name == "__call__" and objects.is_module(m, value))


def _look_up(m: Machine, value: Value, name: str) -> Value:
    """What `object.__getattribute__` finds, or UNDEFINED."""
    if isinstance(value, Opaque):
        raise Unsupported(value.description)
    if isinstance(value, Record) and name in (fields := objects.record_fields(m, value)):
        return value.items[fields.index(name)]
    if (
        name in exceptions.CHAIN_DEFAULTS
        and is_mutable(value, "object")
        and exceptions.is_exception_class(m, value.cls)
    ):
        link = objects.get_field(m, value, name)
        default = exceptions.CHAIN_DEFAULTS[name]
        return m.branch(is_(m, link, UNDEFINED), lambda: default, lambda: boxing.current(m, link))
    info = objects.class_of(m, value) or m.program.class_info(value)
    if info is not None:
        if (found := _member(m, value, info, name)) is not UNDEFINED:
            return found
    elif isinstance(value, Object | Heap) and value.kind == "object" and objects.may_have_field(m, value, name):
        return objects.get_field(m, value, name)
    if (found := calls.find_property(m, value, name)) is not UNDEFINED:
        return found
    if find_method(value, name):
        return Record(METHOD, (value, name))
    if (content := objects.enum_value(m, value)) is not value:
        return _find_attribute(m, content, name)
    if _has_builtin_member(m, value, name):
        raise Unsupported(f"{objects.type_name(m, value)}.{name} is not supported")
    return UNDEFINED


def _unless_missing(m: Machine, find: Callable[[], Value]) -> Value:
    """What `find` gives, or UNDEFINED if it raises AttributeError."""
    return exceptions.catch(m, find, "AttributeError", lambda: UNDEFINED)


def _find_attribute(m: Machine, value: Value, name: str) -> Value:
    """`value.name`, or UNDEFINED."""
    info = objects.class_of(m, value)
    has_fallback = info is not None and "__getattr__" in info.methods
    if not objects.intercepts(m, value, name):
        found = _look_up(m, value, name)
    elif has_fallback:
        found = _unless_missing(m, lambda: calls.call_method(m, value, "__getattribute__", [name]))
    else:
        return calls.call_method(m, value, "__getattribute__", [name])
    if not has_fallback:
        return found
    is_missing = is_(m, found, UNDEFINED)
    return m.branch(
        is_missing, lambda: calls.call_method(m, value, "__getattr__", [name]), lambda: boxing.current(m, found)
    )


def get_attribute(m: Machine, value: Value, name: str, is_direct: bool = False) -> Value:
    """`value.name`; if `is_direct`, as `object.__getattribute__` gives it."""
    value = narrow(m, value)
    found = (_look_up if is_direct else _find_attribute)(m, value, name)
    if found is UNDEFINED:
        if isinstance(value, Tensor):
            raise Unsupported(f"{kind_of(value)}.{name} is not supported")
        info = objects.class_of(m, value)
        if info is not None and info.python_name.endswith(":<globals>"):
            raise Raise("NameError", f"name '{name}' is not defined")
        raise Raise("AttributeError", f"'{objects.type_name(m, value)}' object has no attribute '{name}'")
    return found


def set_attribute(m: Machine, holder: Value, name: str, value: Value, is_direct: bool = False) -> None:
    """`holder.name = value`; if `is_direct`, as `object.__setattr__` does it."""
    holder = narrow(m, holder)
    info = objects.class_of(m, holder)
    if isinstance(holder, Tensor):
        tensors.set_property(m, holder, name, value)
    elif info is not None and "__setattr__" in info.methods and not is_direct:
        calls.call_method(m, holder, "__setattr__", [name, value])
    elif info is not None and name in info.setters:
        calls.invoke(m, info.setters[name], [holder, value], {})
    elif isinstance(holder, Opaque | Ref):
        raise Unsupported(f"cannot assign to '{name}' of a class, a function or an object that is not compiled")
    elif not isinstance(holder, Object | Heap) or holder.kind != "object":
        raise Raise("AttributeError", f"cannot set '{name}' on a '{objects.type_name(m, holder)}' object")
    elif info is not None and name in info.methods and info.methods[name].kind.data is module.MethodKind.PROPERTY:
        raise Raise("AttributeError", f"property '{name}' of '{info.name}' object has no setter")
    elif info is not None and info.slots.get(name) is module.SlotKind.CONSTANT:
        raise Unsupported(f"'{name}' is a constant of {info.name}, and cannot be assigned")
    else:
        objects.set_field(m, holder, name, value)


def _attribute_or_nothing(m: Machine, value: Value, name: str) -> Value:
    """UNDEFINED also where the class's own way to find attributes raises AttributeError."""
    if has_method(m, value, "__getattr__") or has_method(m, value, "__getattribute__"):
        return _unless_missing(m, lambda: _find_attribute(m, value, name))
    return _find_attribute(m, value, name)


@builtin("getattr")
def getattr_(m: Machine, value: Value, name: Value, default: Value = UNDEFINED) -> Value:
    if default is UNDEFINED:
        return get_attribute(m, value, attribute_name(m, name))
    found = _attribute_or_nothing(m, narrow(m, value), attribute_name(m, name))
    return m.branch(is_(m, found, UNDEFINED), lambda: default, lambda: boxing.current(m, found))


@builtin("hasattr")
def hasattr_(m: Machine, value: Value, name: Value) -> Operand:
    value, member = narrow(m, value), attribute_name(m, name)
    if _has_builtin_member(m, value, member) and not isinstance(value, Opaque):
        return True
    if kind_of(value) == "dict":
        return False
    return is_defined(m, _attribute_or_nothing(m, value, member))


@builtin("setattr")
def setattr_(m: Machine, holder: Value, name: Value, value: Value) -> None:
    set_attribute(m, holder, attribute_name(m, name), value)


@builtin("object.__getattribute__")
def get_directly(m: Machine, holder: Value, name: Value) -> Value:
    return get_attribute(m, holder, attribute_name(m, name), is_direct=True)


@builtin("object.__setattr__")
def set_directly(m: Machine, holder: Value, name: Value, value: Value) -> None:
    set_attribute(m, holder, attribute_name(m, name), value, is_direct=True)


@builtin("object.set_field")
def set_field(m: Machine, holder: Value, name: Value, value: Value) -> None:
    objects.set_field(m, _with_fields(m, holder), attribute_name(m, name), value)


def _with_fields(m: Machine, value: Value) -> Mutable:
    value = narrow(m, value)
    if not isinstance(value, Object | Heap) or objects.class_of(m, value) is None:
        raise Unsupported(f"the __dict__ of a {objects.type_name(m, value)} cannot be used in compiled code")
    return value


@builtin("object.has_field")
def has_field(m: Machine, holder: Value, name: Value) -> Operand:
    holder, name = _with_fields(m, holder), attribute_name(m, name)
    info = objects.class_of(m, holder)
    is_elsewhere = info is not None and info.slots.get(name) in module.REGISTRIES
    return not is_elsewhere and is_defined(m, objects.get_field(m, holder, name))


@builtin("object.get_field")
def get_field(m: Machine, holder: Value, name: Value) -> Value:
    return objects.get_field(m, _with_fields(m, holder), attribute_name(m, name))


@builtin("object.field_names")
def field_names(m: Machine, holder: Value) -> tuple[str, ...]:
    holder = _with_fields(m, holder)
    if module.NN_MODULE in m.program.lineage(holder.cls) and is_static(holder):
        raise Unsupported("the __dict__ of a module cannot be listed in compiled code")
    return tuple(objects.field_names(m, holder))
