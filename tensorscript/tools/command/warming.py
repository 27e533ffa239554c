"""The command `warm`. `jit.warmed` is how a later process finds what it has compiled."""

from __future__ import annotations

import contextlib
import io
import itertools
from collections.abc import Callable

import numpy as np

from tensorscript.backend.cache import cache_folder
from tensorscript.dialects.errors import InternalError
from tensorscript.frontend.signature import History
from tensorscript.inspection import entry_of
from tensorscript.jit import warmed
from tensorscript.jit.engine import Entry
from tensorscript.tools.command.values import Call, UsageError

MOST_CALLS = 8
"""Of one kind. State that still needs new code after so many is not going to settle."""


def _with_ones(call: Call) -> list[object]:
    """The arguments, with 1 for each open size."""

    def cut(key: int | str, value: object) -> object:
        for dimension in call.dynamic_sizes.get(key, ()):
            value = np.asarray(value).take([0], dimension)
        return value

    return [*itertools.starmap(cut, enumerate(call.arguments)), *itertools.starmap(cut, call.keywords.items())]


def _call_until_settled(entry: Entry, arguments: list[object]) -> None:
    """A call may change state, so that the next needs other code."""
    for _ in range(MOST_CALLS):
        compiles = entry.compiles
        with contextlib.redirect_stdout(io.StringIO()):
            entry(*arguments)
        if entry.compiles == compiles:
            return


def warm(method: Callable[..., object], call: Call) -> int:
    """Put into the cache what a method of a loaded module needs for such calls; give the number of programs."""
    if (folder := cache_folder()) is None:
        raise UsageError("there is no cache to warm: set TENSORSCRIPT_CACHE_DIR to a folder")
    entry, arguments = entry_of(method, tuple(call.keywords)), [*call.arguments, *call.keywords.values()]
    entry.history.declare(call.named_sizes(list(entry.describe(arguments, History()))))
    entry.new_recipes = recipes = list[warmed.Recipe]()
    _call_until_settled(entry, arguments)
    if call.dynamic_sizes:
        # Code may take for granted that a size is not 1, until a call shows otherwise.
        try:
            _call_until_settled(entry, _with_ones(call))
        except InternalError:
            raise
        except (RuntimeError, ValueError, IndexError, AssertionError):
            pass  # The model takes no input that is so small.
    key = warmed.index_key(entry.engine.root, entry.method, entry.keywords)
    if key is None or not warmed.add_recipes(key, recipes):
        raise UsageError(f"the cache in {folder} cannot be written")
    return len(recipes)
