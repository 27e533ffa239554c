"""`dynamic_sizes`: the dimensions that the user has declared to take any size."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import TypeAlias

from tensorscript.frontend.fields import own_fields

DynamicSizes: TypeAlias = Mapping[str, Collection[int]]
"""By the name of a parameter, or the path of a part of one, the dimensions of the tensors that it holds."""
DYNAMIC_SIZES = "_tensorscript_dynamic_sizes"
"""Where a compiled module keeps them."""


class MissingDimension(ValueError):
    """A tensor lacks a dimension that is declared for it."""


def checked_sizes(given: DynamicSizes | None) -> dict[str, list[int]]:
    """A copy, if it has the right form."""
    if given is None:
        return {}
    if not isinstance(given, Mapping) or not all(isinstance(name, str) for name in given):
        raise TypeError(f"dynamic_sizes must map the names of parameters to lists of dimensions, not be {given!r}")
    for name, dimensions in given.items():
        if not isinstance(dimensions, Collection) or not all(isinstance(each, int) for each in dimensions):
            raise TypeError(f"dynamic_sizes must give a list of dimensions for '{name}', not {dimensions!r}")
    return {_with_plain_keys(name): list(dimensions) for name, dimensions in given.items()}


def _with_plain_keys(name: str) -> str:
    """Inputs are named with the `repr` of each key, so `batch["image"]` is `batch['image']`."""
    return re.sub(r'\["([^"\\]*)"\]', lambda key: f"[{key[1]!r}]", name)


def declared_for(module: object) -> DynamicSizes:
    found: DynamicSizes = own_fields(module).get(DYNAMIC_SIZES, {})
    return found


def lies_in(name: str, holder: str) -> bool:
    """Whether the input of this name is the holder, or one of its items.

    An input gets a `_` if a function has its name, and the items of a container of any length are named after a `/`.
    """
    return name.startswith(holder) and name[len(holder) :].lstrip("_")[:1] in ("", "[", "/")


def dynamic_dimensions(declared: DynamicSizes, name: str, rank: int) -> set[int]:
    """Those of the tensor with this name."""
    listed = [dimension for holder in declared if lies_in(name, holder) for dimension in declared[holder]]
    for dimension in listed:
        if not -rank <= dimension < rank:
            raise MissingDimension(
                f"dynamic_sizes names dimension {dimension} of {name.split('/')[0]}, which has {rank}"
            )
    return {dimension % rank for dimension in listed}


def holds_no_tensor(name: str, parameters: Iterable[str]) -> ValueError:
    known = ", ".join(sorted(parameters))
    return ValueError(f"dynamic_sizes names '{name}', which holds no tensor: the parameters are {known}")


def parameter_of(name: str) -> str:
    """The parameter that a path such as `batch['image']` starts with."""
    return re.split(r"[.\[]", name, maxsplit=1)[0]


def require_parameters(declared: DynamicSizes, functions: Iterable[Callable[..., object]]) -> None:
    """Each name must be one that a call of one of these functions or bound methods can have, or an attribute."""
    known: set[str] = set()
    takes_any_number = False
    for function in functions if declared else ():
        try:
            parameters = inspect.signature(function).parameters.values()
        except (TypeError, ValueError):
            return
        if any(each.kind is each.VAR_KEYWORD for each in parameters):
            return
        takes_any_number |= any(each.kind is each.VAR_POSITIONAL for each in parameters)
        known.update(each.name for each in parameters if each.kind is not each.VAR_POSITIONAL)
    for name in declared:
        is_positional = takes_any_number and re.fullmatch(r"argument\d+", parameter_of(name))
        if parameter_of(name) not in known and not is_positional and not name.startswith("self."):
            raise holds_no_tensor(name, known | {"argument0 and so on"} if takes_any_number else known)
