"""The layout of the runtime's objects."""

from __future__ import annotations

from collections.abc import Callable
from typing import Annotated

from tensorscript.backend.native.language import U32, Array, Bytes, Struct, Value
from tensorscript.dialects.abi import NAME_COUNTERS


class Counted(Struct):
    references: int
    """Negative for a constant."""
    kind: int


class String(Counted):
    length: int
    points: Annotated[Array[U32], 0]


class Container(Counted):
    origin: Bytes
    """The Python object that it stands for during a call, which is then kept alive elsewhere."""
    is_changed: int
    length: int


class Sequence(Container):
    """A list, a tuple, or the fields of an object."""

    capacity: int
    items: Array[Value]
    front: int
    """How many free places lie before `items` in the same block, so that the left end is as cheap as the right."""


class Table(Container):
    """A dict or a set. `entries` holds keys and values alternately, in the order of insertion; `index` finds them."""

    used: int
    """Entries, including removed ones, whose key is undefined."""
    capacity: int
    entries: Array[Value]
    index: Array[int]
    """Twice `capacity` numbers: one more than that of an entry, or 0."""
    is_ordered_dict: int
    """Set for an `OrderedDict` from Python, which has the tag of a plain dict so that one variant serves both."""
    slots: Array[Value]
    """Of a set whose order has been needed: where CPython's table has each member. The rest is for `sets` too."""
    mask: int
    placed: int
    """How many members have a slot. Those that lack one are the last entries."""
    filled: int
    """How many slots are not empty, including those of removed members."""
    finger: int
    """Where `pop` starts to look."""
    is_unhashed: int
    """Whether a member has no hash that is the same in every process. The order is then that of the entries."""


class Tensor(Counted):
    data: Bytes
    dtype: int
    rank: int
    base: Counted
    """The tensor that this one views, which owns the memory unless it is detached."""
    block_size: int
    """How many bytes it has, its elements included, if it owns them."""
    origin: Bytes
    """What it stands for in the host during a call."""
    history: int
    """Bits of `abi.History`."""
    name: int
    """Under which its gradient is kept, if it is the root of a family that may get one. Negative for the host's."""
    layout: Annotated[Array[int], 0]
    """The sizes, and then the strides."""


class Call(Struct):
    """The record of one call of a program."""

    slots: Array[Value]
    status: int
    fuel: int
    stack_limit: int
    last_poll: int
    seed: int
    first_seed: int
    """What the host gave, so that a replay of the call can draw the same numbers."""
    names: Annotated[Array[int], NAME_COUNTERS]
    """For each counter, how many tensors it has named."""
    exception: Bytes
    """The name of the class of what was raised, or the site of a deoptimization."""
    message: String
    payload: Value
    trace: Sequence
    journal: Sequence
    journal_bytes: int
    copied_whole: Sequence
    """These three are for `journal`."""
    reports: int
    """How many warnings and log records it has issued."""
    is_report_raised: int
    suspects: Table
    """The containers that may be part of a cycle, or null. The next two fields say when `cycles` looks at them."""
    watches_left: int
    bytes_allowed: int
    host: Bytes
    ask_host: Callable[[Call, int, Value], Value]
    """Null, or a function that does what only the host can. It gives an undefined value if the call must stop."""
