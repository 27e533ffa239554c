"""Values from C and to C. The header declares `CValue` as `ts_value`."""

from __future__ import annotations

from enum import IntEnum

from tensorscript.backend.native.language import I32, NULL, Array, Bytes, Struct, Value, reinterpret, size_of, stack
from tensorscript.backend.runtime import containers, libc, lists, strings, tensors, values
from tensorscript.backend.runtime.exported import recipes
from tensorscript.backend.runtime.exported.image import Meaning, Variant
from tensorscript.backend.runtime.structs import Counted, Sequence, String, Tensor
from tensorscript.backend.runtime.values import UNDEFINED, kind_of
from tensorscript.dialects.abi import LENGTH_SHIFT, MAX_DEPTH, MAX_RANK, NUMBER_SHIFT, Kind
from tensorscript.dialects.dtypes import TENSOR_DTYPES

DTYPE_COUNT = len(TENSOR_DTYPES)
LAST_POINT = 0x10FFFF


class CKind(IntEnum):
    NONE = 0
    BOOL = 1
    INT = 2
    FLOAT = 3
    STRING = 4
    TENSOR = 5
    TUPLE = 6
    LIST = 7
    DICT = 8


class CValue(Struct):
    kind: I32
    dtype: I32
    length: int
    sizes: Array[int]
    data: Bytes
    integer: int
    real: float
    text: Bytes
    keys: Bytes
    items: Bytes


class Result(CValue):
    kept: Sequence
    """All memory that the value points to."""


class Border(Struct):
    """What one call knows of the values that cross."""

    variant: Variant
    copies: int
    """Whether arguments are copied, since the state may keep them or a deoptimization must undo writes to them."""
    tensors: Sequence
    """For each tensor among the arguments: itself, and the caller's address."""
    kept: Sequence
    complaint: Bytes
    """Why a value cannot cross. If that fails and this is null, memory ran out."""


def element(array: Bytes, position: int) -> CValue:
    return reinterpret(CValue, array + position * size_of(CValue))


def encode(text: String, buffer: Bytes) -> int:
    """As UTF-8, which takes at most four bytes for each character, and a final zero. Gives the length."""
    length = 0
    for position in range(text.length):
        point = min(text.points[position], LAST_POINT)
        rest = int(point >= 0x80) + int(point >= 0x800) + int(point >= 0x10000)
        buffer[length] = (0xF00 >> rest + 1 if rest else 0) | point >> 6 * rest
        for later in range(rest):
            buffer[length + 1 + later] = 0x80 | point >> 6 * (rest - 1 - later) & 0x3F
        length += 1 + rest
    buffer[length] = 0
    return length


# From C


def _refuse(border: Border, complaint: Bytes | bytes) -> Value:
    border.complaint = reinterpret(Bytes, complaint)
    return UNDEFINED


def _from_string(border: Border, given: CValue) -> Value:
    if given.length and (not given.text or given.text[0] & 0xC0 == 0x80):
        return _refuse(border, b"a string is null, or is not UTF-8")
    text = strings.from_utf8(given.text, given.length)
    again: Bytes = libc.malloc(4 * text.length + 1) if text else NULL
    is_valid = bool(again) and encode(text, again) == given.length and not libc.memcmp(again, given.text, given.length)
    libc.free(again)
    if is_valid:
        return values.tagged(Kind.STR, text)
    values.release(text)
    return _refuse(border, b"a string is null, or is not UTF-8") if again else UNDEFINED


def byte_size(tensor: Tensor) -> int:
    return tensors.count_of(tensor) * tensors.item_size(tensor.dtype)


def _from_tensor(border: Border, given: CValue) -> Value:
    rank = given.length
    if not 0 <= given.dtype < DTYPE_COUNT or rank > MAX_RANK or (rank and not given.sizes):
        return _refuse(border, b"a tensor has an unknown dtype, too many dimensions, or null for its sizes")
    extent, size = 1.0, tensors.item_size(given.dtype)
    for dimension in range(rank):
        extent *= max(given.sizes[dimension], 1)
        size *= given.sizes[dimension]
        if given.sizes[dimension] < 0 or extent > tensors.LARGEST:
            return _refuse(border, b"a tensor has a size that is negative or too large")
    if size and not given.data:
        return _refuse(border, b"a tensor has null for its data")
    tensor, stride = recipes.tensor_of(given.dtype, rank, given.data, size, border.copies), 1
    if not tensor:
        return UNDEFINED
    for dimension in range(rank - 1, -1, -1):
        tensor.layout[dimension], tensor.layout[rank + dimension] = given.sizes[dimension], stride
        stride *= max(given.sizes[dimension], 1)
    value = tensors.tagged(tensor, border.variant.flavor)
    if border.copies and not (
        lists.append(border.tensors, value)
        and lists.append(border.tensors, Value(Kind.INT, reinterpret(int, given.data)))
    ):
        values.drop(value)
        return UNDEFINED
    return value


