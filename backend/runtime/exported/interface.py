"""The functions that a library's header declares."""

from __future__ import annotations

from tensorscript.backend.native.language import (
    I32,
    NULL,
    Array,
    Bytes,
    Struct,
    Value,
    address_of,
    atomic_add,
    atomic_store,
    reinterpret,
    shift_right,
    size_of,
    stack,
)
from tensorscript.backend.runtime import calls, cycles, libc, lists, locks, system, threads, values
from tensorscript.backend.runtime.calls import Request
from tensorscript.backend.runtime.exported import border, machine, process, recipes, reports, state
from tensorscript.backend.runtime.exported.border import Border, CKind, CValue, Result
from tensorscript.backend.runtime.exported.image import Code, Row, Variant
from tensorscript.backend.runtime.exported.process import fail, out_of_memory, this_library
from tensorscript.backend.runtime.structs import Call, Sequence, String, Table
from tensorscript.dialects.abi import Kind, Status

FUNCTIONS = ("create", "destroy", "call", "release", "reset", "seed", "set_num_threads", "cpu", "last_error")
NO_FIT = -1


class Model(Struct):
    cells: Sequence
    suspects: Table
    """Those that earlier calls have left in the state."""
    draws: int
    """Counts up from the seed."""
    lock: int


class Attempt(Border):
    """One call, which may run several variants until one is not deoptimized."""

    model: Model
    arguments: Sequence
    answer: Value
    suspects: Table
    key: int
    lines_printed: int
    lines_met: int
    reports_issued: int
    furthest: int
    misfit: Row
    """The guard that failed after the most had held."""


def _print(attempt: Attempt, line: Sequence) -> None:
    attempt.lines_met += 1
    if attempt.lines_met > attempt.lines_printed:
        attempt.lines_printed += 1
        text = border.utf8(reinterpret(String, line.items[0].bits))
        for position in range(libc.strlen(text) if text else 0):
            libc.putchar(text[position])
        libc.free(text)
        if line.items[1].bits:
            libc.fflush(NULL)


def _serve(record: Call, request: int, argument: Value) -> Value:
    attempt = reinterpret(Attempt, record.host)
    if request == Request.PRINT:
        _print(attempt, reinterpret(Sequence, argument.bits))
    if request == Request.REPORT and record.reports > attempt.reports_issued:
        attempt.reports_issued = record.reports
        reports.write(reinterpret(Sequence, argument.bits))
    if request != Request.SEED:
        return values.NONE
    if not attempt.key:
        key = (atomic_add(attempt.model.draws, 1) + 1) * 0x1E3779B97F4A7C15
        attempt.key = (key ^ shift_right(key, 31)) * 0x3F58476D1CE4E5B9 | 1
    return Value(Kind.INT, attempt.key)


def _outcome(record: Call) -> int:
    if record.status == Status.OK:
        return Code.OK
    if record.status == Status.DEOPTIMIZED:
        return fail(Code.NOT_COMPILED, record.exception, b"")
    message: Bytes = border.utf8(record.message) if record.message else NULL
    code = fail(Code.RAISED, record.exception, message) if message else out_of_memory()
    libc.free(message)
    return code


def _run(attempt: Attempt, slots: Array[Value], found: Array[Value], log: Sequence) -> int:
    variant, record = attempt.variant, stack(Call)
    if variant.writes_arguments and border.arguments_overlap(attempt):
        return fail(Code.BAD_ARGUMENT, variant.method, b"it may write to its arguments, so they must not overlap")
    for slot in range(variant.changing_count if log else 0):
        if not state.remember(log, slots[slot], variant.is_backed_up[slot]):
            return out_of_memory()
    calls.start(record, slots)
    record.host, record.ask_host, attempt.lines_met = reinterpret(Bytes, attempt), _serve, 0
    record.suspects = attempt.suspects
    variant.function(record, NULL)
    attempt.suspects, record.suspects = record.suspects, NULL
    if record.status == Status.DEOPTIMIZED:
        state.undo(log)
    else:
        attempt.answer = values.kept(slots[0])
        if this_library().changes_state:
            state.commit(variant, attempt.model.cells, slots, found)
        if variant.writes_arguments:
            border.write_back(attempt)
    code = _outcome(record)
    calls.finish(record)
    return code


def _try(attempt: Attempt, variant: Variant) -> int:
    count = variant.slot_count + variant.row_count
    slots = reinterpret(Array[Value], libc.malloc((count + variant.name_count) * size_of(Value)))
    if not slots:
        return out_of_memory()
    libc.memset(slots, 0, variant.changing_count * size_of(Value))
    found, named = slots + variant.slot_count, reinterpret(Array[int], slots + count)
    held, code = state.rows_that_hold(variant, attempt.arguments, attempt.model.cells, slots, found, named), NO_FIT
    if held == variant.row_count:
        log: Sequence = lists.new() if variant.may_deoptimize else NULL
        if process.prepare(variant) and (log or not variant.may_deoptimize):
            first, attempt.variant = variant.changing_count, variant
            libc.memmove(slots + first, variant.slots + first, (variant.slot_count - first) * size_of(Value))
            code = _run(attempt, slots, found, log)
        else:
            code = out_of_memory()
        values.release(log)
    elif held >= attempt.furthest:
        attempt.furthest, attempt.misfit = held, variant.rows[held]
    values.drop_all(slots, variant.changing_count)
    libc.free(slots)
    return code


