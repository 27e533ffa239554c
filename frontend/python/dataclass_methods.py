"""Source for the methods that `dataclass` generates, of which Python keeps none."""

from __future__ import annotations

import ast
import dataclasses
import sys
import types
from typing import Any

from tensorscript.dialects import prim
from tensorscript.frontend.python.trees import Given, template

LEFT_OUT = object()


def definition_of(cls: type, function: types.FunctionType, name: str) -> Any:
    """Source for a method that `dataclass` generated; None for any other, and LEFT_OUT for one to leave out."""
    code = getattr(function, "__wrapped__", function).__code__
    if not dataclasses.is_dataclass(cls) or code.co_filename != "<string>":
        return None
    fields, is_frozen = dataclasses.fields(cls), vars(cls)["__dataclass_params__"].frozen
    given = {"assign": Given(object.__setattr__), "kind_of": Given(type), "refusal": Given(NotImplemented)}
    if name == "__init__":
        lines = [f"def __init__({', '.join(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])}):"]
        for position, item in enumerate(fields):
            value = item.name
            if item.default_factory is not dataclasses.MISSING:
                given[f"make{position}"] = Given(item.default_factory)
                value = f"make{position}()" + f" if {item.name} is ... else {item.name}" * item.init
            if item.init or value != item.name:
                lines.append(f" assign(self, '{item.name}', {value})" if is_frozen else f" self.{item.name} = {value}")
        only_for_init = [n for n in code.co_varnames[1 : code.co_argcount] if n not in {item.name for item in fields}]
        lines.append(f" self.__post_init__({', '.join(only_for_init)})" if hasattr(cls, "__post_init__") else " pass")
    elif name == "__eq__" and sys.version_info >= (3, 13):
        # Field by field, so that a NaN differs from itself and a tensor may be the result.
        test = " and ".join(f"self.{item.name} == other.{item.name}" for item in fields if item.compare) or "True"
        lines = [
            "def __eq__(self, other):",
            " if self is other: return True",
            f" return ({test}) if kind_of(other) is kind_of(self) else refusal",
        ]
    elif name.strip("_") in prim.COMPARISONS:
        sides = [
            "(" + "".join(f"{side}.{item.name}, " for item in fields if item.compare) + ")"
            for side in ("self", "other")
        ]
        test = f" {prim.COMPARISONS[name.strip('_')]} ".join(sides)
        lines = [f"def {name}(self, other): return {test} if kind_of(other) is kind_of(self) else refusal"]
    elif name == "__setattr__":
        lines = ["def __setattr__(self, name, value): raise error(f'cannot assign to field {name!r}')"]
        given["error"] = Given(dataclasses.FrozenInstanceError)
    elif name == "__repr__":
        shown = ", ".join(f"{item.name}={{self.{item.name}!r}}" for item in fields if item.repr)
        lines = [f"def __repr__(self): return f'{cls.__qualname__}({shown})'"]
    else:
        return LEFT_OUT
    return template("\n".join(lines), ast.Pass(lineno=1, col_offset=0), **given)[0]