def _container_tag(given: CValue) -> int:
    if given.kind == CKind.TUPLE:
        return Kind.TUPLE | (given.length + 1) << LENGTH_SHIFT
    return Kind.DICT if given.kind == CKind.DICT else Kind.LIST


def _from_container(border: Border, given: CValue, depth: int) -> Value:
    is_dict = given.kind == CKind.DICT
    if depth > MAX_DEPTH or (given.length and (not given.items or (is_dict and not given.keys))):
        return _refuse(border, b"a container has null for its items or keys, or is nested too deeply")
    container, pair = containers.new(_container_tag(given)), stack(Array[Value], 2)
    is_whole = bool(container.bits)
    for position in range(given.length if is_whole else 0):
        pair[0] = from_c(border, element(given.keys, position), depth + 1) if is_dict else values.NONE
        pair[1] = from_c(border, element(given.items, position), depth + 1) if pair[0].tag else UNDEFINED
        is_whole = bool(pair[1].tag) and containers.extend(container, pair + (1 - int(is_dict)), 1 + int(is_dict))
        values.drop_all(pair, 2)
        if not is_whole:
            values.drop(container)
            break
    return container if is_whole else UNDEFINED


def from_c(border: Border, given: CValue, depth: int) -> Value:
    """Undefined for what cannot cross."""
    if given.kind == CKind.NONE:
        return values.NONE
    if given.kind == CKind.BOOL:
        return Value(Kind.BOOL, int(given.integer != 0))
    if given.kind == CKind.INT:
        return Value(Kind.INT, given.integer)
    if given.kind == CKind.FLOAT:
        return Value(Kind.FLOAT, reinterpret(int, given.real))
    if not CKind.STRING <= given.kind <= CKind.DICT or given.length < 0:
        return _refuse(border, b"a value has an unknown kind or a negative length")
    if given.kind == CKind.STRING:
        return _from_string(border, given)
    return _from_tensor(border, given) if given.kind == CKind.TENSOR else _from_container(border, given, depth)


def arguments_overlap(border: Border) -> bool:
    items = border.tensors.items
    for first in range(0, border.tensors.length, 2):
        for second in range(0, first, 2):
            end = items[first + 1].bits + byte_size(reinterpret(Tensor, items[first].bits))
            other_end = items[second + 1].bits + byte_size(reinterpret(Tensor, items[second].bits))
            if max(items[first + 1].bits, items[second + 1].bits) < min(end, other_end):
                return True
    return False


def write_back(border: Border) -> None:
    """Memory that the program has left as it was is not touched: it may be read-only."""
    for position in range(0, border.tensors.length, 2):
        tensor = reinterpret(Tensor, border.tensors.items[position].bits)
        theirs = reinterpret(Bytes, border.tensors.items[position + 1].bits)
        if libc.memcmp(theirs, tensor.data, byte_size(tensor)):
            libc.memmove(theirs, tensor.data, byte_size(tensor))


# To C


def _keep(border: Border, tag: int, item: Counted) -> bool:
    """Uses up the reference."""
    is_kept = bool(item) and lists.append(border.kept, values.tagged(tag, item))
    values.release(item)
    return is_kept


def _zeros(border: Border, size: int) -> Bytes:
    block = values.new_object(Kind.STR, size_of(Counted) + size)
    return reinterpret(Bytes, block) + size_of(Counted) if _keep(border, Kind.STR, block) else NULL


def _dense_from(tensor: Tensor) -> int:
    """The first of the last dimensions whose elements follow each other."""
    dimension, stride = tensor.rank, 1
    while dimension and (tensor.layout[dimension - 1] == 1 or tensor.layout[tensor.rank + dimension - 1] == stride):
        dimension -= 1
        stride *= tensor.layout[dimension]
    return dimension


def _gather(tensor: Tensor, dimension: int, dense_from: int, source: Bytes, target: Bytes, size: int) -> None:
    if dimension == dense_from:
        libc.memmove(target, source, size)
        return
    count, step = tensor.layout[dimension], tensor.layout[tensor.rank + dimension] * tensors.item_size(tensor.dtype)
    part = size // count
    for position in range(count):
        _gather(tensor, dimension + 1, dense_from, source + position * step, target + position * part, part)


