"""Calling a class of the program."""

from __future__ import annotations

from collections.abc import Sequence

from tensorscript.dialects.operators.core import Raise, Unsupported
from tensorscript.dialects.terms import Ref
from tensorscript.passes.specialize import calls
from tensorscript.passes.specialize.abstract.program import ClassInfo
from tensorscript.passes.specialize.abstract.values import Fields, Keywords, Record, Value, expect_tuple
from tensorscript.passes.specialize.builtins.comparison import equal
from tensorscript.passes.specialize.core import inputs
from tensorscript.passes.specialize.core.machine import Machine
from tensorscript.passes.specialize.core.narrowing import narrow
from tensorscript.passes.specialize.core.registry import builtin
from tensorscript.passes.specialize.language import exceptions, objects

_UNSUPPORTED_BASES = {"builtins:int", "builtins:float", "builtins:str", "builtins:tuple", "builtins:set"}


@builtin("type.__call__")
def construct(m: Machine, cls: Ref, /, *arguments: Value, **keywords: Value) -> Value:
    info = m.program.class_info(cls)
    assert info is not None
    if "_makes_own_members" in info.attributes:
        raise Unsupported(f"{info.name} cannot be called in compiled code: it is a Flag, or has _missing_")
    if info.is_enum and len(arguments) == 1:
        for member in objects.enum_members(m, info):
            if arguments[0] is member or m.decide(equal(m, objects.get_field(m, member, "value"), arguments[0])):
                return member
        raise Raise("ValueError", f"that is not a valid {info.name}")
    if "__new__" in info.methods:
        created = calls.invoke(m, info.methods["__new__"], [cls, *arguments], keywords)
    else:
        created = _allocate(m, info, arguments, keywords)
    m.attempt(lambda: _initialise(m, info, narrow(m, created), arguments, keywords))
    return created


def _initialise(m: Machine, wanted: ClassInfo, created: Value, arguments: Sequence[Value], keywords: Keywords) -> None:
    info = objects.class_of(m, created)
    if info is None or wanted.python_name not in info.lineage:
        return
    if "__init__" in info.methods:
        calls.invoke(m, info.methods["__init__"], [created, *arguments], keywords)
    elif not isinstance(created, Record):
        raise Unsupported(f"a {info.name} cannot be created here in compiled code")


def _allocate(m: Machine, info: ClassInfo, arguments: Sequence[Value], keywords: Keywords) -> Value:
    """What the `__new__` of a builtin base class does."""
    if "_has_finalizer" in info.attributes:
        raise Unsupported(f"a {info.name} cannot be created in compiled code, which would not call its __del__")
    if "_fields" in info.attributes:
        return _named_tuple(m, info, arguments, keywords)
    if not _UNSUPPORTED_BASES.isdisjoint(info.lineage):
        raise Unsupported(f"a {info.name} cannot be created in compiled code: it derives from a builtin type")
    fields: Fields = {"args": tuple(arguments)} if "builtins:BaseException" in info.lineage else {}
    return m.allocate("object", fields, info.ref)


def _named_tuple(m: Machine, info: ClassInfo, arguments: Sequence[Value], keywords: Keywords) -> Record:
    fields = info.names_in("_fields")
    given = dict(zip(fields, arguments))
    if len(arguments) > len(fields) or any(name in given or name not in fields for name in keywords):
        raise Raise("TypeError", f"{info.name}() takes the arguments {', '.join(fields)}")
    defaults = expect_tuple(inputs.value_of(m, info.attributes.get("_field_default_pairs", ())))
    given = {**{str(name): value for name, value in map(expect_tuple, defaults)}, **given, **keywords}
    if missing := [name for name in fields if name not in given]:
        raise Raise("TypeError", f"{info.name}() missing a required argument: '{missing[0]}'")
    return Record(info.ref, tuple(given[name] for name in fields))


@builtin("object.__new__")
def allocate(m: Machine, cls: Value, /, *arguments: Value, **keywords: Value) -> Value:
    if (info := m.program.class_info(narrow(m, cls))) is None:
        raise Unsupported("object.__new__ takes a class that is compiled")
    return _allocate(m, info, arguments, keywords)


def as_exception(m: Machine, value: Value) -> Value:
    """`raise` takes an exception, or a class to make one of."""
    value = narrow(m, value)
    return calls.call(m, value, (), {}) if exceptions.is_exception_class(m, value) else value


@builtin("with_cause")
def with_cause(m: Machine, raised: Value, cause: Value) -> Value:
    """What `raise raised from cause` raises."""
    raised, cause = narrow(m, raised), narrow(m, cause)
    exception = exceptions.instance_of(m, as_exception(m, raised))
    exceptions.set_cause(m, exception, None if cause is None else exceptions.instance_of(m, as_exception(m, cause)))
    return exception
