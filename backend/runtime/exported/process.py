"""What all handles of a library share: the constants, and each thread's last error."""

from __future__ import annotations

from typing import Annotated

from tensorscript.backend.native.language import (
    NULL,
    Array,
    Bytes,
    Struct,
    Text,
    address_of,
    atomic_load,
    atomic_store,
    reinterpret,
    shared,
    stack,
)
from tensorscript.backend.runtime import calls, libc, memory, threads, values
from tensorscript.backend.runtime.exported import machine, recipes
from tensorscript.backend.runtime.exported.image import Code, Variant, this_library
from tensorscript.backend.runtime.structs import Call, Sequence
from tensorscript.dialects.abi import Kind, Status


class Process(Struct):
    once: int
    error_key: int
    mutex: Annotated[Array[int], 6]
    constants: Sequence


process = shared(Process)


def _start() -> None:
    libc.pthread_key_create(address_of(process.error_key), _forget_error)
    libc.pthread_atfork(NULL, NULL, threads.after_fork)
    threads.set_count(machine.default_threads())


def _forget_error(message: Bytes) -> None:
    libc.free(message)


def start() -> None:
    libc.pthread_once(address_of(process.once), _start)


def last_error() -> Bytes:
    start()
    message = libc.pthread_getspecific(process.error_key)
    return message if message else reinterpret(Bytes, b"")


def fail(code: int, subject: Text, complaint: Text) -> int:
    """Either text may be the last error."""
    start()
    size, old = libc.strlen(subject) + libc.strlen(complaint) + 3, libc.pthread_getspecific(process.error_key)
    message = libc.malloc(size)
    if message:
        libc.snprintf(message, size, b"%s%s%s", subject, b": " if libc.strlen(complaint) else b"", complaint)
    if libc.pthread_setspecific(process.error_key, message):
        old = message
    libc.free(old)
    return code


def out_of_memory() -> int:
    return fail(Code.OUT_OF_MEMORY, b"out of memory", b"")


def _initialize(variant: Variant) -> bool:
    """Variants share the constants that they have in common."""
    constants, own, is_whole = process.constants.items, variant.slots + variant.changing_count, True
    count, call = variant.slot_count - variant.changing_count, stack(Call)
    for position in range(count):
        values.assign(own + position, constants[variant.constants[position]])
        is_whole = is_whole and own[position].tag != Kind.UNDEFINED
    if is_whole:
        return True
    calls.start(call, variant.slots)
    variant.initializer(call, NULL)
    calls.finish(call)
    for position in range(count if call.status == Status.OK else 0):
        constant = constants + variant.constants[position]
        if constant[0].tag == Kind.UNDEFINED:
            values.assign(constant, own[position])
        values.assign(own + position, constant[0])
    memory.trim()
    return call.status == Status.OK


def prepare(variant: Variant) -> bool:
    """Fold and pack the weights that a variant needs, once."""
    if atomic_load(variant.is_ready):
        return True
    libc.pthread_mutex_lock(process.mutex)
    if not process.constants:
        process.constants = recipes.follow(this_library().constants, False)
    if process.constants and not variant.is_ready and _initialize(variant):
        atomic_store(variant.is_ready, True)
    libc.pthread_mutex_unlock(process.mutex)
    return bool(atomic_load(variant.is_ready))
