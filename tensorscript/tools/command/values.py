"""Arguments from the words of a command line, and results to NumPy's files."""

from __future__ import annotations

import ast
import os
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from tensorscript.archive.container import Array
from tensorscript.backend.atomic_files import replacing

DYNAMIC_EXAMPLE = 2
"""The size that a `?` alone has in the example."""
_POSITIONAL = re.compile(r"arr_[0-9]+")
_SHAPE = re.compile(r"(bool|u?int\d+|float\d+)\[(.*)\]")


class UsageError(Exception):
    pass


@dataclass
class Call:
    arguments: list[object] = field(default_factory=list)
    keywords: dict[str, Any] = field(default_factory=dict)
    dynamic_sizes: dict[int | str, list[int]] = field(default_factory=dict)
    """By the position of the argument, or by its keyword."""
    files: dict[str, list[np.dtype[np.generic]]] = field(default_factory=dict)
    """The files that were read, with the dtypes of their arrays."""

    def named_sizes(self, parameters: Sequence[str]) -> dict[str, list[int]]:
        """`dynamic_sizes` by name."""
        return {key if isinstance(key, str) else parameters[key]: each for key, each in self.dynamic_sizes.items()}

    def add_keywords(self, values: Mapping[str, object]) -> None:
        if repeated := self.keywords.keys() & values.keys():
            raise UsageError(f"the argument '{min(repeated)}' is given twice")
        self.keywords |= values


def _in_native_order(array: object) -> Array:
    # NumPy gives bytes for a member of a zip file that is no array.
    if not isinstance(array, np.ndarray):
        raise ValueError("not an array")
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def _read(path: str) -> Array | dict[str, Array]:
    """An array, or those of an .npz file by name."""
    try:
        found = np.load(path, allow_pickle=False)
        if isinstance(found, np.ndarray):
            return _in_native_order(found)
        with found:
            return {name: _in_native_order(found[name]) for name in found.files}
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error):
        raise UsageError(f"{path} is damaged, or is no file of NumPy's that holds only numbers") from None


def _made_up(word: str, dtype: str, sizes: str) -> tuple[Array, list[int]]:
    """An example for a type such as `float32[?,4]`, and its dynamic dimensions."""
    parts = [part.strip() for part in sizes.split(",")] if sizes.strip() else []
    if not all(re.fullmatch(r"[0-9]+\??|\?", part) for part in parts) or dtype not in np.sctypeDict:
        raise UsageError(f"{word} is no tensor type such as float32[1,3,224,224]")
    shape = [int(part.rstrip("?") or DYNAMIC_EXAMPLE) for part in parts]
    # Integers are often positions, and 0 is the one that every table has.
    values = np.random.default_rng(0).standard_normal(shape) if dtype.startswith("float") else np.zeros(shape)
    return np.asarray(values, dtype), [dimension for dimension, part in enumerate(parts) if part.endswith("?")]


def _value(word: str, call: Call) -> tuple[object, list[int]]:
    if word.lower().endswith((".npy", ".npz")):
        found = _read(word)
        call.files[word] = [array.dtype for array in (found.values() if isinstance(found, dict) else [found])]
        return found, []
    if re.fullmatch(r"[-+]?[0-9.]+,[0-9.]+", word):
        raise UsageError(f"{word} could be one number or two: write a number as 1234.5, and a tuple as '({word})'")
    if shape := _SHAPE.fullmatch(word):
        return _made_up(word, *shape.groups())
    try:
        return ast.literal_eval(word), []
    except (ValueError, SyntaxError):
        raise UsageError(
            f"{word} is no .npy or .npz file, no tensor type, and no Python literal: a string needs its quotes"
        ) from None


def _in_order(path: str, arrays: Mapping[str, object]) -> list[object]:
    """Those that `np.savez` got by position."""
    present = {name for name in arrays if _POSITIONAL.fullmatch(name)}
    names = [f"arr_{number}" for number in range(len(present))]
    if missing := [name for name in names if name not in present]:
        raise UsageError(f"{path} has {min(present.difference(names))} but no {missing[0]}")
    return [arrays[name] for name in names]


def parse_call(words: Sequence[str]) -> Call:
    call = Call()
    for word in words:
        name, _, rest = word.partition("=")
        is_keyword = name.isidentifier() and bool(rest) and not os.path.isfile(word)
        value, dynamic = _value(rest if is_keyword else word, call)
        if dynamic:
            call.dynamic_sizes[name if is_keyword else len(call.arguments)] = dynamic
        if is_keyword:
            call.add_keywords({name: value})
        elif word.lower().endswith(".npz") and isinstance(value, dict):
            call.arguments += _in_order(word, value)
            call.add_keywords({key: array for key, array in value.items() if not _POSITIONAL.fullmatch(key)})
        else:
            call.arguments.append(value)
    return call


@contextmanager
def naming_dtypes(call: Call, weights: Iterable[object]) -> Iterator[None]:
    """Adds to an error about a dtype which files it may come from, and what to do."""
    try:
        yield
    except Exception as error:
        if re.search(r"dtype|\btype\b|[Ff]loat|[Dd]ouble", str(error)):
            names = Counter(str(getattr(weight, "dtype", "")).removeprefix("torch.") for weight in weights)
            usual = next((name for name, _ in names.most_common() if name.startswith("float")), "float32")
            for path, dtypes in call.files.items():
                if others := sorted({str(dtype) for dtype in dtypes} - {usual}):
                    error.add_note(
                        f"{path} holds {' and '.join(others)}, and is passed as it is: "
                        f"if the model takes {usual} there, save array.astype('{usual}')"
                    )
        raise


def parts_of(result: object, path: tuple[object, ...] = ()) -> Iterator[tuple[str, Any]]:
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


def write_result(result: object, path: Path) -> None:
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
