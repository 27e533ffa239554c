"""Reads torch's tensors and storages in place, and keeps their memory alive while compiled code uses it.

Holding a storage is not enough: `share_memory_` and `resize_` give it new memory and free the old. So for the length
of a call the storage's deleter is replaced by one that counts references. That is a pin.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Annotated

from tensorscript.backend.native.language import (
    NULL,
    Array,
    Bytes,
    Struct,
    atomic_add,
    atomic_load,
    reinterpret,
    shared,
    size_of,
)
from tensorscript.backend.runtime import libc
from tensorscript.backend.runtime.cpython import Object

ORDINARY_DELETERS = 3


class TorchLayout(Struct):
    """Offsets in bytes, and values, that `jit.torch_layout` has measured on the torch that is loaded."""

    implementation: int
    """In a Python tensor: the pointer to its `TensorImpl`."""
    storage: int
    autograd: int
    keys: int
    """In a `TensorImpl`. `autograd` is null for most tensors that do not require grad."""
    data: int
    context: int
    deleter: int
    size: int
    resizable: int
    allocator: int
    """In a `StorageImpl`. Its memory is freed by `deleter(context)`."""
    plain_keys: int
    """The dispatch keys of a CPU tensor whose memory holds its values: not conjugated, negated, batched and so on."""
    cpu_allocator: int
    ordinary_deleters: Annotated[Array[int], ORDINARY_DELETERS]
    """Those that may be replaced. torch recognises shared and copy-on-write memory by the others."""


class Pin(Struct):
    references: int
    """One for the storage, until it lets go of the memory, and one for each borrower."""
    context: Bytes
    deleter: Callable[[Bytes], None]


layout = shared(TorchLayout)


def set_layout(given: TorchLayout) -> None:
    libc.memmove(layout, given, size_of(TorchLayout))


def _field(holder: Bytes, offset: int) -> Array[int]:
    return reinterpret(Array[int], holder + offset)


def _implementation(tensor: Object) -> Bytes:
    return reinterpret(Bytes, _field(reinterpret(Bytes, tensor), layout.implementation)[0])


def storage_of(tensor: Object) -> Bytes:
    return reinterpret(Bytes, _field(_implementation(tensor), layout.storage)[0])


def start_of(storage: Bytes) -> int:
    return _field(storage, layout.data)[0]


def end_of(storage: Bytes) -> int:
    return start_of(storage) + _field(storage, layout.size)[0]


def is_plain(tensor: Object) -> bool:
    return not _field(_implementation(tensor), layout.keys)[0] & ~layout.plain_keys and bool(storage_of(tensor))


def may_require_grad(tensor: Object) -> bool:
    return _field(_implementation(tensor), layout.autograd)[0] != 0


def make_resizable(storage: Bytes) -> None:
    """Let torch move a storage that was made on the runtime's memory, as it can one of its own."""
    _field(storage, layout.allocator)[0] = layout.cpu_allocator
    storage[layout.resizable] = 1


def _let_go(pin: Pin) -> None:
    """The deleter of a pinned storage. torch calls it from any thread, without the GIL."""
    if atomic_add(pin.references, -1) == 1:
        pin.deleter(pin.context)
        libc.free(pin)


def _is_ordinary(deleter: int) -> bool:
    position = 0
    while position < ORDINARY_DELETERS and layout.ordinary_deleters[position] != deleter:
        position += 1
    return position < ORDINARY_DELETERS


def pin(storage: Bytes) -> Pin:
    """Null for memory that is no storage's to free, or that torch never moves. It needs the GIL."""
    context, deleter = _field(storage, layout.context), _field(storage, layout.deleter)
    if deleter[0] == reinterpret(int, _let_go):
        present = reinterpret(Pin, context[0])
        atomic_add(present.references, 1)
        return present
    if not context[0] or not _is_ordinary(deleter[0]):
        return NULL
    made = reinterpret(Pin, libc.malloc(size_of(Pin)))
    if made:
        made.references, made.context = 2, reinterpret(Bytes, context[0])
        made.deleter = reinterpret(Bytes, deleter[0])  # type: ignore[assignment]
        context[0], deleter[0] = reinterpret(int, made), reinterpret(int, _let_go)
    return made


def share(pin: Pin) -> None:
    """One more borrower, who will unpin it."""
    if pin:
        atomic_add(pin.references, 1)


def unpin(storage: Bytes, pin: Pin) -> None:
    """The last borrower gives the storage its own deleter back, or frees the memory that the storage has left."""
    context = _field(storage, layout.context)
    if context[0] == reinterpret(int, pin) and atomic_load(pin.references) == 2:
        context[0] = reinterpret(int, pin.context)
        _field(storage, layout.deleter)[0] = reinterpret(int, pin.deleter)
        libc.free(pin)
    else:
        _let_go(pin)
