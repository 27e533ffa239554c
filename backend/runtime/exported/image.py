"""The tables in which a library describes itself. `tensorscript.exporting.image` writes them."""

from __future__ import annotations

from collections.abc import Callable
from enum import IntEnum

from tensorscript.backend.native.language import Array, Bytes, Struct, Value, extern, reinterpret
from tensorscript.backend.runtime.structs import Call


class Code(IntEnum):
    """What the functions of a library return."""

    OK = 0
    RAISED = 1
    NOT_COMPILED = 2
    OUT_OF_MEMORY = 3
    BAD_ARGUMENT = 4
    UNSUPPORTED_CPU = 5


class Step(IntEnum):
    """A row of guards fetches a value, or tests the one that the row `source` fetched."""

    ARGUMENT = 0
    CELL = 1
    ITEM = 2
    """The items of a dict or set are its keys and values alternately."""
    EQUALS = 3
    """`first` and `second` are a tag and bits."""
    CONTAINER = 4
    """`first` is its kind, and `second` its length."""
    CLASS = 5
    SAME_AS = 6
    DIFFERS_FROM = 7
    INPUT = 8
    """`first` is a pattern, and `second` the slot that takes the value, or `NOWHERE`."""


class Row(Struct):
    step: int
    source: int
    first: int
    second: int
    code: int
    complaint: Bytes


class Recipe(Struct):
    """How to make a list, which is the last node. A node is a tag, and then

    | for | what follows |
    |---|---|
    | STORAGE | the address and the number of its bytes |
    | a tensor | the node of its storage, an offset in bytes, its sizes and its strides |
    | a container | the number of its items, and their nodes |
    | anything else | its bits |
    """

    count: int
    nodes: Array[Array[int]]


STORAGE = -1


class Meaning(Struct):
    """What a number in a tag stands for."""

    number: int
    name: Bytes
    fields: Array[Bytes]


NOWHERE = -1


class Output(Struct):
    """Where the value in a slot goes when a call ends. One of the two places is `NOWHERE`."""

    slot: int
    cell: int
    """The cell that takes it."""
    row: int
    """The row that fetched the container which it replaces."""


class Variant(Struct):
    method: Bytes
    argument_count: int
    flavor: int
    """Of the tensors among the arguments."""
    row_count: int
    rows: Array[Row]
    name_count: int
    changing_count: int
    slot_count: int
    slots: Array[Value]
    """How the slots start out, once it is ready."""
    constants: Array[int]
    """For each slot after the changing ones, a position among the library's constants."""
    is_ready: int
    is_fallback: int
    """Whether it runs only after another was deoptimized, and so need not be ready before."""
    initializer: Callable[[Call, Bytes], bool]
    function: Callable[[Call, Bytes], bool]
    may_deoptimize: int
    is_backed_up: Array[int]
    """For each changing slot."""
    writes_arguments: int
    output_count: int
    outputs: Array[Output]
    meaning_count: int
    meanings: Array[Meaning]


class Feature(Struct):
    """A message, and the fields of a `FeatureBit`."""

    name: Bytes
    leaf: int
    subleaf: int
    register: int
    bit: int
    saved: int


class Image(Struct):
    """The code for one CPU. All images of a library share its weights."""

    alternative: Image
    """For a lesser CPU."""
    cpu_name: Bytes
    cpu: Bytes
    """The start of the message that it cannot run."""
    feature_count: int
    features: Array[Feature]
    constants: Recipe
    """The frozen weights, and an undefined value for each constant that an initialiser makes."""
    cells: Recipe
    """The state of a new handle: a value for each attribute that is not fixed."""
    changes_state: int
    writes_tensors: int
    signatures: Bytes
    variant_count: int
    variants: Array[Variant]


@extern
def ts_image() -> None:
    """No function, but the symbol of the `Image` for the best CPU."""


def best_image() -> Image:
    return reinterpret(Image, ts_image)
