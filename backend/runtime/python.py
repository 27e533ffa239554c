"""The border with Python: what `from_python` and `to_python` share. All of it needs the GIL."""

from __future__ import annotations

from enum import IntEnum

from tensorscript.backend.native.language import (
    NULL,
    Array,
    Bytes,
    Struct,
    Value,
    reinterpret,
    shared,
    size_of,
    stack,
)
from tensorscript.backend.runtime import cpython as py
from tensorscript.backend.runtime import dicts, libc, torch_memory, values
from tensorscript.backend.runtime.cpython import Api, Object
from tensorscript.backend.runtime.structs import Container, Sequence, Table, Tensor
from tensorscript.backend.runtime.torch_memory import Pin
from tensorscript.dialects.abi import Kind
from tensorscript.dialects.aten import FLAVORS

api = shared(Api)
TORCH, NUMPY = FLAVORS.index("torch"), FLAVORS.index("numpy")
NUMPY_SCALAR, NUMPY_READ_ONLY = FLAVORS.index("numpy_scalar"), FLAVORS.index("numpy_read_only")


class Service(IntEnum):
    """What a variant's `jit.services.Services` is called for. It gets this, the kept objects, and two arguments."""

    CREATE = 0
    """An object of a tag, from a tuple of its items, or from None if it is mutable."""
    FILL = 1
    """Replace the contents of a container or object, given with its tag, by a tuple of items."""
    STORE = 2
    """Assign an attribute: from the position of an output, and the value."""
    FAIL = 3
    """Raise: from the status and the name of the exception, and from its message and its payload."""
    REQUEST = 4
    """Answer a `Request` of the running code: from its kind, and its argument."""
    VIEW = 5
    """A view that torch makes: from a tensor and its storage, and from the sizes and strides and the offset."""
    ARRAY_VIEW = 6
    DETACHED_VIEW = 7
    TRACKED_VIEW = 8
    """One of a tensor that the call has given a history, perhaps under an `enable_grad` of its own."""
    SET_HISTORY = 9
    """Tell autograd of a tensor: from the recording and the tensor, its `History` and its name; and the sources."""
    RECORD = 10
    """The `jit.autograd.Recording` of this call, from the names of its inputs."""
    SEAL = 11
    """End a recording: from that and its record, and from the tensors that the sweeps need. True drops the tape."""
    ANNOUNCE = 12
    """In which order to report some results: from the recording and their names, and from the sources."""
    LEARN_BFLOAT16 = 13
    """Fill in the descriptor of that dtype, which NumPy does not have by itself."""
    WATCH = 14
    """A `jit.words.Watch` on a container, or None if its changes cannot be seen."""


class Origin(Struct):
    """The Python object that a tensor stands for during a call. The other fields are set for a tensor of torch."""

    item: Object
    storage: Object
    memory: Bytes
    """The `StorageImpl` that `storage` holds."""
    start: int
    """Where its bytes were when they were pinned."""
    pin: Pin
    is_lent: int
    """Whether the object was made for the tensor, and not the tensor for the object."""
    is_needed: int
    """Whether the reverse sweep reads its memory."""
    is_copied: int
    """Whether the record of the call has a copy of it for a replay."""


class Border(Struct):
    """What one call knows of the objects that cross."""

    services: Object
    kept: Object
    """A list of the objects that the services may need, or null."""
    crossed: Table
    """The containers that stand for Python's, by the address of that object, to which a reference is held."""
    borrowed: Sequence
    """The tensors that stand for Python's, to each of which a reference is held."""
    reused: int
    reusable: int
    """The positions in `borrowed` from `reused` up to this are left from a plan that did not fit."""
    gives_numpy: int
    sources: Object
    """A list of the tensors that required grad when they came in, or null if the code does not ask."""
    names: Object
    """A list of their names."""
    recording: Object
    """Null until a tensor gets a history."""
    inputs: Sequence
    """All that the guards have taken, if the call may be differentiated."""
    originals: Sequence
    """The same, with copies in place of the state that the call is about to change."""
    order: int
    """Of the derivative that the call computes."""
    seed: int
    """For the random numbers of a replay."""
    thread: Bytes


def set_api(given: Api) -> None:
    libc.memmove(api, given, size_of(Api))


def serve(border: Border, service: int, first: Object, second: Object) -> Object:
    """Call the services. The references to the arguments, which may be null after an error, are used up."""
    arguments = stack(Array[Object], 4)
    arguments[0], arguments[1] = py.PyLong_FromLongLong(service), border.kept if border.kept else api.none
    arguments[2], arguments[3] = first, second
    result: Object = py.PyObject_Vectorcall(border.services, arguments, 4, NULL) if first and second else NULL
    py.Py_DecRef(arguments[0])
    py.Py_DecRef(first)
    py.Py_DecRef(second)
    return result


def call_quietly(function: Object, item: Object) -> Object:
    """A new reference, or null with no exception set."""
    argument = stack(Array[Object], 1)
    argument[0] = item
    result = py.PyObject_Vectorcall(function, argument, 1, NULL)
    if not result:
        py.PyErr_Clear()
    return result


def owned(item: Object) -> Object:
    py.Py_IncRef(item)
    return item


def pair(first: Object, second: Object) -> Object:
    """Uses up both references."""
    both: Object = py.PyTuple_New(2) if first and second else NULL
    if not both:
        py.Py_DecRef(first)
        py.Py_DecRef(second)
        return NULL
    py.PyTuple_SetItem(both, 0, first)
    py.PyTuple_SetItem(both, 1, second)
    return both


def key_for(item: Object) -> Value:
    return Value(Kind.INT, reinterpret(int, item))


def link(border: Border, value: Value, item: Object) -> bool:
    """Let a container stand for a Python object."""
    if not border.crossed:
        border.crossed = dicts.new()
    if not border.crossed:
        return False
    if dicts.find(border.crossed, key_for(item)) < 0:
        if not dicts.set(border.crossed, key_for(item), value):
            return False
        py.Py_IncRef(item)
    reinterpret(Container, value.bits).origin = reinterpret(Bytes, item)
    return True


def rewind(border: Border) -> None:
    """Let go of the Python objects that crossed, except tensors: the next plan meets them in the same order."""
    for entry in range(border.crossed.used if border.crossed else 0):
        reinterpret(Container, border.crossed.entries[2 * entry + 1].bits).origin = NULL
        py.Py_DecRef(reinterpret(Object, border.crossed.entries[2 * entry].bits))
    values.release(border.crossed)
    py.Py_DecRef(border.kept)
    border.crossed, border.kept = NULL, NULL
    if border.inputs or border.sources:
        values.release(border.inputs)
        values.release(border.originals)
        border.originals = NULL
        py.Py_DecRef(border.sources)
        py.Py_DecRef(border.names)
        py.Py_DecRef(border.recording)
        border.inputs, border.sources, border.names, border.recording = NULL, NULL, NULL, NULL
    border.reused, border.reusable = 0, border.borrowed.length if border.borrowed else 0


def close(border: Border) -> None:
    rewind(border)
    for position in range(border.borrowed.length if border.borrowed else 0):
        tensor = reinterpret(Tensor, border.borrowed.items[position].bits)
        origin = reinterpret(Origin, tensor.origin)
        tensor.origin = NULL
        if origin.pin:
            torch_memory.unpin(origin.memory, origin.pin)
        py.Py_DecRef(origin.storage)
        py.Py_DecRef(origin.item)
        libc.free(origin)
    values.release(border.borrowed)
