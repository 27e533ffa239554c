"""A call from Python: find the variant whose guards hold, run it without the GIL, and hand back what it did.

The guards of a variant are a table of rows. A row fetches an object, or tests one that an earlier row fetched.
`jit.guard_table` writes it, and shows an example.
"""

from __future__ import annotations

from collections.abc import Callable
from enum import IntEnum

from tensorscript.backend.native.language import I32, NULL, U8, Array, Bytes, Struct, Value, reinterpret, size_of, stack
from tensorscript.backend.runtime import (
    calls,
    dicts,
    libc,
    lists,
    memos,
    patterns,
    python,
    python_autograd,
    python_records,
    python_sets,
    values,
    weights,
)
from tensorscript.backend.runtime import cpython as py
from tensorscript.backend.runtime.calls import Request
from tensorscript.backend.runtime.cpython import Object, SetObject
from tensorscript.backend.runtime.from_python import from_python
from tensorscript.backend.runtime.memos import Memo
from tensorscript.backend.runtime.python import Border, Service, api, owned, pair, serve
from tensorscript.backend.runtime.python_records import NO_SLOT
from tensorscript.backend.runtime.python_tensors import retire
from tensorscript.backend.runtime.structs import Call, Sequence, Tensor
from tensorscript.backend.runtime.to_python import to_python, write_back
from tensorscript.dialects import rt
from tensorscript.dialects.abi import Kind, Status

STALE_WEIGHTS = rt.STALE_WEIGHTS.encode()
ON_STACK = 1024
"""In ints: scratch memory that small programs need not allocate."""


class Step(IntEnum):
    CONSTANT = 0
    ARGUMENT = 1
    DICT_ITEM = 2
    """Null if there is none."""
    SEQUENCE_ITEM = 3
    ATTRIBUTE = 4
    """One that the object keeps alive; null if there is none."""
    IS = 5
    EQUALS = 6
    HAS_TYPE = 7
    HAS_LENGTH = 8
    HAS_KEYS = 9
    SAME_AS = 10
    DIFFERS_FROM = 11
    INPUT = 12
    """Convert it for a slot, if it fits a pattern. An array follows NumPy's rules."""
    TORCH_INPUT = 13
    KEEP = 14
    UNCHANGED = 15
    """That memory holds what these bytes say: see `memos.is_unchanged`."""
    APPLY = 16
    """What a Python function makes of it, which is kept."""
    GIVES = 17
    """That it is what a Python function without parameters returns."""
    NOTHING_TO_RECORD = 18
    """That grad is disabled, or that none of the tensors so far requires it."""
    ADMIT_HISTORIES = 19
    """From now on, tensors say whether they require grad."""
    ANSWERS = 20
    """That a C function gives a certain byte."""
    ITEM_IS = 21
    """That a dict holds a certain object, or none, under a key. It does the work of three rows, for speed."""
    HAS_LAYOUT = 22
    """That a set has the layout in these bytes."""
    UNCHECKED_INPUT = 23
    """Convert it for a slot, if that can be done at all."""
    RESUME = 24
    """Fill the slots from the record of an earlier call: see `python_records.resume`."""
    SHARED_INPUT = 25
    """As `INPUT`, with a `Memo` in place of the pattern. It keeps one object."""


class Row(Struct):
    step: int
    source: int
    """The number of the row whose object it applies to."""
    operand: int
    """An object, a number or a pattern, by its step."""
    second: int


class Query(Struct):
    """A row whose step is `ANSWERS`."""

    step: int
    argument: int
    function: Callable[[int], U8]
    answer: int


class Expectation(Struct):
    """The operand of a row whose step is `ITEM_IS`."""

    table: Object
    key: Object
    value: Object
    version: Array[int]
    """The word that changes with each write to the dict, or null."""
    version_seen: int
    """What that held when the item was last found to be right."""


class Delivery(IntEnum):
    """How the value in an output's slot reaches the kept object."""

    CONTENTS = 0
    """It is a container, which stands for that one from now on."""
    ATTRIBUTE = 1
    """The services assign it."""
    TENSOR_DATA = 2
    """As `ATTRIBUTE`, to the `.data` of a tensor."""


