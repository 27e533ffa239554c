"""The record of a call: how it starts, how it fails, and what it asks of its host."""

from __future__ import annotations

from enum import IntEnum

from tensorscript.backend.native.language import Array, Bytes, Value, reinterpret, size_of, stack
from tensorscript.backend.runtime import cycles, gradients, journal, libc, lists, strings, system, values
from tensorscript.backend.runtime.structs import Call, Sequence, String, Tensor
from tensorscript.dialects.abi import NAME_COUNTERS, NAME_SITES, Kind, Status

FUEL = 1 << 12
"""How much work loops do between two looks at the clock, which must cost little beside that."""
POLL_NANOSECONDS = 20_000_000
"""How often the host is asked whether to go on. That takes the GIL, and Ctrl-C still feels prompt."""
STACK_BYTES = 1 << 21
"""How much stack recursion may use, if the thread has that much."""
SURE_STACK, SPARE_STACK = 1 << 14, 1 << 16
"""What it uses before it asks how much there is, which is slow; and what it leaves for kernels and for Python."""
OPEN_BRACE, CLOSE_BRACE = b"{}"


class Request(IntEnum):
    POLL = 0
    """Should the call go on?"""
    SEED = 1
    PRINT = 2
    CALL = 3
    """Run a function that the user left to Python."""
    PROFILE = 4
    DESCRIBE = 5
    """Turn a tensor into text."""
    REPORT = 6
    """Issue a warning or a log record."""


def start(call: Call, slots: Array[Value]) -> None:
    libc.memset(call, 0, size_of(Call))
    call.slots, call.fuel, call.stack_limit = slots, FUEL, reinterpret(int, call) - SURE_STACK


def finish(call: Call) -> None:
    """A host that goes on using the containers of the call takes `suspects` out of the record first."""
    if call.suspects:
        cycles.break_all(call)
    values.release(call.message)
    values.drop(call.payload)
    values.release(call.trace)
    values.release(call.journal)
    values.release(call.copied_whole)


def ask(call: Call, request: int, argument: Value) -> Value:
    answer = call.ask_host(call, request, argument) if call.ask_host else values.NONE
    if answer.tag == Kind.UNDEFINED:
        call.status = Status.INTERRUPTED
    return answer


def call_python(call: Call, question: Value) -> Sequence:
    """The items of the tuple that the host answers with; null if it raised."""
    return reinterpret(Sequence, ask(call, Request.CALL, question).bits)


def write(call: Call, line: Value) -> bool:
    """`line` holds the text, and whether to flush."""
    return ask(call, Request.PRINT, line).tag != Kind.UNDEFINED


def describe(call: Call, subject: Value) -> String:
    """`subject` holds a tensor, and whether its `repr` is wanted."""
    answer = ask(call, Request.DESCRIBE, subject)
    if answer.tag == Kind.NONE:
        return strings.from_utf8(reinterpret(Bytes, b"tensor(...)"), 11)
    return reinterpret(String, values.object_of(answer))


def has_stack(call: Call) -> bool:
    here = reinterpret(int, stack(Bytes, 1))
    if here <= call.stack_limit and call.stack_limit == reinterpret(int, call) - SURE_STACK:
        call.stack_limit = max(reinterpret(int, call) - STACK_BYTES, system.end_of_stack() + SPARE_STACK) | 1
    return here > call.stack_limit


def refuel(call: Call) -> bool:
    call.fuel = FUEL
    now = system.nanoseconds()
    if not call.last_poll:
        call.last_poll = now
    if now - call.last_poll < POLL_NANOSECONDS:
        return True
    call.last_poll = now
    return ask(call, Request.POLL, values.NONE).tag != Kind.UNDEFINED


def random_key(call: Call) -> int:
    """A new key for each random operator. The first comes from the host, so that its seed is followed."""
    if not call.seed:
        call.first_seed = ask(call, Request.SEED, values.NONE).bits | 1
        call.seed = call.first_seed
    call.seed *= 0x5851F42D4C957F2D
    return call.seed ^ call.seed >> 31


def name_tensor(call: Call, tensor: Tensor, stamp: int) -> bool:
    """`stamp` is all of the name but its serial number."""
    root, counter = gradients.root_of(tensor), stamp % NAME_COUNTERS
    if not root.name:
        call.names[counter] += 1
        root.name = call.names[counter] * NAME_SITES * NAME_COUNTERS + stamp
    return True


def record(call: Call, start: int, kernel: int, operations: int, size: int) -> bool:
    """Add to the profile that a kernel has run."""
    numbers = stack(Array[int], 5)
    numbers[0], numbers[1], numbers[2], numbers[3], numbers[4] = start, system.nanoseconds(), kernel, operations, size
    call.trace = call.trace if call.trace else lists.new()
    for position in range(5):
        if not call.trace or not lists.append(call.trace, Value(Kind.INT, numbers[position])):
            return False
    return True


def report(call: Call) -> bool:
    call.trace = call.trace if call.trace else lists.new()
    return bool(call.trace) and ask(call, Request.PROFILE, values.tagged(Kind.LIST, call.trace)).tag != Kind.UNDEFINED


def throw(call: Call, exception: Bytes, message: String, payload: Value) -> None:
    values.retain(message)
    call.status, call.exception, call.message, call.payload = Status.RAISED, exception, message, values.kept(payload)


def fail(call: Call, exception: Bytes, template: Bytes, numbers: Array[int]) -> None:
    """Raise with a message in which each `{}` stands for a number, and `{{` for a brace."""
    size = libc.strlen(template)
    buffer, length, position = libc.malloc(11 * size + 1), 0, 0
    if not buffer:
        return
    while position < size:
        if template[position] == OPEN_BRACE and template[position + 1] == CLOSE_BRACE:
            length += system.print_words(buffer + length, 21, b"%lld", numbers[0], 0)
            numbers += 1
        else:
            buffer[length] = template[position]
            length += 1
        position += 2 if template[position] == OPEN_BRACE else 1
    call.status, call.exception, call.message = Status.RAISED, exception, strings.from_utf8(buffer, length)
    libc.free(buffer)


def deoptimize(call: Call, site: Bytes, found: Value) -> None:
    """End the call because it has met a value that its code was not compiled for."""
    journal.undo(call)
    call.status, call.exception, call.payload = Status.DEOPTIMIZED, site, values.kept(found)
