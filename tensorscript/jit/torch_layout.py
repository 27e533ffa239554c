"""Where torch keeps the fields of its tensors and storages, measured on the torch that is loaded.

torch's C interfaces cannot hold memory that it may move, nor give a resizable storage on foreign memory, and its Python
interface costs more than a small call does in all. So the runtime reads and sets a few fields itself. Nothing is
assumed about their places: each is found in specimens whose values Python can tell.
"""

from __future__ import annotations

import struct
import sys
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from tensorscript.backend.native import layout
from tensorscript.backend.runtime.torch_memory import TorchLayout
from tensorscript.jit.words import WORD, word_at

if TYPE_CHECKING:
    from torch import Tensor

_TENSOR_WORDS, _STORAGE_WORDS, _AUTOGRAD_WORDS, _COUNTER_WORDS = 24, 12, 28, 3
"""How far into each kind of object to search: as far as its fields reach."""
_UNUSUAL_COUNT = 1237
"""A number of elements whose size in bytes no other field holds by chance."""


@dataclass(frozen=True)
class Fields:
    """The first are those of `TorchLayout`, where they are explained. The others serve `seals`."""

    implementation: int
    storage: int
    autograd: int
    keys: int
    data: int
    context: int
    deleter: int
    size: int
    resizable: int
    allocator: int
    plain_keys: int
    cpu_allocator: int
    ordinary_deleters: tuple[int, ...]
    references: int
    """In a `TensorImpl` or a `StorageImpl`."""
    counter: int
    """In a `TensorImpl`: the pointer to its version counter."""
    version: int
    """In that counter."""
    requires_grad: int
    """In what `autograd` points to."""


def _words(address: int, count: int) -> dict[int, int]:
    return {offset: word_at(address + offset).value for offset in range(0, count * WORD, WORD)}


def _first(field: str, offsets: Iterable[int]) -> int:
    for offset in offsets:
        return offset
    version = sys.modules["torch"].__version__
    raise RuntimeError(f"this release of tensorscript cannot use torch {version}: it finds no field for the {field}")


def _holding(field: str, address: int, count: int, value: int) -> int:
    return _first(field, (offset for offset, word in _words(address, count).items() if word == value))


def _changed_by(field: str, address: int, count: int, action: Callable[[], object]) -> int:
    before, outcome = _words(address, count), action()
    after = _words(address, count)
    del outcome
    return _first(field, (offset for offset in before if before[offset] != after[offset]))


def _storage_address(tensor: Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


def _measure() -> Fields:
    torch = sys.modules["torch"]
    tensor, other = (torch.empty(_UNUSUAL_COUNT, dtype=torch.float32, device="cpu") for _ in range(2))
    foreign = torch.from_numpy(np.empty(_UNUSUAL_COUNT, np.float32))
    part = other.untyped_storage()[:WORD]
    plain_keys, storage = torch._C._dispatch_keys(tensor).raw_repr(), _storage_address(tensor)

    # A `DataPtr` is the address, and a `unique_ptr` whose two words lie in an order that the C++ library chooses.
    data = _holding("address", storage, _STORAGE_WORDS, tensor.data_ptr())
    context = data + WORD + _holding("context", storage + data + WORD, 2, tensor.data_ptr())
    deleter = 2 * data + 3 * WORD - context
    size = _holding("size", storage, _STORAGE_WORDS, tensor.nbytes)
    # The padding beside a flag holds whatever was there before, so only one object can be compared with itself.
    earlier = _words(_storage_address(other), _STORAGE_WORDS)
    flags = _changed_by("resizable flag", _storage_address(other), _STORAGE_WORDS, lambda: other.numpy() is None)
    own, others, foreigners = (_words(_storage_address(each), _STORAGE_WORDS) for each in (tensor, other, foreign))
    resizable = flags + (earlier[flags] ^ others[flags]).bit_length() // 8
    allocator = _first("allocator", (at for at in own if at > flags and own[at] == others[at] != foreigners[at] == 0))

    # Both aliases share all with the tensor, but only `detach` shares the version counter too.
    aliases = (tensor, tensor.detach(), tensor.data)
    whole, detached, apart = (_words(each._cdata, _TENSOR_WORDS) for each in aliases)
    counter = _first("version counter", (at for at in whole if at > WORD and whole[at] == detached[at] != apart[at]))
    # Unused room for sizes comes before the keys, so a second tensor with other keys must agree.
    negated = tensor._neg_view()
    marked, marked_keys = _words(negated._cdata, _TENSOR_WORDS), torch._C._dispatch_keys(negated).raw_repr()
    keys = _first("dispatch keys", (at for at in whole if (whole[at], marked[at]) == (plain_keys, marked_keys)))
    autograd = _changed_by("autograd record", tensor._cdata, _TENSOR_WORDS, tensor.requires_grad_)
    record = word_at(tensor._cdata + autograd).value
    return Fields(
        implementation=_holding("tensor", id(tensor), torch._C.TensorBase.__basicsize__ // WORD, tensor._cdata),
        storage=_holding("storage", tensor._cdata, _TENSOR_WORDS, storage),
        autograd=autograd,
        keys=keys,
        data=data,
        context=context,
        deleter=deleter,
        size=size,
        resizable=resizable,
        allocator=allocator,
        plain_keys=plain_keys,
        cpu_allocator=own[allocator],
        ordinary_deleters=(own[deleter], foreigners[deleter], word_at(part._cdata + deleter).value),
        references=_changed_by("count of references", storage, _STORAGE_WORDS, tensor.detach),
        counter=counter,
        version=_changed_by("version", word_at(tensor._cdata + counter).value, _COUNTER_WORDS, lambda: _bump(tensor)),
        requires_grad=_changed_by("grad flag", record, _AUTOGRAD_WORDS, lambda: tensor.requires_grad_(False)),
    )


def _bump(tensor: Tensor) -> None:
    sys.modules["torch"].autograd.graph.increment_version(tensor)


@cache
def fields() -> Fields:
    torch = sys.modules["torch"]
    # The specimens must be plain tensors, whatever mode the first call is made in.
    with torch.inference_mode(False), torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        return _measure()


def packed() -> bytes:
    """As a `TorchLayout`."""
    found, places = asdict(fields()), layout.fields_of(TorchLayout)[0]
    deleters = found.pop("ordinary_deleters")
    data = bytearray(layout.pack(TorchLayout, **{name: found[name] for name in places if name in found}))
    struct.pack_into(f"<{len(deleters)}Q", data, places["ordinary_deleters"][0], *deleters)
    return bytes(data)