class Output(Struct):
    slot: int
    delivery: int
    kept: int
    """The position of its holder among the kept objects."""


class Plan(Struct):
    """All that a call needs of one variant."""

    argument_count: int
    row_count: int
    rows: Bytes
    name_count: int
    """How many named sizes the patterns have."""
    changing_count: int
    """How many slots belong to the call. The constants follow them."""
    slot_count: int
    constants: Array[Value]
    output_count: int
    outputs: Bytes
    function: Callable[[Call, Bytes], bool]
    services: Object
    gives_numpy: int
    needed_inputs: Array[int]
    """Null unless the call may be differentiated. A count, and the positions of the inputs that `@backward` reads."""
    copied_inputs: Array[int]
    """Likewise those of which the record keeps copies."""
    saved_slot: int
    order: int
    """Of the derivative that the call computes."""
    cached_slots: Array[int]
    """Null, or a count and the slots of the weights that constants were made from, though they are not frozen."""
    cached_hashes: Array[int]


def _equals(item: Object, expected: Object) -> bool:
    if item is expected or not item or item.type is not expected.type:
        return item is expected
    if item.type is api.float_type:
        return reinterpret(int, py.PyFloat_AsDouble(item)) == reinterpret(int, py.PyFloat_AsDouble(expected))
    return py.PyObject_RichCompareBool(item, expected, py.EQUAL) == 1


def _is_as_expected(expected: Expectation) -> bool:
    version = expected.version[0] if expected.version else 0
    if not version or version != expected.version_seen:
        if py.PyDict_GetItem(expected.table, expected.key) is not expected.value:
            return False
        expected.version_seen = version
    return True


def _unowned(item: Object) -> Object:
    if not item:
        py.PyErr_Clear()
    py.Py_DecRef(item)
    return item


def _keep(border: Border, item: Object) -> bool:
    border.kept = border.kept if border.kept else py.PyList_New(0)
    return bool(border.kept) and not py.PyList_Append(border.kept, item)


def _holds(border: Border, row: Row, item: Object, found: Array[Object]) -> bool:
    step, operand = row.step, reinterpret(Object, row.operand)
    if step == Step.IS:
        return item is operand
    if step == Step.SAME_AS:
        return item is found[row.operand]
    if step == Step.DIFFERS_FROM:
        return item is not found[row.operand]
    if step == Step.NOTHING_TO_RECORD:
        return not python_autograd.would_record(border)
    if step == Step.ADMIT_HISTORIES:
        return python_autograd.admit_all(border)
    if step == Step.EQUALS:
        return _equals(item, operand)
    if not item:
        return False
    if step == Step.HAS_TYPE:
        return item.type is operand
    if step == Step.HAS_LENGTH:
        return py.PyObject_Size(item) == row.operand
    if step == Step.HAS_KEYS:
        keys = py.PySequence_Tuple(item)
        is_same = _equals(keys, operand)
        py.Py_DecRef(keys)
        return is_same
    if step == Step.HAS_LAYOUT:
        return python_sets.is_laid_out(reinterpret(SetObject, item), operand)
    if step == Step.GIVES:
        return _unowned(py.PyObject_Vectorcall(operand, NULL, 0, NULL)) is item
    if step == Step.UNCHANGED:
        return memos.is_unchanged(reinterpret(Array[int], py.PyBytes_AsString(item)))
    return _keep(border, item)


def _supply(border: Border, row: Row, value: Value, slots: Array[Value]) -> bool:
    if row.second != NO_SLOT:
        values.assign(slots + row.second, value)
    return not border.inputs or lists.append(border.inputs, value)


def _take(border: Border, row: Row, item: Object, slots: Array[Value], named: Array[int]) -> bool:
    value = from_python(border, item, row.step == Step.TORCH_INPUT, 0)
    is_fit = value.tag != Kind.UNDEFINED
    if row.operand:
        is_fit = patterns.fits(value, reinterpret(Array[int], row.operand), named)
    is_fit = _supply(border, row, value, slots) and is_fit
    values.drop(value)
    return is_fit


