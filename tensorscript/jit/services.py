"""The helper of a variant: what the native border leaves to Python. See `backend.runtime.python.Service`."""

from __future__ import annotations

import builtins
import sys
import types
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from tensorscript.backend.runtime.calls import Request
from tensorscript.backend.runtime.python import Service
from tensorscript.dialects import abi, module
from tensorscript.dialects.abi import Kind, Status
from tensorscript.dialects.dtypes import DType, NumpyDType
from tensorscript.dialects.errors import LINALG_ERROR, CompileError, InternalError, compile_error_class
from tensorscript.dialects.interface import (
    Numbered,
)
from tensorscript.dialects.operators.core.complex import COMPLEX_NUMBER, COMPLEX_TENSOR
from tensorscript.dialects.terms import UNDEFINED, Builtin, Ref, Term, Token
from tensorscript.frontend import containers, library
from tensorscript.frontend.program import Program
from tensorscript.frontend.standins.objects import Variables
from tensorscript.jit import reports, sets
from tensorscript.jit.objects import store_attribute

if TYPE_CHECKING:
    import torch

WHERE = "__where__"


class Deoptimization(Exception):
    """A call met a value that its variant was not compiled for."""

    def __init__(self, site: str, found: Any, services: Services) -> None:
        super().__init__(site)
        self.site, self.found, self.services = site, found, services


def _builtin_object(name: str) -> Any:
    if name == LINALG_ERROR and not sys.modules.get("torch"):
        return RuntimeError
    found: Any = builtins if "." not in name else sys.modules.get(name.split(".")[0])
    for part in name.split(".")[("." in name) :]:
        found = getattr(found, part, None)
    if found is None:
        raise CompileError(f"'{name}' cannot be handed from compiled code to Python")
    return found


def python_object(term: Term, program: Program) -> Any:
    """The Python counterpart of a class, a function or a constant of a library."""
    torch = sys.modules.get("torch")
    match term:
        case NumpyDType():
            return np.dtype(term.name).type if term.is_class else np.dtype(term.name)
        case DType():
            return getattr(torch, term.name) if torch else np.dtype(term.name)
        case Token(module.CALLBACK, name):
            return program.callbacks[name]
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
        raise CompileError(getattr(term, "description", "this value cannot be handed from compiled code to Python"))
    return term


def _builtin_new(cls: type) -> Any:
    """The `__new__` that only allocates: compiled code has run that of the program."""
    return next(base.__new__ for base in cls.__mro__ if isinstance(vars(base).get("__new__"), types.BuiltinMethodType))


def _exception(name: str, message: str, payload: Any) -> BaseException:
    if isinstance(payload, BaseException):
        where = vars(payload).pop(WHERE, "")
        if type(payload) is KeyError:
            # A KeyError shows its one argument, which must stay the key, and all of them if it has more.
            payload.args += (where.strip(),)
        else:
            payload.add_note(where.lstrip("\n"))
        return payload
    kind, _, also = name.partition(":")
    if kind in ("CompileError", "InternalError"):
        return (compile_error_class(also) if also else CompileError if kind == "CompileError" else InternalError)(
            message
        )
    return _builtin_object(name)(message)  # type: ignore[no-any-return]


def _complex_array(real: NDArray[np.floating], imag: NDArray[np.floating]) -> NDArray[np.complexfloating]:
    if imag.ctypes.data == real.ctypes.data + real.itemsize and imag.strides == real.strides:
        pairs = np.lib.stride_tricks.as_strided(real, (*real.shape, 2), (*real.strides, real.itemsize))
    else:
        pairs = np.stack([real, imag], -1)
    return pairs.view(np.result_type(real, 1j))[..., 0]


def _complex_tensor(real: torch.Tensor, imag: torch.Tensor) -> torch.Tensor:
    """A view of the parts' memory if they lie in pairs, as those of a complex tensor do."""
    module = sys.modules["torch"]
    are_pairs = real.untyped_storage() is imag.untyped_storage() and real.stride() == imag.stride()
    are_pairs &= imag.storage_offset() == real.storage_offset() + 1
    if are_pairs and not any(step % 2 for step in (real.storage_offset(), *real.stride())):
        return module.view_as_complex(real.as_strided((*real.shape, 2), (*real.stride(), 1)))
    return module.complex(real, imag)


def _complex(real: Any, imag: Any, *conjugate_mark: None) -> Any:
    if not library.is_tensor(real):
        return complex(real, imag)
    stored = _complex_array(real, imag) if isinstance(real, np.ndarray) else _complex_tensor(real, imag)
    return stored.conj() if conjugate_mark else stored


