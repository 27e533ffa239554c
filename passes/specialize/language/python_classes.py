"""The classes that builtin values have in Python, which know what members and abstract bases those have."""

from __future__ import annotations

import collections
import types

import numpy as np

from tensorscript.dialects.terms import Builtin
from tensorscript.dialects.torch_version import loaded_torch
from tensorscript.passes.specialize.abstract.types import Class
from tensorscript.passes.specialize.abstract.values import FROZENSET, ORDERED_DICT, TENSOR_RECORDS
from tensorscript.passes.specialize.core.registry import is_builtin

FUNCTION_KINDS = ("function", "method", "closure", "functools.partial")


class _Function:
    """What functions, methods and classes have in common."""

    def __call__(self) -> None: ...


_BY_KIND: dict[str, type] = {
    **{cls.__name__: cls for cls in (bool, int, float, complex, str, tuple, list, dict, set, range, slice)},
    **dict.fromkeys(FUNCTION_KINDS, _Function),
    **{"ndarray": np.ndarray, "dict_view": type({}.keys())},
}
_VARIETIES: dict[Class | None, type] = {ORDERED_DICT: collections.OrderedDict, FROZENSET: frozenset}


def python_class(kind: str, cls: Class | None) -> type:
    """`object` for an instance of a class of the program. Without torch, an array stands for a tensor."""
    if kind in ("Tensor", *TENSOR_RECORDS):
        return getattr(loaded_torch(), "Tensor", np.ndarray)
    if isinstance(cls, Builtin) and is_builtin(f"{cls.name}.advance"):
        return types.GeneratorType if cls.name == "generator" else type(iter(()))
    return _VARIETIES.get(cls) or _BY_KIND.get(kind, object)