def _take_shared(border: Border, row: Row, item: Object, slots: Array[Value]) -> bool:
    memo, plain = reinterpret(Memo, row.operand), stack(Row)
    if memos.recall(border, memo, item):
        return _keep(border, memo.watch) and _supply(border, row, memo.value, slots)
    plain.step, plain.operand, plain.second = Step.INPUT, reinterpret(int, memo.pattern), row.second
    return not py.PyErr_Occurred() and _keep(border, api.none) and _take(border, plain, item, slots, NULL)


def _guards_hold(
    plan: Plan, border: Border, arguments: Array[Object], slots: Array[Value], scratch: Array[int]
) -> bool:
    found, named = reinterpret(Array[Object], scratch), scratch + plan.row_count
    for name in range(plan.name_count):
        named[name] = patterns.ANY
    for number in range(plan.row_count):
        row = reinterpret(Row, plan.rows + number * size_of(Row))
        step, operand = row.step, reinterpret(Object, row.operand)
        if step <= Step.ARGUMENT:
            found[number] = operand if step == Step.CONSTANT else arguments[row.operand]
        elif step == Step.ITEM_IS:
            if not _is_as_expected(reinterpret(Expectation, row.operand)):
                return False
        elif step == Step.ANSWERS:
            query = reinterpret(Query, row)
            if query.function(query.argument) != query.answer:
                return False
        elif step == Step.DICT_ITEM:
            found[number] = py.PyDict_GetItem(found[row.source], operand)
        elif step == Step.SEQUENCE_ITEM:
            found[number] = _unowned(py.PySequence_GetItem(found[row.source], row.operand))
        elif step == Step.ATTRIBUTE:
            found[number] = _unowned(py.PyObject_GetAttr(found[row.source], operand))
        elif step == Step.APPLY:
            found[number] = py.PyObject_Vectorcall(operand, found + row.source, 1, NULL)
            is_kept = bool(found[number]) and _keep(border, found[number])
            py.Py_DecRef(found[number])
            if not is_kept:
                return False
        elif step == Step.INPUT or step == Step.TORCH_INPUT or step == Step.UNCHECKED_INPUT:
            if not found[row.source] or not _take(border, row, found[row.source], slots, named):
                return False
        elif step == Step.SHARED_INPUT:
            if not found[row.source] or not _take_shared(border, row, found[row.source], slots):
                return False
        elif step == Step.RESUME:
            places = reinterpret(Array[int], row.operand)
            if not python_records.resume(border, found[row.source], found[row.second], slots, places):
                return False
        elif not _holds(border, row, found[row.source], found):
            return False
    return True


def _ask_python(call: Call, request: int, argument: Value) -> Value:
    border = reinterpret(Border, call.host)
    py.PyEval_RestoreThread(border.thread)
    answer = values.UNDEFINED
    if request == Request.POLL:
        answer = values.UNDEFINED if py.PyErr_CheckSignals() else values.NONE
    elif not py.PyErr_Occurred():
        # The program's own functions expect tensors, whatever the caller has passed.
        gives_numpy = border.gives_numpy
        border.gives_numpy = False
        question: Object = to_python(border, argument) if python_autograd.report_all(border) else NULL
        result = serve(border, Service.REQUEST, py.PyLong_FromLongLong(request), question)
        border.gives_numpy = gives_numpy
        if result:
            answer = from_python(border, result, True, 0)
        py.Py_DecRef(result)
    border.thread = py.PyEval_SaveThread()
    return answer


def _output(plan: Plan, position: int) -> Output:
    return reinterpret(Output, plan.outputs + position * size_of(Output))


def _report_new_leaves(border: Border, found: Sequence) -> bool:
    """torch must have these before the tensors that depend on them."""
    is_done = True
    for position in range(found.length):
        tensor = reinterpret(Tensor, found.items[position].bits)
        if is_done and python_records.is_new_leaf(tensor):
            item = to_python(border, found.items[position])
            is_done = bool(item) and python_autograd.report(border, tensor, item)
            py.Py_DecRef(item)
    return is_done


