"""The numbers that generated code and the native runtime must agree on."""

from __future__ import annotations

import struct
import sys
from enum import IntEnum

from tensorscript.dialects.aten import FLAVORS, Flavor
from tensorscript.dialects.dtypes import TENSOR_DTYPES, DType

WORD_BYTES = 8
"""The size of a pointer, an `i64` and an `f64`."""
TAGGED_BYTES = 2 * WORD_BYTES


class Kind(IntEnum):
    """The low byte of a tag. A tagged value is a tag and 64 bits, which from STR on are a counted pointer."""

    UNDEFINED = 0
    NONE = 1
    BOOL = 2
    INT = 3
    FLOAT = 4
    STATIC = 5
    """A value that the compiler knows, such as a dtype, a function or a module. Bits 32 and up number it."""
    STR = 8
    TENSOR = 9
    """Bits 8, 16 and 24 start its dtype, rank and flavor."""
    LIST = 10
    TUPLE = 11
    """Bit 8 starts its length plus one, or 0 if that varies. Bits 32 and up number its class, if it has one."""
    DICT = 12
    SET = 13
    OBJECT = 14
    """Bits 32 and up number its class. Its fields are held as a list."""


COUNTED_BIT = 8
DTYPE_SHIFT, RANK_SHIFT, FLAVOR_SHIFT, NUMBER_SHIFT = 8, 16, 24, 32
LENGTH_SHIFT = 8
"""Where the tag of a tuple holds its length plus one."""
MAX_RANK = 32
MAX_DEPTH = 64
"""Of the containers that a caller passes."""
LARGEST_EXACT_INT = 1 << 53
"""Up to here, every int is also a float."""
INT_LIMIT = 2.0**63
"""The least float that is greater than every int."""


def kind_of_tag(tag: int) -> Kind:
    return Kind(tag & 255)


def tensor_tag(dtype: DType, rank: int, flavor: Flavor) -> int:
    return Kind.TENSOR | dtype.code << DTYPE_SHIFT | rank << RANK_SHIFT | FLAVORS.index(flavor) << FLAVOR_SHIFT


def decode_tensor_tag(tag: int) -> tuple[DType, int, Flavor]:
    return TENSOR_DTYPES[tag >> DTYPE_SHIFT & 255], tag >> RANK_SHIFT & 255, FLAVORS[tag >> FLAVOR_SHIFT & 255]


def tuple_tag(length: int | None, number: int = 0) -> int:
    return Kind.TUPLE | (0 if length is None else length + 1) << LENGTH_SHIFT | number << NUMBER_SHIFT


def decode_tuple_length(tag: int) -> int | None:
    field = tag >> LENGTH_SHIFT & 0xFFFFFF
    return field - 1 if field else None


DIGIT_BITS, DIGIT_ZERO = 13, ord("0")
"""A table of constants is a string, in which a number is a fixed count of such digits. None is a surrogate."""
WORD_DIGITS, PLACE_DIGITS = 5, 3


def constant_string(text: str) -> bytes:
    """A string of the runtime that is never freed."""
    return struct.pack("<3q", IMMORTAL, Kind.STR, len(text)) + text.encode("utf-32-le", "surrogatepass")


class Ordering(IntEnum):
    """What `partitioning.least` gives of a row."""

    ALL = 0
    TOP = 1
    SORTED_TOP = 2
    KTH = 3
    """Only the last of the wanted keys is in its place."""


class Comparison(IntEnum):
    """What `ordering.compare` gives."""

    LESS = -1
    EQUAL = 0
    GREATER = 1
    INCOMPARABLE = 2
    """The types have no order."""
    UNORDERED = 3
    """It is decided by a NaN."""


class CharacterClass(IntEnum):
    """The properties of a character that the methods of `str` test. Each is a bit."""

    ALPHA = 1
    DECIMAL = 2
    DIGIT = 4
    NUMERIC = 8
    SPACE = 16
    PRINTABLE = 32
    LOWER = 64
    UPPER = 128
    TITLE = 256
    IGNORABLE = 512
    """Skipped in the search for the letters around a sigma."""
    NAME_START = 1024
    NAME_PART = 2048


class Parsed(IntEnum):
    """What `parsing.int_outcome` gives."""

    NUMBER = 0
    INVALID = 1
    TOO_LARGE = 2


class SetTable(IntEnum):
    """The constants of CPython's `setobject.c`, which decide the order of a set."""

    SMALLEST = 8
    LINEAR_PROBES = 9
    PERTURB_SHIFT = 5
    LARGE = 50_000
    """Beyond so many members, a table grows to twice their number and not to four times."""


def has_fixed_hash(key: object) -> bool:
    """Whether it is the same in every process. Strings have a random seed, and objects and NaNs go by address."""
    if isinstance(key, tuple):
        return all(map(has_fixed_hash, key))
    if key is None:
        return sys.version_info >= (3, 12)
    return type(key) in (bool, int, float) and key == key


EMPTY_SLOT, REMOVED_SLOT = -1, -2
"""In the layout of a set, which otherwise has for each slot the position of its member."""
NO_SLOT, NO_MEMORY = -1, -2
"""What `sets.next_slot` gives at the end, and if it fails."""


class History(IntEnum):
    """The bits in which a tensor of the runtime says what autograd knows of it."""

    REQUIRES_GRAD = 1
    COMPUTED = 2
    """It is no leaf."""
    CHANGED = 4
    """torch has yet to be told."""
    REPORTED = 8
    """It has been told, in this call."""
    DETACHED = 16
    """It views the memory of its base, and does not share that one's history."""


NAME_COUNTERS = 16
"""Each order of derivative names tensors with two counters of its own."""
NAME_SITES = 1 << 24
"""A name is `(serial * NAME_SITES + site) * NAME_COUNTERS + counter`. `passes.autodiff.lineage` says what a site is."""
CUT = 1 << 62
"""A seed under a name with this bit asks for that tensor's gradient, which the sweep then takes no further."""


class ReportField(IntEnum):
    """The items of the tuple that tells the host of a warning or a log record."""

    NUMBER = 0
    """It counts the reports of one run, so that a second run of the call does not repeat them."""
    LEVEL = 1
    """That of `logging`, or None for a warning."""
    TITLE = 2
    """The name of the warning's class, or of the level."""
    TEXT = 3
    FILE = 4
    LINE = 5
    DETAILS = 6
    """What only Python needs: see `jit.reports`."""


class Status(IntEnum):
    """How a call ended."""

    OK = 0
    RAISED = 1
    DEOPTIMIZED = 2
    """It met a value that it was not compiled for."""
    OUT_OF_MEMORY = 3
    INTERRUPTED = 4
    """The host stopped it, and holds the reason: a signal, or an error in a callback."""


# Offsets in bytes. tests/test_runtime.py checks them against the runtime's structs.
CALL_SLOTS = 0
CALL_FUEL = 16
TENSOR_DATA = 16
TENSOR_SIZES = 80
"""The strides follow the sizes."""
ALIGNMENT = 64
IMMORTAL = -1
"""The count of references of a constant, which is never changed."""
RUNTIME_PREFIX = "ts."
"""A function of the runtime has the symbol `ts.<module>.<function>`."""


NOWHERE = -1
"""In a journal of writes, the offset of an element that the mask leaves out."""
