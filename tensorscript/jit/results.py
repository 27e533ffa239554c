"""The Python objects that stand for what compiled code hands back, where the runtime cannot make them itself."""

from __future__ import annotations

import builtins
import sys
import types
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from tensorscript.dialects import module
from tensorscript.dialects.dtypes import DType, NumpyDType
from tensorscript.dialects.errors import LINALG_ERROR, CompileError, InternalError, compile_error_class
from tensorscript.dialects.operators import in_torch
from tensorscript.dialects.terms import Builtin, Ref, Term, Token
from tensorscript.dialects.torch_version import loaded_torch
from tensorscript.frontend import library
from tensorscript.frontend.program import Program
from tensorscript.jit.objects import Array
from tensorscript.jit.torch_calls import TorchCall

if TYPE_CHECKING:
    import torch

WHERE = "__where__"
"""The attribute in which an exception carries the line that raised it."""
NOT_FOR_PYTHON = "this value cannot be handed from compiled code to Python"


def _builtin_object(name: str) -> Any:
    """From a name such as `len` or `torch.Size`. Nothing is imported for it."""
    if name == LINALG_ERROR and not loaded_torch():
        return RuntimeError
    first, *path = name.split(".")
    found: object = sys.modules.get(first) if path else getattr(builtins, first, None)
    for part in path:
        found = getattr(found, part, None)
    if found is None:
        raise CompileError(f"'{name}' cannot be handed from compiled code to Python")
    return found


def python_object(term: Term, program: Program) -> object:
    """The Python counterpart of a class, a function or a constant of a library."""
    torch = loaded_torch()
    match term:
        case NumpyDType():
            return np.dtype(term.name).type if term.is_class else np.dtype(term.name)
        case DType():
            return getattr(torch, term.name) if torch else np.dtype(term.name)
        case Token(module.CALLBACK, name):
            return program.callbacks[name]
        case Token(in_torch.TOKEN, name):
            return TorchCall(name)
        case Token("constant"):
            return NotImplemented
        case Token(kind, name) if torch:
            return torch.device(name) if kind == "device" else getattr(torch, name)
        case Token(_, name):
            return name
        case Builtin(name):
            return tuple if name.startswith("torch.") and not torch else _builtin_object(name)
        case Ref(symbol):
            found = program.python_object(symbol)
            if found is None:
                raise CompileError(f"the function '{symbol}' cannot be handed from compiled code to Python")
            return found
    if term is not ...:
        raise CompileError(getattr(term, "description", NOT_FOR_PYTHON))
    return term


def allocate(cls: type, *items: object) -> object:
    """An instance, without the `__new__` and `__init__` of its class: compiled code has run those."""
    base = next(base for base in cls.__mro__ if isinstance(vars(base).get("__new__"), types.BuiltinMethodType))
    made = vars(base)["__new__"](cls, *items)
    if isinstance(made, torch_module := library.torch_type("nn.Module")):
        torch_module.__init__(made)
    return made


def exception(name: str, message: str, payload: object) -> BaseException:
    """The one that compiled code has made, if that is the payload, or else a new one of the named class."""
    if isinstance(payload, BaseException):
        where = vars(payload).pop(WHERE, "")
        if type(payload) is KeyError:
            # A KeyError shows its one argument, which must stay the key, and all of them if it has more.
            payload.args += (where.strip(),)
        else:
            payload.add_note(where.lstrip("\n"))
        return payload
    return _exception_class(name)(message)


def _exception_class(name: str) -> type[BaseException]:
    """`CompileError:TypeError` names a refusal that is a `TypeError` too."""
    kind, _, also = name.partition(":")
    own: dict[str, type[BaseException]] = {"CompileError": CompileError, "InternalError": InternalError}
    if kind in own:
        return compile_error_class(also) if also else own[kind]
    found: type[BaseException] = _builtin_object(name)
    return found


def _complex_array(real: NDArray[np.floating], imag: NDArray[np.floating]) -> NDArray[np.complexfloating]:
    if imag.ctypes.data == real.ctypes.data + real.itemsize and imag.strides == real.strides:
        pairs = np.lib.stride_tricks.as_strided(real, (*real.shape, 2), (*real.strides, real.itemsize))
    else:
        pairs = np.stack([real, imag], -1)
    return pairs.view(np.result_type(real, 1j))[..., 0]


def _complex_tensor(real: torch.Tensor, imag: torch.Tensor) -> torch.Tensor:
    """A view of the parts' memory if they lie in pairs, as those of a complex tensor do."""
    torch = sys.modules["torch"]
    are_pairs = real.untyped_storage() is imag.untyped_storage() and real.stride() == imag.stride()
    are_pairs &= imag.storage_offset() == real.storage_offset() + 1
    whole = real
    if real.requires_grad or imag.requires_grad:
        # Autograd would give a view of the real part no gradient for the imaginary one.
        are_pairs &= real._base is not None and real._base is imag._base
        if are_pairs:
            whole = torch.view_as_real(real._base) if real._base.is_complex() else real._base
    if are_pairs and not any(step % 2 for step in (real.storage_offset(), *real.stride())):
        return torch.view_as_complex(whole.as_strided((*real.shape, 2), (*real.stride(), 1), real.storage_offset()))
    return torch.complex(real, imag)


def complex_value(real: Any, imag: Any, *conjugate_mark: None) -> object:
    """A number, an array or a tensor, like its parts."""
    if not library.is_tensor(real):
        return complex(real, imag)
    stored = _complex_array(real, imag) if isinstance(real, np.ndarray) else _complex_tensor(real, imag)
    return stored.conj() if conjugate_mark else stored


def _halves(layout: tuple[int, ...]) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The sizes and the strides."""
    rank = len(layout) // 2
    return layout[:rank], layout[rank:]


def view(base: torch.Tensor, storage: torch.UntypedStorage, layout: tuple[int, ...], offset: int) -> torch.Tensor:
    sizes, strides = _halves(layout)
    if 0 in sizes:
        # The place of no elements can lie anywhere, and DLPack gives them no address.
        offset = base.storage_offset()
    if base.untyped_storage() is storage:
        return base.as_strided(sizes, strides, offset)
    # Another thread has assigned its `.data` during the call.
    return base.detach().new_empty(0).set_(storage, offset, sizes, strides)


def array_view(base: torch.Tensor, storage: torch.UntypedStorage, layout: tuple[int, ...], offset: int) -> Array:
    """torch has no negative strides, so it makes the view from the other end and NumPy flips that."""
    sizes, strides = _halves(layout)
    offset += sum((size - 1) * stride for size, stride in zip(sizes, strides) if stride < 0)
    array: Array = view(base, storage, (*sizes, *map(abs, strides)), offset).detach().numpy()
    backwards = tuple(axis for axis, stride in enumerate(strides) if stride < 0)
    return np.flip(array, backwards) if backwards else array