def _is_for(variant: Variant, method: Bytes, count: int) -> bool:
    return variant.argument_count == count and not libc.strcmp(variant.method, method)


def _dispatch(attempt: Attempt) -> int:
    library, first, code = this_library(), attempt.variant, NO_FIT
    for position in range(library.variant_count):
        if _is_for(library.variants[position], first.method, first.argument_count):
            outcome = _try(attempt, library.variants[position])
            code = code if outcome == NO_FIT else outcome
            if code != NO_FIT and code != Code.NOT_COMPILED:
                break
    return fail(attempt.misfit.code, first.method, attempt.misfit.complaint) if code == NO_FIT else code


def _cannot_cross(attempt: Attempt, code: int) -> int:
    return fail(code, attempt.variant.method, attempt.complaint) if attempt.complaint else out_of_memory()


def _lock(model: Model) -> None:
    if this_library().changes_state:
        locks.acquire(address_of(model.lock))


def _unlock(model: Model) -> None:
    if this_library().changes_state:
        locks.release(address_of(model.lock))


def _without_garbage(suspects: Table) -> Table:
    """Those that are still in use, or null if there are none."""
    if suspects:
        cycles.collect(suspects)
        if suspects.length:
            return suspects
    values.release(suspects)
    return NULL


def _answer(attempt: Attempt, result: Array[Result]) -> int:
    attempt.suspects = attempt.model.suspects
    code = _dispatch(attempt)
    # Whatever no longer shares memory with the arguments can be handed over without a copy.
    lists.clear(attempt.arguments)
    if attempt.copies:
        lists.clear(attempt.tensors)
    if code == Code.OK and result:
        result[0] = border.to_c(attempt, attempt.answer)
        code = code if result[0] else _cannot_cross(attempt, Code.NOT_COMPILED)
    values.drop(attempt.answer)
    if this_library().changes_state:
        attempt.model.suspects = _without_garbage(attempt.suspects)
    else:
        values.release(_without_garbage(attempt.suspects))
    return code


def call(model: Model, method: Bytes, arguments: Bytes, count: int, result: Array[Result]) -> I32:
    library, attempt, given = this_library(), stack(Attempt), stack(CValue)
    if result:
        result[0] = NULL
    if not model or not method:
        return fail(Code.BAD_ARGUMENT, b"the model or the name of the method is null", b"")
    libc.memset(attempt, 0, size_of(Attempt))
    for position in range(library.variant_count):
        if _is_for(library.variants[position], method, count):
            attempt.variant = library.variants[position]
    if not attempt.variant:
        return fail(Code.BAD_ARGUMENT, method, library.signatures)
    attempt.model, attempt.copies = model, library.changes_state | library.writes_tensors
    attempt.tensors = lists.new() if attempt.copies else NULL
    given.kind, given.length, given.items = CKind.LIST, count, arguments
    if attempt.tensors or not attempt.copies:
        attempt.arguments = reinterpret(Sequence, border.from_c(attempt, given, 0).bits)
    if attempt.arguments:
        _lock(model)
        code = _answer(attempt, result)
        _unlock(model)
    else:
        code = _cannot_cross(attempt, Code.BAD_ARGUMENT)
    values.release(attempt.arguments)
    values.release(attempt.tensors)
    return code


def release(result: Result) -> None:
    border.release(result)


def create(made: Array[Model]) -> I32:
    library = this_library()
    if not made:
        return fail(Code.BAD_ARGUMENT, b"the place for the model is null", b"")
    made[0] = NULL
    if machine.lacking(library):
        return fail(Code.UNSUPPORTED_CPU, library.cpu, machine.lacking(library).name)
    for position in range(library.variant_count):
        if not library.variants[position].is_fallback and not process.prepare(library.variants[position]):
            return out_of_memory()
    model = reinterpret(Model, libc.calloc(1, size_of(Model)))
    if model:
        model.cells, model.draws = recipes.follow(library.cells, library.writes_tensors), system.nanoseconds()
    if not model or not model.cells:
        destroy(model)
        return out_of_memory()
    made[0] = model
    return Code.OK


def destroy(model: Model) -> None:
    if model:
        values.release(model.cells)
        values.release(_without_garbage(model.suspects))
        libc.free(model)


def reset(model: Model) -> I32:
    if not model:
        return fail(Code.BAD_ARGUMENT, b"the model is null", b"")
    if not this_library().changes_state:
        return Code.OK
    cells = recipes.follow(this_library().cells, this_library().writes_tensors)
    if not cells:
        return out_of_memory()
    _lock(model)
    values.release(model.cells)
    model.cells, model.suspects = cells, _without_garbage(model.suspects)
    _unlock(model)
    return Code.OK


def seed(model: Model, number: int) -> None:
    if model:
        atomic_store(model.draws, number * 0x2545F4914F6CDD1D)


def set_num_threads(count: I32) -> None:
    this_library()
    threads.set_count(count if count > 0 else machine.default_threads())


def cpu() -> Bytes:
    return this_library().cpu_name


def last_error() -> Bytes:
    return process.last_error()
