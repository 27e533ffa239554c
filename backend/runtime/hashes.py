"""CPython's `hash`, for the values whose hash is the same in every process."""

from __future__ import annotations

import sys

from tensorscript.backend.native.language import Value, reinterpret, shift_right
from tensorscript.backend.runtime.ordering import DEEPEST
from tensorscript.backend.runtime.structs import Sequence
from tensorscript.backend.runtime.values import kind_of
from tensorscript.dialects.abi import Kind

NO_HASH = -1
"""No object has this one."""
NONE_HASH = hash(None) if sys.version_info >= (3, 12) else NO_HASH
MODULUS, MODULUS_BITS, INFINITY_HASH = sys.hash_info.modulus, sys.hash_info.modulus.bit_length(), sys.hash_info.inf
FRACTION_BITS, EXPONENT_MASK, EXPONENT_BIAS = 52, 0x7FF, 1075
PRIME_1, PRIME_2, PRIME_5 = 11400714785074694791 - (1 << 64), 14029467366897019727 - (1 << 64), 2870177450012600261
LENGTH_MIXER, INSTEAD_OF_NO_HASH = PRIME_5 ^ 3527539, 1546275796
"""With the primes, the constants of the xxHash in `tupleobject.c`."""


def _of_float(bits: int) -> int:
    """The number modulo 2**61 - 1, where a power of two is a rotation."""
    exponent, digits = bits >> FRACTION_BITS & EXPONENT_MASK, bits & (1 << FRACTION_BITS) - 1
    if exponent:
        digits |= 1 << FRACTION_BITS
    turn = ((max(exponent, 1) - EXPONENT_BIAS) % MODULUS_BITS + MODULUS_BITS) % MODULUS_BITS
    size = INFINITY_HASH if exponent == EXPONENT_MASK else digits << turn & MODULUS | digits >> MODULUS_BITS - turn
    return -size if bits < 0 else size


def _of_tuple(items: Sequence, depth: int) -> int:
    state = PRIME_5
    for position in range(items.length):
        lane = of(items.items[position], depth + 1)
        if lane == NO_HASH:
            return NO_HASH
        state += lane * PRIME_2
        state = (state << 31 | shift_right(state, 33)) * PRIME_1
    state += items.length ^ LENGTH_MIXER
    return INSTEAD_OF_NO_HASH if state == NO_HASH else state


def of(value: Value, depth: int) -> int:
    kind = kind_of(value)
    if kind == Kind.TUPLE and depth < DEEPEST:
        return _of_tuple(reinterpret(Sequence, value.bits), depth)
    if not Kind.BOOL <= kind <= Kind.FLOAT:
        return NONE_HASH if kind == Kind.NONE else NO_HASH
    if kind == Kind.FLOAT and reinterpret(float, value.bits) != reinterpret(float, value.bits):
        return NO_HASH
    number = _of_float(value.bits) if kind == Kind.FLOAT else value.bits % MODULUS
    return -2 if number == NO_HASH else number