def _report_in_order(border: Border, results: Sequence) -> bool:
    """torch must have a result before those that were computed from it."""
    order = python_autograd.announce(border, results)
    is_done = bool(order)
    for place in range(py.PyList_Size(order) if order else 0):
        if is_done:
            position = py.PyLong_AsLongLongAndOverflow(py.PyList_GetItem(order, place), stack(Array[I32], 1))
            item = to_python(border, results.items[position])
            is_done = bool(item)
            py.Py_DecRef(item)
    py.Py_DecRef(order)
    return is_done


def _report_histories(plan: Plan, border: Border, slots: Array[Value]) -> bool:
    seen, found, results = dicts.new(), lists.new(), lists.new()
    is_done = bool(seen) and bool(found) and bool(results) and python_records.gather_tensors(slots[0], seen, found, 0)
    for position in range(plan.output_count):
        is_done = is_done and python_records.gather_tensors(slots[_output(plan, position).slot], seen, found, 0)
    if border.borrowed:
        is_done = is_done and python_records.gather_tensors(values.tagged(Kind.LIST, border.borrowed), seen, found, 0)
    for position in range(found.length if is_done and not border.gives_numpy else 0):
        if python_records.has_new_history(reinterpret(Tensor, found.items[position].bits)):
            is_done = is_done and lists.append(results, found.items[position])
    if not is_done:
        py.PyErr_NoMemory()
    is_done = is_done and _report_new_leaves(border, found)
    is_done = is_done and (results.length < 2 or _report_in_order(border, results))
    values.release(seen)
    values.release(found)
    values.release(results)
    return is_done and python_autograd.report_all(border)


def _pass_on_changes(plan: Plan, border: Border, slots: Array[Value]) -> bool:
    """Containers are linked to Python's first, since an assigned value may hold one. An empty slot means no change."""
    if border.sources and not _report_histories(plan, border, slots):
        return False
    for position in range(plan.output_count):
        output = _output(plan, position)
        if slots[output.slot].tag != Kind.UNDEFINED:
            if output.delivery == Delivery.CONTENTS:
                python.link(border, slots[output.slot], py.PyList_GetItem(border.kept, output.kept))
            elif output.delivery == Delivery.TENSOR_DATA:
                retire(border, py.PyList_GetItem(border.kept, output.kept))
    gives_numpy = border.gives_numpy
    for position in range(plan.output_count):
        output = _output(plan, position)
        if slots[output.slot].tag != Kind.UNDEFINED and output.delivery != Delivery.CONTENTS:
            border.gives_numpy = False
            done = serve(border, Service.STORE, py.PyLong_FromLongLong(position), to_python(border, slots[output.slot]))
            border.gives_numpy = gives_numpy
            py.Py_DecRef(done)
            if not done:
                return False
    return write_back(border)


def _fail(call: Call, border: Border) -> Object:
    """Let the services raise."""
    message = values.tagged(Kind.STR, call.message) if call.message else values.NONE
    if call.status == Status.DEOPTIMIZED:
        # A deoptimization has no message. The next run must know how many reports this one has issued.
        message = Value(Kind.INT, call.reports)
    name = py.PyUnicode_FromString(call.exception) if call.exception else owned(api.none)
    payload = values.NONE if call.payload.tag == Kind.UNDEFINED else call.payload
    details = pair(to_python(border, message), to_python(border, payload))
    return serve(border, Service.FAIL, pair(py.PyLong_FromLongLong(call.status), name), details)