def _view(base: torch.Tensor, storage: torch.UntypedStorage, layout: tuple[int, ...], offset: int) -> torch.Tensor:
    sizes, strides = layout[: len(layout) // 2], layout[len(layout) // 2 :]
    if 0 in sizes:
        # The place of no elements can lie anywhere, and DLPack gives them no address.
        offset = base.storage_offset()
    if base.untyped_storage() is storage:
        return base.as_strided(sizes, strides, offset)
    # Another thread has assigned its `.data` during the call.
    return base.detach().new_empty(0).set_(storage, offset, sizes, strides)


def _array_view(base: torch.Tensor, storage: torch.UntypedStorage, layout: tuple[int, ...], offset: int) -> object:
    """torch has no negative strides, so it makes the view from the other end and NumPy turns that round."""
    sizes, strides = layout[: len(layout) // 2], layout[len(layout) // 2 :]
    offset += sum((size - 1) * stride for size, stride in zip(sizes, strides) if stride < 0)
    array = _view(base, storage, (*sizes, *map(abs, strides)), offset).detach().numpy()
    backwards = tuple(axis for axis, stride in enumerate(strides) if stride < 0)
    return np.flip(array, backwards) if backwards else array


def _seed() -> int:
    if (torch := sys.modules.get("torch")) is not None:
        return int(torch.empty((), dtype=torch.int64).random_())
    return int(np.random.randint(1 << 62))


class Services:
    def __init__(self, program: Program, numbered: Sequence[Numbered]) -> None:
        self.program = program
        self.meanings: dict[int, Term] = {number: meaning for number, meaning, *_ in numbered}
        self.fields: dict[int, Sequence[str]] = {number: fields for number, _, fields in numbered}
        self.kept: dict[str, int] = {}
        """Where in the list of kept objects each instance is."""
        self.attributes: dict[int, tuple[str, str]] = {}
        """By position among the outputs."""
        self.on_request: dict[int, Callable[[Any], Any]] = {
            Request.SEED: lambda _: _seed(),
            Request.DESCRIBE: lambda subject: (repr if subject[1] else str)(subject[0]),
            Request.REPORT: lambda report: reports.issue(report, program.python_classes),
        }

    def __call__(self, service: int, kept: list[Any], first: Any, second: Any) -> Any:
        match service:
            case Service.CREATE:
                return self.create(kept, first, second)
            case Service.FILL:
                self.fill(first[0], first[1], second)
            case Service.STORE:
                instance, name = self.attributes[first]
                store_attribute(kept[self.kept[instance]], name, second)
            case Service.FAIL:
                raise self.failure(*first, *second)
            case Service.REQUEST:
                return self.on_request[first](second)
            case Service.VIEW:
                return _view(*first, *second)
            case Service.ARRAY_VIEW:
                return _array_view(*first, *second)
            case Service.DETACHED_VIEW:
                return _view(*first, *second).detach()
            case Service.TRACKED_VIEW:
                with sys.modules["torch"].enable_grad():
                    return _view(*first, *second)
            case Service.SET_HISTORY:
                from tensorscript.jit.autograd import set_history

                set_history(first[0], first[1], second)
        return None

    def create(self, kept: list[Any], tag: int, items: Any) -> Any:
        kind, meaning = Kind(tag & 255), self.meanings.get(tag >> abi.NUMBER_SHIFT)
        if kind is Kind.TENSOR:
            if items is None:
                raise TypeError("a bfloat16 tensor cannot be returned without torch: NumPy has no such dtype")
            return items[()]
        if meaning is None:
            return {} if kind is Kind.DICT else set() if kind is Kind.SET else UNDEFINED
        if kind is Kind.SET:
            return sets.frozen(items)
        if isinstance(meaning, Ref) and meaning.symbol in self.kept:
            return kept[self.kept[meaning.symbol]]
        found = python_object(meaning, self.program)
        if kind is Kind.TUPLE and meaning in (COMPLEX_NUMBER, COMPLEX_TENSOR):
            return _complex(*items)
        # The name may come from a saved module, which must not get to call whatever it likes.
        is_class = isinstance(found, type) and (kind is not Kind.TUPLE or issubclass(found, tuple | slice | range))
        if (kind is not Kind.STATIC and not is_class) or found is Variables:
            raise CompileError("this value cannot be handed from compiled code to Python")
        if found in (slice, range) and kind is Kind.TUPLE:
            return found(*items)
        if kind is Kind.STATIC:
            return found
        made = _builtin_new(found)(found, *([items] if kind is Kind.TUPLE else []))
        if isinstance(made, base := library.torch_type("nn.Module")):
            base.__init__(made)
        return made

    def fill(self, item: Any, tag: int, parts: tuple[Any, ...]) -> None:
        if tag & 255 == Kind.SET:
            sets.fill(item, parts)
            return
        if tag & 255 != Kind.OBJECT:
            containers.refill(item, parts if tag & 255 == Kind.LIST else dict(zip(parts[::2], parts[1::2])))
            return
        for name, value in zip(self.fields[tag >> abi.NUMBER_SHIFT], parts):
            if value is not UNDEFINED:
                containers.set_field(item, name, value)

    def failure(self, status: int, name: str, message: str | int | None, payload: Any) -> BaseException:
        if status == Status.DEOPTIMIZED:
            reports.note_miss(int(message or 0))
            return Deoptimization(name, payload, self)
        if status == Status.RAISED:
            return _exception(name, str(message or ""), payload)
        if status == Status.INTERRUPTED:
            return TypeError("a function that is left to Python returned a value that compiled code cannot take")
        return MemoryError("compiled code could not allocate memory")
