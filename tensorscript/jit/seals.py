"""The weights that a frozen module's code takes for constants, and how it notices that Python has changed one.

A weight is sealed by making its storage copy-on-write. Compiled code keeps the memory as it was, which nothing can
write, move or free. Whatever asks torch for a writable pointer, be it `copy_`, `.data` or `numpy()`, makes torch give
the storage a copy, and so breaks the seal. Each call compares a few words of each weight to see that none is broken.

A weight is sealed again after that, unless something else still holds its memory and could write to it unseen. Until
that is gone, it is read in each call like a weight that is not frozen. Without torch, weights are arrays,
which are simply made read-only.
"""

from __future__ import annotations

import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from tensorscript.backend.native import layout
from tensorscript.backend.runtime.cpython import NdArray
from tensorscript.frontend import library
from tensorscript.frontend.signature import Unusable, tensor_info
from tensorscript.jit.objects import Array, TensorOrArray, is_torch_tensor
from tensorscript.jit.torch_layout import fields
from tensorscript.jit.words import WORD, Span, expect_present, word_at

if TYPE_CHECKING:
    from torch import Tensor, UntypedStorage

Weight: TypeAlias = "TensorOrArray | np.generic"

SEAL = "_tensorscript_seal"
"""Where a storage keeps its `Seal`, which then lives as long as it does."""
MOST_BREAKS = 3
"""Each break costs a new packing of the weights. One that keeps changing is cheaper to read in every call."""
_ARRAY_FLAGS = layout.fields_of(NdArray)[0]["flags"][0]
"""The offset of the word that says whether an array is writable."""


@dataclass(frozen=True, eq=False, repr=False)
class Seal:
    owner: UntypedStorage
    """It owns the memory, which the sealed storage only points to."""
    twin: Tensor
    """The second user, without which torch would not copy on a write."""

    def holds(self, storage: UntypedStorage) -> bool:
        ours, theirs = (word_at(each._cdata + fields().context) for each in (storage, self.twin.untyped_storage()))
        return ours.value == theirs.value


def _seal(tensor: Tensor) -> Seal:
    torch, storage, at = sys.modules["torch"], tensor.untyped_storage(), fields()
    owner = torch._C._construct_storage_from_data_pointer(storage.data_ptr(), storage.device, storage.nbytes())
    for field in (at.context, at.deleter):
        sealed, owning = word_at(storage._cdata + field), word_at(owner._cdata + field)
        sealed.value, owning.value = owning.value, sealed.value
    # torch copies on write only what looks like its allocator's memory, and a mapped file does not.
    word_at(storage._cdata + at.context).value = owner.data_ptr()
    word_at(storage._cdata + at.allocator).value = at.cpu_allocator
    seal = Seal(owner, torch._lazy_clone(tensor.detach()))
    setattr(storage, SEAL, seal)
    return seal


def _seal_of(tensor: Tensor) -> Seal | None:
    storage = tensor.untyped_storage()
    seal: Seal | None = getattr(storage, SEAL, None)
    return seal if seal is not None and seal.holds(storage) else None


def _unseal(tensor: Tensor) -> None:
    storage = tensor.untyped_storage()
    if hasattr(storage, SEAL):
        storage.data_ptr()  # This gives it memory of its own.
        delattr(storage, SEAL)


def for_reading(tensor: Tensor) -> Tensor:
    """The same elements, whose address can be taken without breaking a seal. They must not be written."""
    return _contents(tensor, _seal_of(tensor)) if _can_be_sealed(tensor) else tensor


def _can_be_sealed(tensor: Tensor) -> bool:
    try:
        tensor_info(tensor)
    except Unusable:
        return False
    return bool(tensor.untyped_storage().nbytes())


def _has_other_users(tensors: list[Tensor]) -> bool:
    """Whether anything but these tensors, which share a storage, and their bases can reach that."""
    torch, storage = sys.modules["torch"], tensors[0].untyped_storage()
    views = Counter(id(tensor._base) for tensor in tensors if tensor._base is not None)
    own = {id(tensor) for tensor in tensors} | set(views)
    # The storage's Python object counts as a user, as that of a tensor does.
    is_aliased = torch._C._storage_Use_Count(storage._cdata) > len(own) + 1
    return is_aliased or storage.is_shared() or any(each._use_count() > views[id(each)] + 1 for each in tensors)