def _run(plan: Plan, border: Border, slots: Array[Value]) -> Object:
    call = stack(Call)
    calls.start(call, slots)
    call.host, call.ask_host = reinterpret(Bytes, border), _ask_python
    # From here on, Python code may change the sizes of a tensor.
    border.reusable = 0
    call.seed, call.first_seed = border.seed, border.seed
    border.thread = py.PyEval_SaveThread()
    if plan.cached_slots and not weights.are_unchanged(slots, plan.cached_slots, plan.cached_hashes):
        call.status, call.exception = Status.DEOPTIMIZED, reinterpret(Bytes, STALE_WEIGHTS)
    else:
        plan.function(call, NULL)
    py.PyEval_RestoreThread(border.thread)
    result: Object = NULL
    if call.status == Status.INTERRUPTED:
        pending = stack(Array[Object], 3)
        py.PyErr_Fetch(pending, pending + 1, pending + 2)
        _pass_on_changes(plan, border, slots)
        py.PyErr_Restore(pending[0], pending[1], pending[2])
        result = NULL if pending[0] else _fail(call, border)
    # A deoptimized call runs again, so it must leave no trace.
    elif call.status == Status.DEOPTIMIZED or _pass_on_changes(plan, border, slots):
        result = to_python(border, slots[0]) if call.status == Status.OK else _fail(call, border)
    if border.recording and result:
        saved = values.UNDEFINED if plan.saved_slot == NO_SLOT else slots[plan.saved_slot]
        if not python_records.seal(border, saved, plan.needed_inputs, plan.copied_inputs, call.first_seed):
            py.Py_DecRef(result)
            result = NULL
    calls.finish(call)
    return result


def _try(plan: Plan, border: Border, arguments: Array[Object]) -> Object:
    size, local = 2 * plan.slot_count + plan.row_count + plan.name_count, stack(Array[int], ON_STACK)
    memory = local if size <= ON_STACK else reinterpret(Array[int], libc.malloc(size * size_of(int)))
    if not memory:
        return py.PyErr_NoMemory()
    slots = reinterpret(Array[Value], memory)
    libc.memmove(slots, plan.constants, plan.slot_count * size_of(Value))
    border.services, border.gives_numpy = plan.services, plan.gives_numpy
    if plan.needed_inputs:
        border.inputs, border.order = lists.new(), plan.order
    if plan.needed_inputs and not border.inputs:
        result = py.PyErr_NoMemory()
    elif _guards_hold(plan, border, arguments, slots, memory + 2 * plan.slot_count):
        is_ready = not plan.needed_inputs or python_records.keep_originals(border, plan.copied_inputs)
        result = _run(plan, border, slots) if is_ready else py.PyErr_NoMemory()
    else:
        result = NULL if py.PyErr_Occurred() else owned(api.no_match)
    values.drop_all(slots, plan.changing_count)
    python.rewind(border)
    if memory is not local:
        libc.free(memory)
    return result


def dispatch(plans: Object, arguments: Array[Object], count: int) -> Object:
    """A builtin method of a list of plans: each a `jit.variants.BoundPlan`."""
    border, result = stack(Border), owned(api.no_match)
    libc.memset(border, 0, size_of(Border))
    for position in range(py.PyList_Size(plans)):
        holder = owned(py.PyList_GetItem(plans, position))
        if not holder:
            py.PyErr_Clear()
            break
        plan = reinterpret(Plan, py.PyBytes_AsString(py.PyTuple_GetItem(holder, 0)))
        if plan.argument_count == count:
            py.Py_DecRef(result)
            result = _try(plan, border, arguments)
        py.Py_DecRef(holder)
        if result is not api.no_match:
            break
    python.close(border)
    return result


def prepare(plan: Plan, scratch: Array[int]) -> int:
    """Fill a plan's constants: by its rows, whose objects the caller keeps alive, and then by its function.

    The hashes of its cached weights are filled first, so that a change meanwhile shows in the next call.
    """
    border, call = stack(Border), stack(Call)
    libc.memset(border, 0, size_of(Border))
    border.services = plan.services
    calls.start(call, plan.constants)
    if not _guards_hold(plan, border, NULL, plan.constants, scratch):
        call.status = Status.DEOPTIMIZED
    elif plan.cached_slots and not weights.hash_all(plan.constants, plan.cached_slots, plan.cached_hashes):
        call.status = Status.OUT_OF_MEMORY
    elif plan.function:
        plan.function(call, NULL)
    python.close(border)
    calls.finish(call)
    return call.status
