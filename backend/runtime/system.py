"""What the runtime asks of the operating system. Each file of `backend.systems` defines these functions."""

# mypy: disable-error-code="empty-body"
from __future__ import annotations

from collections.abc import Callable

from tensorscript.backend.native.language import Array, Bytes, Text


def map_pages(size: int) -> int:
    """The address of new memory, or 0."""


def unmap_pages(address: int, size: int) -> None: ...


def nanoseconds() -> int:
    """On a clock that never goes back."""


def start_thread(body: Callable[[int], int], argument: int) -> bool: ...


def yield_thread() -> None: ...


def wait(word: Array[int], value: int) -> None:
    """Sleep if the word's low half has this value, until `wake_all` or for no reason."""


def wake_all(word: Array[int]) -> None: ...


def end_of_stack() -> int:
    """The lowest address of this thread's stack, or 0 if that is not known."""


def usable_cores() -> int:
    """How many cores' time the process may use."""


def hardware_capabilities(kind: int) -> int:
    """On AArch64: the bits of Linux's `AT_HWCAP` or `AT_HWCAP2`."""


def start_library(after_fork: Callable[[], None]) -> None:
    """Called once in an exported library."""


def new_thread_local(on_exit: Callable[[Bytes], None]) -> int: ...


def thread_local(key: int) -> Bytes: ...


def set_thread_local(key: int, value: Bytes) -> bool: ...


def print_words(buffer: Bytes, size: int, template: Text, first: int, second: int) -> int:
    """`snprintf` of up to two ints or pointers."""


def print_float(buffer: Bytes, size: int, template: Text, precision: int, number: float) -> int:
    """`snprintf` of a template such as `%.*e`."""


def write_error(text: Text) -> None:
    """To the standard error."""
