"""What the annotations of a class or function declare."""

from __future__ import annotations

import inspect
import sys
import types
import typing
from contextlib import suppress
from typing import Any

from xdsl.ir import Attribute

from tensorscript.dialects import prim
from tensorscript.frontend import library, markers

if sys.version_info >= (3, 14):
    import annotationlib

    def _written(holder: type | types.FunctionType) -> dict[str, object]:
        """Python evaluates these only now, and all at once. As text, each can fail by itself."""
        for form in (annotationlib.Format.FORWARDREF, annotationlib.Format.STRING):
            with suppress(Exception):
                return annotationlib.get_annotations(holder, format=form)
        return {}

else:

    def _written(holder: type | types.FunctionType) -> dict[str, object]:
        return inspect.get_annotations(holder)


def annotations_of(owner: Any) -> dict[str, Any]:
    """The annotations of a class or function. One that cannot be evaluated says nothing."""
    found = {}
    holder: Any
    for holder in reversed(owner.__mro__) if isinstance(owner, type) else [owner]:
        is_class = isinstance(holder, type)
        names = vars(sys.modules.get(holder.__module__, typing)) if is_class else holder.__globals__
        for name, hint in _written(holder).items():
            try:
                found[name] = eval(hint, dict(names)) if isinstance(hint, str) else hint
            except Exception:
                found.pop(name, None)
    return found


def declared_type(hint: Any) -> Attribute | type:
    """The IR type that an annotation names, or the interface."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)

    def parts() -> list[Attribute]:
        return [part if isinstance(part, Attribute) else prim.ANY for part in map(declared_type, arguments)]

    if origin in (typing.Final, typing.ClassVar, typing.Annotated):
        return declared_type(arguments[0])
    if origin in (typing.Union, types.UnionType):
        return prim.union(parts())
    generic = {list: prim.ListType, set: prim.SetType, dict: prim.DictType, tuple: prim.TupleType}.get(origin)
    if generic is not None and arguments and ... not in arguments and generic.ARITY in (None, len(arguments)):
        return generic.of(*parts())
    if hint is None or (isinstance(hint, type) and hint in prim.SCALAR_TYPES):
        return prim.SCALAR_TYPES[type(None) if hint is None else hint]
    if library.qualified_name(hint) in ("torch.Tensor", "numpy.ndarray", "torch.nn.parameter.Parameter"):
        return prim.TENSOR
    return hint if markers.is_interface(hint) else prim.ANY
