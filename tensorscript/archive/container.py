"""The zip file around both kinds of archive, and the limits on what it may hold. docs/format.md states them."""

from __future__ import annotations

import hashlib
import io
import os
import re
import zipfile
from collections.abc import Iterator
from typing import IO, Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tensorscript.dialects.errors import LoadError

File: TypeAlias = str | os.PathLike[str] | IO[bytes]
Array: TypeAlias = NDArray[Any]
MANIFEST, CODE, WEIGHTS, EXTRA = "tensorscript.json", "module.mlir", "weights.safetensors", "extra/"
MIB = 1 << 20
MOST_MEMBERS = 500_000
GREATEST_RATIO, FREE_UNPACKED = 100, 256 * MIB
"""The members together may be so many times as large as the file, and that much more."""
LARGEST_TEXT = 64 * MIB
"""Of the IR, the manifest, a pickle, and all of TorchScript's code together."""
FREE_TEXT = 2 * MIB
"""As `FREE_UNPACKED`, for each of these."""
_ONNX = re.compile(rb"\x08[\x01-\x7f][\x12\x1a\x22\x28\x32\x3a\x42]")
"""`ModelProto.ir_version`, and the tag of one of the fields that follow."""
CHECKPOINT = "is a checkpoint of torch.save, which holds no code: read it with torch.load"


def _what_else(head: bytes) -> str:
    """What a file is that is no whole zip file."""
    if not head:
        return "is empty: it was truncated, or never written"
    if head.startswith(b"PK") or head == b"P":
        return "is truncated or damaged"
    if head.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer: fetch the file with `git lfs pull`"
    if re.match(rb"\x80[\x02-\x05](\x95.{8})?\x8a\x0a", head, re.DOTALL):
        return CHECKPOINT
    if head[8:10] == b'{"':
        return "looks like a safetensors checkpoint, which holds no code"
    if head[4:8] == b"PTMF":
        return "is a flatbuffer for PyTorch's lite interpreter: load the archive that torch.jit.save writes"
    if re.match(rb"\x80[\x02-\x05]", head):
        return "is a pickle, not a saved module"
    return "looks like an ONNX file" if _ONNX.match(head) else "is neither a saved module nor a TorchScript archive"


class Container:
    """Members are read when they are asked for, and checked against their CRC-32."""

    def __init__(self, stream: IO[bytes]) -> None:
        start, head = stream.tell(), stream.read(64)
        size = stream.seek(0, io.SEEK_END) - start
        try:
            self._zip = zipfile.ZipFile(stream)
        except UnicodeDecodeError:
            raise LoadError("the names in the file are not UTF-8: save it under a name that is ASCII") from None
        except (zipfile.BadZipFile, ValueError):
            raise LoadError(f"the file {_what_else(head)}") from None
        listed = self._zip.infolist()
        self.entries = {entry.filename: entry for entry in listed}
        if len(listed) > MOST_MEMBERS:
            raise LoadError(f"the file has more than the limit of {MOST_MEMBERS:,} members")
        if len(self.entries) < len({(entry.filename, entry.CRC, entry.file_size) for entry in listed}):
            raise LoadError("the file is damaged: two of its members have one name")
        if any(entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for entry in listed):
            raise LoadError("the file is damaged, or compressed by another method than deflate")
        stored = (entry for entry in listed if entry.compress_type == zipfile.ZIP_STORED)
        if sum(entry.compress_size for entry in listed) > size or any(e.file_size != e.compress_size for e in stored):
            raise LoadError("the file is damaged: the sizes of its members do not add up")
        if (unpacked := sum(entry.file_size for entry in listed)) > GREATEST_RATIO * size + FREE_UNPACKED:
            raise LoadError(f"the file of {size:,} bytes would unpack to {unpacked:,}, which is beyond the limit")
        self.identity = hashlib.sha256(repr([(e.filename, e.CRC, e.file_size) for e in listed]).encode()).hexdigest()
        """The same for every copy of the file. It serves to find things, and proves nothing."""
        # torch can be told not to compute checksums, and then leaves all of them zero.
        if not any(entry.CRC for entry in listed):
            for entry in listed:
                del entry.CRC

    def folder_with(self, member: str) -> str:
        """The outermost folder that has a member of this name, if any does."""
        folders = (name.removesuffix(member) for name in self.entries if name.endswith(f"/{member}"))
        return min(folders, key=len, default="")

    def size(self, name: str) -> int:
        if name not in self.entries:
            raise LoadError(f"the file is damaged: it lacks the member {name}")
        return self.entries[name].file_size

    def open(self, name: str) -> IO[bytes]:
        self.size(name)
        return self._zip.open(self.entries[name])

    def read(self, name: str) -> bytes:
        with self.open(name) as stream:
            # With a size, no more is ever inflated than the member says that it holds.
            data = stream.read(self.size(name) + 1)
        if len(data) != self.size(name):
            raise LoadError(f"the file is damaged: {name} ends early")
        return data

    def texts(self, *names: str) -> list[bytes]:
        """Members that are to be parsed, which takes far more time and memory than their size."""
        size, packed = sum(map(self.size, names)), sum(self.entries[name].compress_size for name in names)
        if size > (limit := min(LARGEST_TEXT, GREATEST_RATIO * packed + FREE_TEXT)):
            what = names[0] if len(names) == 1 else "the code"
            raise LoadError(f"{what} would unpack to {size:,} bytes, which is beyond its limit of {limit:,}")
        return [self.read(name) for name in names]


def pieces_of(stream: IO[bytes], size: int) -> Iterator[bytes]:
    """The next bytes of a member. They come in pieces, so that loading takes no second copy of the weights."""
    for start in range(0, size, MIB):
        if len(piece := stream.read(min(MIB, size - start))) < min(MIB, size - start):
            raise LoadError("the file is damaged: a tensor ends early")
        yield piece


def read_array(stream: IO[bytes], count: int, dtype: DTypeLike) -> Array:
    array = np.empty(count, dtype)
    raw = array.view(np.uint8)
    for number, piece in enumerate(pieces_of(stream, len(raw))):
        raw[number * MIB : (number + 1) * MIB] = np.frombuffer(piece, np.uint8)
    return array
