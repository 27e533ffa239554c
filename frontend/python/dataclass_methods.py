"""Source for the methods that `dataclass` generates, of which Python keeps none."""

from __future__ import annotations

import ast
import dataclasses
import sys
import types

from tensorscript.dialects import prim
from tensorscript.frontend.python.trees import Given, function_template

_GIVEN = {
    "__assign": object.__setattr__,
    "__type_of": type,
    "__not_implemented": NotImplemented,
    "__frozen_error": dataclasses.FrozenInstanceError,
}
"""What the source below names. Python mangles a field whose name starts like these, so none can be taken for one."""
_IF_SAME_TYPE = "if __type_of(other) is __type_of(self) else __not_implemented"


def is_generated(cls: type, function: types.FunctionType) -> bool:
    code = getattr(getattr(function, "__wrapped__", function), "__code__", function.__code__)
    return dataclasses.is_dataclass(cls) and code.co_filename == "<string>"


def _initialiser(cls: type, code: types.CodeType) -> list[str]:
    fields, is_frozen = dataclasses.fields(cls), vars(cls)["__dataclass_params__"].frozen
    lines = [f"def __init__({', '.join(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])}):"]
    for position, field in enumerate(fields):
        has_factory = field.default_factory is not dataclasses.MISSING
        if has_factory and field.init:
            value = f"__factory{position}() if {field.name} is ... else {field.name}"
        elif has_factory:
            value = f"__factory{position}()"
        elif field.init:
            value = field.name
        else:
            continue
        lines.append(f" __assign(self, '{field.name}', {value})" if is_frozen else f" self.{field.name} = {value}")
    field_names = {field.name for field in fields}
    only_for_init = [name for name in code.co_varnames[1 : code.co_argcount] if name not in field_names]
    lines.append(f" self.__post_init__({', '.join(only_for_init)})" if hasattr(cls, "__post_init__") else " pass")
    return lines


def _comparison(cls: type, name: str) -> list[str]:
    compared = [field.name for field in dataclasses.fields(cls) if field.compare]
    if name == "__eq__" and sys.version_info >= (3, 13):
        # Field by field, so that a NaN differs from itself and a tensor may be the result.
        test = " and ".join(f"self.{field} == other.{field}" for field in compared) or "True"
        return ["def __eq__(self, other):", " if self is other: return True", f" return ({test}) {_IF_SAME_TYPE}"]
    ours, theirs = ("".join(f"{side}.{field}, " for field in compared) for side in ("self", "other"))
    return [f"def {name}(self, other): return ({ours}) {prim.COMPARISONS[name.strip('_')]} ({theirs}) {_IF_SAME_TYPE}"]


def definition_of(cls: type, function: types.FunctionType, name: str) -> ast.FunctionDef | None:
    """Source for a generated method. None for one that compiled code does without, such as `__hash__`."""
    fields, given = dataclasses.fields(cls), dict(_GIVEN)
    if name == "__init__":
        lines = _initialiser(cls, getattr(function, "__wrapped__", function).__code__)
        given |= {f"__factory{position}": field.default_factory for position, field in enumerate(fields)}
    elif name.strip("_") in prim.COMPARISONS:
        lines = _comparison(cls, name)
    elif name == "__setattr__":
        lines = ["def __setattr__(self, name, value): raise __frozen_error(f'cannot assign to field {name!r}')"]
    elif name == "__repr__":
        shown = ", ".join(f"{field.name}={{self.{field.name}!r}}" for field in fields if field.repr)
        lines = [f"def __repr__(self): return f'{cls.__qualname__}({shown})'"]
    else:
        return None
    return function_template("\n".join(lines), 1, **{key: Given(value) for key, value in given.items()})
