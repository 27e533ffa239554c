"""Arguments from the words of a command line, and results to NumPy's files."""

from __future__ import annotations

import ast
import os
import re
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from tensorscript.replacing import replacing

DYNAMIC_EXAMPLE = 2
"""The size that a `?` alone has in the example."""
_SHAPE = re.compile(r"(bool|u?int\d+|float\d+)\[(.*)\]")


class UsageError(Exception):
    pass


@dataclass
class Call:
    arguments: list[Any] = field(default_factory=list)
    keywords: dict[str, Any] = field(default_factory=dict)
    dynamic_sizes: dict[int, list[int]] = field(default_factory=dict)
    """By the position of the argument."""


def _read(path: str) -> Any:
    """An array, or those of an .npz file by name."""
    try:
        found = np.load(path, allow_pickle=False)
        if isinstance(found, np.ndarray):
            return found
        with found:
            return {name: found[name] for name in found.files}
    except (ValueError, EOFError, zipfile.BadZipFile):
        raise UsageError(f"{path} is damaged, or is no file of NumPy's that holds only numbers") from None


def _made_up(word: str, dtype: str, sizes: str) -> tuple[Any, list[int]]:
    parts = [part.strip() for part in sizes.split(",")] if sizes.strip() else []
    if not all(re.fullmatch(r"[0-9]+\??|\?", part) for part in parts) or dtype not in np.sctypeDict:
        raise UsageError(f"{word} is no tensor type such as float32[1,3,224,224]")
    shape = [int(part.rstrip("?") or DYNAMIC_EXAMPLE) for part in parts]
    # Integers are often positions, and 0 is the one that every table has.
    values = np.random.default_rng(0).standard_normal(shape) if dtype.startswith("float") else np.zeros(shape)
    return np.asarray(values, dtype), [dimension for dimension, part in enumerate(parts) if part.endswith("?")]


def _value(word: str) -> tuple[Any, list[int]]:
    if word.lower().endswith((".npy", ".npz")):
        return _read(word), []
    if shape := _SHAPE.fullmatch(word):
        return _made_up(word, *shape.groups())
    try:
        return ast.literal_eval(word), []
    except (ValueError, SyntaxError):
        raise UsageError(
            f"{word} is no .npy or .npz file, no tensor type, and no Python literal: a string needs its quotes"
        ) from None


def parse_call(words: Sequence[str]) -> Call:
    call = Call()
    for word in words:
        name, _, rest = word.partition("=")
        is_keyword = name.isidentifier() and bool(rest) and not os.path.isfile(word)
        value, dynamic = _value(rest if is_keyword else word)
        if dynamic and not is_keyword:
            call.dynamic_sizes[len(call.arguments)] = dynamic
        if is_keyword:
            call.keywords[name] = value
        elif word.lower().endswith(".npz") and isinstance(value, dict):
            call.arguments += [array for key, array in value.items() if re.fullmatch(r"arr_\d+", key)]
            call.keywords |= {key: array for key, array in value.items() if not re.fullmatch(r"arr_\d+", key)}
        else:
            call.arguments.append(value)
    return call


def parts_of(result: Any, path: tuple[object, ...] = ()) -> Iterator[tuple[str, Any]]:
    """What a result holds, under names such as `0.boxes`."""
    if isinstance(result, tuple | list):
        result = dict(zip(getattr(result, "_fields", range(len(result))), result))
    elif hasattr(result, "__dict__") and not isinstance(result, dict) and not hasattr(result, "dtype"):
        result = vars(result)
    if isinstance(result, dict):
        for key, item in result.items():
            yield from parts_of(item, (*path, key))
    elif result is not None:
        yield ".".join(map(str, path)) or "result", result


def write_result(result: Any, path: Path) -> None:
    parts = [(name, np.asarray(part)) for name, part in parts_of(result)]
    for name, array in parts:
        if array.dtype.hasobject or sum(name == other for other, _ in parts) > 1:
            raise UsageError(f"the part '{name}' of the result cannot be written to a file of NumPy's")
    if path.suffix == ".npy" and len(parts) != 1:
        raise UsageError(f"the result has {len(parts)} parts, and an .npy file holds one: write an .npz file")
    with replacing(path) as stream:
        if path.suffix == ".npy":
            np.save(stream, parts[0][1])
            return
        # `np.savez` would take a part named "file" for its own parameter.
        with zipfile.ZipFile(stream, "w") as archive:
            for name, array in parts:
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)