def _to_tensor(border: Border, tensor: Tensor, is_shared: bool, made: CValue) -> bool:
    """A result belongs to the caller, so it is copied unless nothing else can reach it."""
    root, size = tensors.owner_of(tensor), byte_size(tensor)
    if is_shared or root.references != 1 or root.origin or _dense_from(tensor):
        own = tensors.header(tensor.dtype, tensor.rank, size)
        if own:
            libc.memmove(own.layout, tensor.layout, 8 * tensor.rank)
        if own and size:
            _gather(tensor, 0, _dense_from(tensor), tensor.data, own.data, size)
    else:
        own = tensor
        values.retain(own)
    if not _keep(border, Kind.TENSOR, own):
        return False
    made.kind, made.dtype, made.length, made.sizes, made.data = CKind.TENSOR, own.dtype, own.rank, own.layout, own.data
    return True


def _meaning(border: Border, value: Value) -> Meaning:
    for position in range(border.variant.meaning_count):
        if border.variant.meanings[position].number == value.tag >> NUMBER_SHIFT:
            return border.variant.meanings[position]
    _refuse(border, b"the result holds a value that has no counterpart in C")
    return NULL


def _to_name(name: Bytes, made: CValue) -> None:
    made.kind, made.text, made.length = CKind.STRING, name, libc.strlen(name)


def _to_container(border: Border, value: Value, is_shared: bool, made: CValue, depth: int) -> bool:
    kind, items, length = kind_of(value), containers.items_of(value), reinterpret(Sequence, value.bits).length
    meaning: Meaning = _meaning(border, value) if kind == Kind.OBJECT else NULL
    if depth > MAX_DEPTH:
        _refuse(border, b"the result is nested too deeply")
    has_keys = kind == Kind.DICT or kind == Kind.OBJECT
    sequence_kind = CKind.TUPLE if kind == Kind.TUPLE else CKind.LIST
    made.kind = CKind.DICT if has_keys else sequence_kind
    made.items = _zeros(border, length * size_of(CValue))
    made.keys = _zeros(border, length * size_of(CValue)) if has_keys else NULL
    if border.complaint or not made.items or (has_keys and not made.keys):
        return False
    for position in range(length):
        item = items[2 * position + int(kind == Kind.DICT) if containers.is_table(value) else position]
        if item.tag == Kind.UNDEFINED:
            continue
        if kind == Kind.OBJECT:
            _to_name(meaning.fields[position], element(made.keys, made.length))
        elif has_keys and not _to_c(border, items[2 * position], is_shared, element(made.keys, position), depth + 1):
            return False
        if not _to_c(border, item, is_shared, element(made.items, made.length), depth + 1):
            return False
        made.length += 1
    return True


def _to_c(border: Border, value: Value, is_shared: bool, made: CValue, depth: int) -> bool:
    kind = kind_of(value)
    if kind >= Kind.TENSOR:
        is_shared = is_shared or values.object_of(value).references != 1
        if kind == Kind.TENSOR:
            return _to_tensor(border, reinterpret(Tensor, value.bits), is_shared, made)
        return _to_container(border, value, is_shared, made, depth)
    if kind == Kind.STR:
        made.kind, made.text = CKind.STRING, _zeros(border, 4 * reinterpret(String, value.bits).length + 1)
        if not made.text:
            return False
        made.length = encode(reinterpret(String, value.bits), made.text)
    elif kind == Kind.STATIC:
        if not _meaning(border, value):
            return False
        _to_name(_meaning(border, value).name, made)
    elif kind == Kind.FLOAT:
        made.kind, made.real = CKind.FLOAT, reinterpret(float, value.bits)
    elif kind == Kind.BOOL or kind == Kind.INT:
        made.kind, made.integer = CKind.BOOL if kind == Kind.BOOL else CKind.INT, value.bits
    return True


def release(result: Result) -> None:
    if result:
        values.release(result.kept)
        libc.free(result)


def to_c(border: Border, value: Value) -> Result:
    result = reinterpret(Result, libc.calloc(1, size_of(Result)))
    if result:
        border.kept = lists.new()
        result.kept = border.kept
    if result and not (result.kept and _to_c(border, value, False, result, 0)):
        release(result)
        return NULL
    return result


def utf8(text: String) -> Bytes:
    buffer = libc.malloc(4 * text.length + 1)
    if buffer:
        encode(text, buffer)
    return buffer