def _tensor_spans(tensor: Tensor, is_sealed: bool) -> Iterator[Span]:
    """All that must stay as it is for what was decided about a tensor to hold."""
    at, storage = fields(), tensor.untyped_storage()._cdata
    yield Span(id(tensor) + at.implementation)
    # Its storage, sizes, strides, offset and dtype lie between these two.
    yield Span(tensor._cdata + at.storage, (at.keys - at.storage) // WORD + 1)
    if record := word_at(tensor._cdata + at.autograd).value:
        yield Span(record + at.requires_grad)
    if not is_sealed:
        # When one of its other users goes, it may be possible to seal it.
        yield from (Span(storage + at.references), Span(tensor._cdata + at.references))
        return
    yield Span(storage + at.context)
    # A write that began before the sealing shows only when it ends.
    if counter := word_at(tensor._cdata + at.counter).value:
        yield Span(counter + at.version)


def address_of_storage(tensor: Tensor) -> int:
    """Asking torch for it would count as a write."""
    return word_at(tensor.untyped_storage()._cdata + fields().data).value


def _extent(weight: Weight) -> range:
    if isinstance(weight, np.ndarray | np.generic):
        return range(*np.lib.array_utils.byte_bounds(np.asarray(weight)))
    if not _can_be_sealed(weight):
        return range(0)
    start = address_of_storage(weight)
    return range(start, start + weight.untyped_storage().nbytes())


def _overlaps(extent: range, others: Iterable[range]) -> bool:
    return any(max(extent.start, other.start) < min(extent.stop, other.stop) for other in others)


@dataclass(frozen=True)
class _Constant:
    """Equal for as long as code that rests on the weight is valid."""

    seal: Seal | None
    description: object


class Weights:
    """The constants of one frozen tree of modules, which only its own code can reach. Hold the lock on compiling."""

    def __init__(self, values: Iterable[object] = ()) -> None:
        self.spans = b""
        """The words that tell of a change, as they were at the last review."""
        self._weights: dict[int, Weight] = {}
        self.add(values)

    def __contains__(self, value: object) -> bool:
        return id(value) in self._weights

    def add(self, values: Iterable[object]) -> None:
        """Freeze those that are tensors or arrays, from the next `review` on."""
        self._weights.update({id(value): value for value in values if library.is_tensor(value)})

    def stop_gradients(self) -> None:
        for weight in self._weights.values():
            if is_torch_tensor(weight) and weight.is_leaf:
                weight.requires_grad_(False)

    def thaw(self, *values: object) -> bool:
        """Never again take for constants these tensors, or those that share their memory; tell whether any was one."""
        tensors = list(filter(library.is_tensor, values))
        if not tensors:
            return False
        extents = list(map(_extent, tensors))
        found = [
            weight
            for weight in self._weights.values()
            if any(weight is tensor for tensor in tensors) or _overlaps(_extent(weight), extents)
        ]
        for weight in found:
            self._give_up(weight)
        return bool(found)

    def _give_up(self, weight: Weight) -> None:
        del self._weights[id(weight)]

    def expect_changes(self) -> None:
        """New weights are being put in on purpose, which says nothing about how often they will change."""

    def is_constant(self, value: object) -> bool:
        return value in self

    def contents_of(self, weight: Weight) -> Weight:
        """What compiled code may read of a constant for as long as it likes."""
        return weight

    def review(self) -> bool:
        """Tell whether the constants are other ones than at the last review."""
        return False


class SealedWeights(Weights):
    """Constants that Python can reach too."""

    def __init__(self) -> None:
        super().__init__()
        self._constants: dict[int, _Constant] = {}
        self._contents: dict[int, Weight] = {}
        self._breaks: Counter[int] = Counter()
        self._made_read_only: set[int] = set()

    def _give_up(self, weight: Weight) -> None:
        super()._give_up(weight)
        if isinstance(weight, np.ndarray) and id(weight) in self._made_read_only:
            weight.flags.writeable = True
        elif is_torch_tensor(weight) and _can_be_sealed(weight):
            _unseal(weight)

    def expect_changes(self) -> None:
        self._breaks.clear()

    def is_constant(self, value: object) -> bool:
        return id(value) in self._constants and value in self

    def contents_of(self, weight: Weight) -> Weight:
        return self._contents[id(weight)]

    def review(self) -> bool:
        constants, spans = dict[int, _Constant](), list[bytes]()
        by_storage: defaultdict[int, list[Tensor]] = defaultdict(list)
        for key, weight in self._weights.items():
            if isinstance(weight, np.ndarray):
                self._make_read_only(weight)
                spans.append(expect_present([Span(key + _ARRAY_FLAGS)]))
                if not weight.flags.writeable:
                    constants[key] = _Constant(None, None)
            elif isinstance(weight, np.generic):
                constants[key] = _Constant(None, None)
            elif _can_be_sealed(weight):
                by_storage[weight.untyped_storage()._cdata].append(weight)
        for tensors in by_storage.values():
            seal = self._sealed(tensors)
            # These words are read first, so that a change from here on shows in the next call.
            spans += [expect_present(_tensor_spans(tensor, seal is not None)) for tensor in tensors]
            if seal is not None and seal.holds(tensors[0].untyped_storage()):
                constants.update({id(tensor): _Constant(seal, _description(tensor)) for tensor in tensors})
        self.spans = b"".join(spans)
        if constants == self._constants:
            return False
        self._constants = constants
        self._contents = {key: _contents(self._weights[key], constant.seal) for key, constant in constants.items()}
        return True

    def _make_read_only(self, array: Array) -> None:
        """Only once: whoever makes it writable again means to write to it."""
        if id(array) not in self._constants and id(array) not in self._made_read_only and array.flags.writeable:
            array.flags.writeable = False
            self._made_read_only.add(id(array))

    def _sealed(self, tensors: list[Tensor]) -> Seal | None:
        if any(tensor.requires_grad for tensor in tensors):
            return None
        if (seal := _seal_of(tensors[0])) is not None:
            return seal
        _unseal(tensors[0])
        key = id(tensors[0])
        if key in self._constants:
            self._breaks[key] += 1
        return None if self._breaks[key] > MOST_BREAKS or _has_other_users(tensors) else _seal(tensors[0])


def _description(tensor: Tensor) -> object:
    version = None if tensor.is_inference() else tensor._version
    return tensor.dtype, tensor.shape, tensor.stride(), tensor.storage_offset(), version


def _contents(weight: Weight, seal: Seal | None) -> Weight:
    if seal is None or isinstance(weight, np.ndarray | np.generic):
        return weight
    return weight.detach().new_empty(0).set_(seal.owner, weight.storage_offset(), weight.shape, weight.stride())
