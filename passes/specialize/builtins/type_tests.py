"""`isinstance`, `issubclass` and `callable`."""

from __future__ import annotations

import collections.abc
import numbers
from collections.abc import Sequence

from tensorscript.dialects import abi, module
from tensorscript.dialects.dtypes import DType
from tensorscript.dialects.formula import Operand
from tensorscript.dialects.operators.core import Raise, Tensor, Unsupported
from tensorscript.dialects.terms import Builtin, Opaque, Ref
from tensorscript.passes.specialize.abstract import types
from tensorscript.passes.specialize.abstract.types import Anything, Class, Single, StaticType
from tensorscript.passes.specialize.abstract.values import (
    FROZENSET,
    ORDERED_DICT,
    Record,
    Tagged,
    Value,
    is_numpy_scalar,
    is_same,
    kind_of,
    static_value,
    tuple_items,
)
from tensorscript.passes.specialize.builtins.general import CLASS_NAMES, class_of, python_name, tag_test
from tensorscript.passes.specialize.builtins.tensor_classes import dtypes_among, is_scalar_instance
from tensorscript.passes.specialize.core import boxing
from tensorscript.passes.specialize.core.machine import Machine
from tensorscript.passes.specialize.core.narrowing import narrow
from tensorscript.passes.specialize.core.registry import builtin
from tensorscript.passes.specialize.language import objects, parameters
from tensorscript.passes.specialize.language.python_classes import FUNCTION_KINDS, python_class

_ABSTRACT = {
    f"{prefix}.{name}": getattr(home, name)
    for prefix, home in (("abc", collections.abc), ("numbers", numbers))
    for name in home.__all__
}
_STANDARD = {
    f"{cls.__module__}:{cls.__name__}": cls
    for cls in (*_ABSTRACT.values(), int, float, str, list, dict, set, collections.deque)
}


def _is_abstract_base(m: Machine, abstract: type, cls: Class, kind: str) -> bool:
    info = m.program.class_info(cls)
    bases = [_STANDARD[name] for name in _bases(m, cls) if name in _STANDARD]
    methods = set(info.methods) if info else set()
    if info and info.is_module:
        methods.add("__call__")
    if abstract is collections.abc.Hashable and (info or kind in ("Tensor", "dict_view")):
        raise Unsupported("whether this value is Hashable is not known in compiled code")
    wanted = getattr(abstract, "__abstractmethods__", ())
    fits = "__subclasshook__" in vars(abstract) and methods.issuperset(wanted)
    return fits or any(issubclass(base, abstract) for base in (python_class(kind, cls), *bases))


def _class_of_type(member: Single) -> tuple[Class, str]:
    """The class of the values of a type, and their builtin kind."""
    if isinstance(member, StaticType):
        return class_of(static_value(member)), kind_of(static_value(member))
    if isinstance(member, types.TensorType):
        kind = "Tensor" if member.info.flavor == "torch" else "ndarray"
    else:
        kind = abi.kind_of_tag(member.tag).name.lower()
    cls = types.class_of_type(member)
    if isinstance(member, types.TupleType) and cls is not None:
        kind = kind_of(Record(cls, ()))
    return cls or Builtin(CLASS_NAMES.get(kind, kind)), kind


def _derives_from_any(m: Machine, cls: Class, kind: str, options: Sequence[Value]) -> bool:
    """An option that cannot be tested does not matter if another holds."""
    refusals = []
    for option in options:
        try:
            if _derives(m, cls, kind, option):
                return True
        except Unsupported as refusal:
            refusals.append(refusal)
    if refusals:
        raise refusals[0]
    return False


def _bases(m: Machine, cls: Class) -> tuple[str, ...]:
    """The lineage of a class, and the classes that it is registered with or stands in for."""
    info = m.program.class_info(cls)
    return (*m.program.lineage(cls), *(info.names_in(module.VIRTUAL_BASES) if info else ()))


def _derives(m: Machine, cls: Class, kind: str, wanted: Value) -> bool:
    wanted = narrow(m, wanted)
    if (options := tuple_items(wanted)) is not None:
        return _derives_from_any(m, cls, kind, options)
    if isinstance(wanted, Opaque | DType):
        return False
    if wanted is None:
        return kind == "NoneType"
    if not isinstance(wanted, Ref | Builtin):
        raise Raise("TypeError", "isinstance() arg 2 must be a type, a tuple of types, or a union")
    if isinstance(wanted, Builtin) and wanted.name in _ABSTRACT:
        return _is_abstract_base(m, _ABSTRACT[wanted.name], cls, kind)
    if wanted == Builtin("types.FunctionType") and kind in FUNCTION_KINDS:
        raise Unsupported("compiled code does not tell the kinds of function apart: use `callable`")
    name, info = python_name(m, wanted), m.program.class_info(wanted)
    if name == "builtins:object" or name in _bases(m, cls):
        return True
    if cls != FROZENSET and name in m.program.lineage(Builtin(kind)):
        return True
    if info is not None and "_tests_own_instances" in info.attributes:
        raise Unsupported(f"compiled code cannot test for {info.name}, which has a rule of its own for its instances")
    return False


def _is_of_class(m: Machine, member: Single, cls: Value) -> bool:
    if isinstance(member, types.TensorType) and member.info.flavor == "numpy_scalar":
        return is_scalar_instance(member.info.dtype, narrow(m, cls))
    return _derives(m, *_class_of_type(member), cls)


def _mentions_ordered_dict(cls: Value) -> bool:
    return is_same(cls, ORDERED_DICT) or any(map(_mentions_ordered_dict, tuple_items(cls) or ()))


@builtin("isinstance")
def isinstance_(m: Machine, value: Value, cls: Value) -> Operand:
    value = boxing.current(m, value)
    if wanted := dtypes_among(cls):
        value = narrow(m, value)
        if isinstance(value, Tensor) and value.flavor == "torch" and value.dtype in wanted:
            return True
    if _mentions_ordered_dict(cls) and objects.is_ordered_dict(m, value := narrow(m, value)):
        return True
    if isinstance(value, Tagged) and not isinstance(value.type, Anything):
        return tag_test(m, value, lambda member: _is_of_class(m, member, cls))
    value = narrow(m, value)
    if isinstance(value, Opaque):
        raise Unsupported(value.description)
    if is_same(cls, Builtin("type")):
        return m.program.class_info(value) is not None
    if is_numpy_scalar(value):
        return is_scalar_instance(value.dtype, narrow(m, cls))
    if _derives(m, class_of(value), kind_of(value), cls):
        return True
    return isinstance(value, Tensor) and parameters.names_parameter(m, cls) and parameters.is_parameter(m, value)


@builtin("issubclass")
def issubclass_(m: Machine, cls: Value, wanted: Value) -> bool:
    cls = narrow(m, cls)
    return isinstance(cls, Ref | Builtin) and _derives(m, cls, "object", wanted)


@builtin("callable")
def callable_(m: Machine, value: Value) -> Operand:
    return isinstance_(m, value, Builtin("abc.Callable"))
