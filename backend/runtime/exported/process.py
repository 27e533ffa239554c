"""What all handles of a library share: the constants, and each thread's last error."""

from __future__ import annotations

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
from tensorscript.backend.runtime import calls, libc, locks, memory, system, threads, values
from tensorscript.backend.runtime.exported import machine, recipes
from tensorscript.backend.runtime.exported.image import Code, Image, Variant, best_image
from tensorscript.backend.runtime.structs import Call, Sequence
from tensorscript.dialects.abi import Kind, Status


class Process(Struct):
    image: Image
    """Null until the library has been started."""
    error_key: int
    lock: int
    constants: Sequence


process = shared(Process)


def _forget_error(message: Bytes) -> None:
    libc.free(message)


def this_library() -> Image:
    """The best image that this machine can run, or else the last. The first call starts the library."""
    if not atomic_load(reinterpret(Array[int], address_of(process.image))[0]):
        locks.acquire(address_of(process.lock))
        if not process.image:
            _start()
        locks.release(address_of(process.lock))
    return process.image


def _start() -> None:
    image, process.error_key = best_image(), system.new_thread_local(_forget_error)
    while image.alternative and machine.lacking(image):
        image = image.alternative
    system.start_library(threads.after_fork)
    threads.set_count(machine.default_threads())
    atomic_store(reinterpret(Array[int], address_of(process.image))[0], reinterpret(int, image))


def last_error() -> Bytes:
    this_library()
    message = system.thread_local(process.error_key)
    return message if message else reinterpret(Bytes, b"")


def fail(code: int, subject: Text, complaint: Text) -> int:
    """Either text may be the last error."""
    this_library()
    size, old = libc.strlen(subject) + libc.strlen(complaint) + 3, system.thread_local(process.error_key)
    message, template = libc.malloc(size), b"%s: %s" if libc.strlen(complaint) else b"%s"
    if message:
        system.print_words(message, size, template, reinterpret(int, subject), reinterpret(int, complaint))
    libc.free(old if system.set_thread_local(process.error_key, message) else message)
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
    locks.acquire(address_of(process.lock))
    if not process.constants:
        process.constants = recipes.follow(process.image.constants, False)
    if process.constants and not variant.is_ready and _initialize(variant):
        atomic_store(variant.is_ready, True)
    locks.release(address_of(process.lock))
    return bool(atomic_load(variant.is_ready))
