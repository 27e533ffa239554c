"""`save` and `load`. docs/modules.md describes the format."""

from __future__ import annotations

import importlib
import io
import json
import os
import secrets
import zipfile
from pathlib import Path
from typing import IO, Any

from tensorscript.archive import weights
from tensorscript.archive.instances import Instances
from tensorscript.dialects import parse, to_text
from tensorscript.dialects.errors import CompileError, LoadError
from tensorscript.dialects.terms import Input
from tensorscript.execution.compiler import without_collection
from tensorscript.execution.engine import compiling
from tensorscript.execution.guards import is_module
from tensorscript.execution.variants import FROZEN
from tensorscript.freezing import mark_frozen
from tensorscript.frontend import library
from tensorscript.frontend.class_types import SOURCE
from tensorscript.frontend.program import Program
from tensorscript.frontend.stored import StoredProgram
from tensorscript.transforming import program_of

FORMAT = 1
MANIFEST, CODE, WEIGHTS, EXTRA = "tensorscript.json", "module.mlir", "weights.safetensors", "extra/"
File = str | os.PathLike[str] | IO[bytes]


def _manifest(root: Any, program: Program, tensors: dict[str, Any]) -> dict[str, Any]:
    snapshot, frozen = program.snapshot, vars(root).get(FROZEN)
    modules = {name: snapshot.objects[name] for name in snapshot.states if is_module(snapshot.objects[name])}
    entry_points = {
        program.by_symbol[snapshot.classes[name].symbol].op.python_name.data: sorted(
            {
                n
                for cls in type(obj).__mro__
                for n, member in vars(cls).items()
                if hasattr(member, "_tensorscript_inline")
            }
        )
        for name, obj in modules.items()
        if SOURCE in vars(obj)
    }
    is_parameter = library.torch_type("nn.Parameter")
    parameters = {name: tensor.requires_grad for name, tensor in tensors.items() if isinstance(tensor, is_parameter)}
    registered = {id(tensor) for obj in modules.values() for tensor in obj._parameters.values()}
    flavors = {name: snapshot.seen[id(tensor)].type.data.flavor for name, tensor in tensors.items()}
    return {
        "format": FORMAT,
        "root": snapshot.seen[id(root)].symbol,
        "entry_points": entry_points,
        "parameters": {name: False for name, tensor in tensors.items() if id(tensor) in registered} | parameters,
        "arrays": {name: flavor for name, flavor in flavors.items() if flavor != "torch"},
        "not_persistent": {name: sorted(obj._non_persistent_buffers_set) for name, obj in modules.items()},
        "preserved_attrs": None if frozen is None else frozen.preserved(root),
    }


def _write(root: Any, stream: IO[bytes], extra_files: dict[str, str | bytes]) -> None:
    if SOURCE not in getattr(root, "__dict__", ()) or not is_module(root):
        raise TypeError(f"save takes a compiled module, not {type(root).__name__}: pass it the result of script")
    program = program_of(root)
    if program.callbacks:
        raise CompileError(f"cannot save a module that calls {min(program.callbacks)}, which is marked `ignore`")
    snapshot = program.snapshot
    tensors = {term.name: snapshot.objects[term.name] for term in snapshot.seen.values() if isinstance(term, Input)}
    data, views = weights.encode(tensors)
    members = {
        MANIFEST: json.dumps({**_manifest(root, program, tensors), "views": views}),
        CODE: to_text(program.module, locations=True),
        WEIGHTS: data,
        **{EXTRA + name: content for name, content in extra_files.items()},
    }
    with zipfile.ZipFile(stream, "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content)


def save(m: Any, f: File, _extra_files: dict[str, str | bytes] | None = None) -> None:
    """Write a compiled module, with its code and state, to a path or a binary file. A path is replaced atomically."""
    if not isinstance(f, str | os.PathLike):
        _write(m, f, _extra_files or {})
        return
    partial = Path(f).with_name(f".{secrets.token_hex(8)}.partial")
    try:
        with partial.open("xb") as stream:
            _write(m, stream, _extra_files or {})
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(f)
    finally:
        partial.unlink(missing_ok=True)


def _what_else(data: bytes, names: list[str]) -> str:
    if any(name.endswith("/constants.pkl") for name in names):
        return "is a TorchScript archive, which cannot be loaded: script the model's source and save that"
    if any(name.endswith("/data.pkl") for name in names) or data.startswith(b"\x80\x02\x8a\x0a"):
        return "is a checkpoint of torch.save, which holds no code: read it with torch.load"
    if data.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer: fetch the file with `git lfs pull`"
    if data.startswith(b"PK") and not names:
        return "is truncated or damaged"
    return "looks like an ONNX file" if data[:1] == b"\x08" else "is not a saved tensorscript module"


def _members(data: bytes) -> dict[str, bytes]:
    if not zipfile.is_zipfile(io.BytesIO(data)):
        raise LoadError(f"the file {_what_else(data, [])}")
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if MANIFEST not in archive.namelist():
            raise LoadError(f"the file {_what_else(data, archive.namelist())}")
        entries = archive.infolist()
        if any(entry.compress_type != zipfile.ZIP_STORED for entry in entries):
            raise LoadError("the members of the file are compressed, which those of a saved module are not")
        if sum(max(entry.file_size, entry.compress_size) for entry in entries) > len(data):
            raise LoadError("the file is damaged: its members are larger than it is")
        return {entry.filename: archive.read(entry) for entry in entries}


def _module(members: dict[str, bytes]) -> Any:
    manifest = json.loads(members[MANIFEST])
    if manifest["format"] != FORMAT:
        raise LoadError(f"the file has format {manifest['format']}, and this version reads format {FORMAT}: upgrade")
    with compiling, without_collection():
        stored = StoredProgram(parse(members[CODE].decode(), CODE))
        stored.code.verify()
    Instances(stored, members[WEIGHTS], manifest).make()
    root = stored.objects[manifest["root"]]
    # Whatever the code refers to must be there: that is a fault of the file, and not of the first call.
    program_of(root)
    if manifest["preserved_attrs"] is not None:
        mark_frozen(root, manifest["preserved_attrs"])
    return root


def load(f: File, map_location: Any = None, _extra_files: dict[str, Any] | None = None) -> Any:
    """Read a saved module. It needs neither torch nor its source. The values of `_extra_files` are filled in."""
    if map_location is not None and not str(map_location).startswith("cpu"):
        raise ValueError(f"compiled modules run on the CPU, not on {map_location}")
    if isinstance(f, str | os.PathLike) and Path(f).is_dir():
        raise LoadError(f"{f} is a folder, not a saved module")
    data = Path(f).read_bytes() if isinstance(f, str | os.PathLike) else f.read()
    try:
        members = _members(data)
        root = _module(members)
    except (LoadError, MemoryError):
        raise
    except Exception as error:
        raise LoadError(f"the file is damaged: {type(error).__name__}: {str(error)[:500]}") from error
    if _extra_files is not None:
        _extra_files.update({name: members[EXTRA + name] for name in _extra_files if EXTRA + name in members})
    return root


def pickled(root: Any) -> tuple[Any, ...]:
    """For `__reduce__`."""
    stream = io.BytesIO()
    save(root, stream)
    return _unpickled, (stream.getvalue(), isinstance(root, library.torch_type("nn.Module")))


def _unpickled(data: bytes, had_torch: bool) -> Any:
    if had_torch:
        importlib.import_module("torch")
    return load(io.BytesIO(data))
