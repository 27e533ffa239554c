"""Questions that a run asks of torch, the file system and `functools`' caches, whose state no search can reach.

Asking has no effect, so a trace guards each answer by asking again before every call.
"""

from __future__ import annotations

import functools
import gc
import inspect
import operator
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from types import BuiltinFunctionType, FrameType
from typing import NamedTuple

import torch

from tensorscript.frontend.assumptions import Contents, is_same
from tensorscript.frontend.fields import SCALARS
from tensorscript.tracing.bytecode import is_user_code, package_of

FILE_SYSTEM_CALLS = (os.stat, os.lstat, os.access, os.listdir, os.scandir, os.readlink)
PATH_PACKAGES = ("genericpath", "posixpath", "pathlib")
_PATH_QUERY = re.compile(r"l?exists|is\w+|get\w+|realpath|resolve|samefile")
_TORCH_QUERY = re.compile(r"_?(is|are|get)_\w+|__get__|__getattr__")
"""How torch names what reads a setting, be it a function or a property of `torch.backends`."""

Cache = functools._lru_cache_wrapper


class Query(NamedTuple):
    title: str
    ask: Callable[[], object]


def answer_to(ask: Callable[[], object]) -> list[object]:
    """In a form that can be compared: a scalar, a dtype, or the class of the error."""
    try:
        answer = ask()
    except (OSError, RuntimeError, TypeError) as error:
        return [type(error)]
    if isinstance(answer, os.PathLike):
        return [os.fspath(answer)]
    return [answer] if type(answer) in (*SCALARS, torch.dtype) else []


def is_torch_query(function: BuiltinFunctionType) -> bool:
    return str(function.__module__).startswith("torch") and _TORCH_QUERY.fullmatch(function.__name__) is not None


def torch_query(function: BuiltinFunctionType, frame: FrameType) -> Query | None:
    """The setting of torch that such a function reads, if it does so for the user's code.

    `torch.are_deterministic_algorithms_enabled()` is a Python function that calls `_get_deterministic_algorithms()`.
    """
    while package_of(frame) == "torch" and _TORCH_QUERY.fullmatch(frame.f_code.co_name) and frame.f_back is not None:
        frame = frame.f_back
    # One that needs arguments, as `torch.is_complex` does, asks about those.
    if not is_user_code(frame.f_globals) or answer_to(function) in ([], [TypeError]):
        return None
    return Query(f"torch's setting {function.__name__.strip('_')}", function)


def path_query(frame: FrameType) -> Query | None:
    """The call that is running in this frame, if it is one such as `os.path.exists(name)` or `path.is_file()`."""
    code, values = frame.f_code, frame.f_locals
    if package_of(frame) not in PATH_PACKAGES or not _PATH_QUERY.fullmatch(code.co_name):
        return None
    names = inspect.getargs(code).args
    arguments = [values[name] for name in names[: code.co_argcount]]
    keywords = {name: values[name] for name in names[code.co_argcount :]}
    function = getattr(type(values["self"]), code.co_name) if "self" in names else frame.f_globals[code.co_name]
    title = f"{code.co_name}({', '.join(map(repr, arguments))})"
    return Query(title, functools.partial(function, *arguments, **keywords))


def _comparable(key: object) -> object:
    """A cache's key in a form whose hash runs none of the user's code."""
    if type(key) is tuple:
        return tuple(map(_comparable, key))
    return key if type(key) in SCALARS else ("object", id(key))


def _results_in(cache: Cache[object]) -> dict[object, object]:
    """A bounded cache shows the garbage collector each key followed by its result, and then its table of keys."""
    referents = gc.get_referents(cache)
    table = next(each for each in reversed(referents) if type(each) is dict and each is not vars(cache))
    if cache.cache_info().maxsize is None:
        return {_comparable(key): result for key, result in list(table.items())}
    keys, results, parts = set(map(id, table)), {}, iter(referents)
    for part in parts:
        if id(part) in keys:
            keys.remove(id(part))
            results[_comparable(part)] = next(parts)
    return results


def _everything_in(cache: Cache[object]) -> list[object]:
    """Quicker to get than its results, and the same objects for as long as nothing uses the cache."""
    referents = gc.get_referents(cache)
    return referents + gc.get_referents(*[each for each in referents if type(each) is dict])


@dataclass(frozen=True, eq=False)
class CachedResults(Contents):
    """What an `lru_cache` holds. It may gain entries, and lose some when it is full; `cache_clear` is a change."""

    everything: list[object]
    results: dict[object, object]

    def fits(self, holder: object) -> bool:
        assert isinstance(holder, Cache)
        everything = _everything_in(holder)
        if len(everything) == len(self.everything) and all(map(operator.is_, everything, self.everything)):
            return True
        now = _results_in(holder)
        is_full = len(now) == holder.cache_info().maxsize
        if not all(is_same(now[key], result) if key in now else is_full for key, result in self.results.items()):
            return False
        # So that the next check is quick again.
        self.everything[:] = everything
        return True

    def renewed(self, holder: object) -> CachedResults:
        assert isinstance(holder, Cache)
        return CachedResults(_everything_in(holder), _results_in(holder))
