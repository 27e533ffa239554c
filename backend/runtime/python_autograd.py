"""At the border with Python: learns which of torch's tensors require grad, and tells torch which have come to."""

from __future__ import annotations

from tensorscript.backend.native.language import NULL, Value, reinterpret
from tensorscript.backend.runtime import cpython as py
from tensorscript.backend.runtime import gradients, torch_memory
from tensorscript.backend.runtime.cpython import Object
from tensorscript.backend.runtime.python import Border, Origin, Service, api, owned, pair, serve
from tensorscript.backend.runtime.structs import Sequence, Tensor
from tensorscript.backend.runtime.values import kind_of
from tensorscript.dialects.abi import NAME_COUNTERS, History, Kind


def _is_true(answer: Object) -> bool:
    if not answer:
        py.PyErr_Clear()
    py.Py_DecRef(answer)
    return answer is api.true


def _borrowed(border: Border, position: int) -> Tensor:
    return reinterpret(Tensor, border.borrowed.items[position].bits)


def _may_require_grad(tensor: Tensor) -> bool:
    origin = reinterpret(Origin, tensor.origin)
    return bool(origin.storage) and torch_memory.may_require_grad(origin.item)


def _has(tensor: Tensor, name: Object) -> bool:
    return _is_true(py.PyObject_GetAttr(reinterpret(Origin, tensor.origin).item, name))


def would_record(border: Border) -> bool:
    """Whether eager would record an operation on one of the borrowed tensors. Most calls need not ask Python."""
    is_enabled = False
    for position in range(border.borrowed.length if border.borrowed else 0):
        if _may_require_grad(_borrowed(border, position)):
            is_enabled = is_enabled or _is_true(py.PyObject_Vectorcall(api.is_grad_enabled, NULL, 0, NULL))
            if not is_enabled or _has(_borrowed(border, position), api.requires_grad_name):
                return is_enabled
    return False


def admit(border: Border, position: int) -> bool:
    """Give a borrowed tensor its name and its `History`, if the code asks for those. False if memory has run out."""
    tensor = _borrowed(border, position)
    if not border.sources:
        return True
    tensor.name = -(position + 1) * NAME_COUNTERS - border.order
    if not _may_require_grad(tensor) or not _has(tensor, api.requires_grad_name):
        return True
    tensor.history = History.REQUIRES_GRAD | (0 if _has(tensor, api.is_leaf_name) else History.COMPUTED)
    name = py.PyLong_FromLongLong(tensor.name)
    is_added = bool(name) and not py.PyList_Append(border.names, name)
    py.Py_DecRef(name)
    return is_added and not py.PyList_Append(border.sources, reinterpret(Origin, tensor.origin).item)


def admit_all(border: Border) -> bool:
    border.sources, border.names = py.PyList_New(0), py.PyList_New(0)
    if not border.sources or not border.names:
        return False
    for position in range(border.borrowed.length if border.borrowed else 0):
        if not admit(border, position):
            return False
    return True


def name_of(value: Value) -> int:
    return gradients.root_of(reinterpret(Tensor, value.bits)).name if kind_of(value) == Kind.TENSOR else 0


def _names_in(items: Sequence) -> Object:
    names = py.PyTuple_New(items.length if items else 0)
    for position in range(items.length if items and names else 0):
        py.PyTuple_SetItem(names, position, py.PyLong_FromLongLong(name_of(items.items[position])))
    return names


def _start_recording(border: Border) -> bool:
    if not border.recording:
        border.recording = serve(border, Service.RECORD, _names_in(border.inputs), owned(api.none))
    return bool(border.recording)


def announce(border: Border, results: Sequence) -> Object:
    """Tell torch that these tensors are about to get a history. Gives their positions, in the order to report them."""
    if not _start_recording(border):
        return NULL
    subject = pair(owned(border.recording), _names_in(results))
    return serve(border, Service.ANNOUNCE, subject, pair(owned(border.sources), owned(border.names)))


def report(border: Border, tensor: Tensor, item: Object) -> bool:
    """Tell torch what the call has done to the history of a tensor, for which `item` stands. False if it raises."""
    if not tensor.history & History.CHANGED or not border.sources:
        return True
    tensor.history = tensor.history & ~History.CHANGED | History.REPORTED
    if not _start_recording(border):
        return False
    numbers = pair(py.PyLong_FromLongLong(tensor.history), py.PyLong_FromLongLong(tensor.name))
    subject = pair(pair(owned(border.recording), owned(item)), numbers)
    done = serve(border, Service.SET_HISTORY, subject, pair(owned(border.sources), owned(border.names)))
    py.Py_DecRef(done)
    return bool(done)


def report_all(border: Border) -> bool:
    """For the tensors that Python has already."""
    for position in range(border.borrowed.length if border.borrowed and border.sources else 0):
        tensor = _borrowed(border, position)
        origin = reinterpret(Origin, tensor.origin)
        if origin.storage and not report(border, tensor, origin.item):
            return False
    return True
