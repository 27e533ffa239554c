"""`save` and `load`. docs/format.md describes the format."""

from __future__ import annotations

import importlib
import inspect
import io
import json
import os
import zipfile
import zlib
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import IO, Any

from tensorscript.archive import exported, format_1, torchscript, weights
from tensorscript.archive.bare_module import CompiledModule
from tensorscript.archive.container import CHECKPOINT, CODE, EXTRA, LARGEST_TEXT, MANIFEST, WEIGHTS, Container, File
from tensorscript.archive.instances import Instances
from tensorscript.archive.manifest import Manifest, manifest_of, registered_tensors, tensors_in
from tensorscript.archive.parsing import decoded, is_too_deep, parse_module_stage
from tensorscript.archive.pickled_attributes import PickledAttributes, pickle_attributes
from tensorscript.archive.python_values import keep_python_values
from tensorscript.archive.source_paths import remove_folders, source_files
from tensorscript.backend.atomic_files import replacing
from tensorscript.collector import without_collection
from tensorscript.dialects import to_text
from tensorscript.dialects.errors import CompileError, LoadError
from tensorscript.dialects.terms import Opaque, subterms
from tensorscript.freezing import mark_frozen
from tensorscript.frontend import library
from tensorscript.frontend.class_types import SOURCE
from tensorscript.frontend.dynamic_sizes import DYNAMIC_SIZES, checked_sizes, parameter_of
from tensorscript.frontend.program import Program
from tensorscript.frontend.standins.modules import call_function
from tensorscript.frontend.stored import StoredProgram
from tensorscript.functions import ScriptFunction, ScriptObject
from tensorscript.jit.locks import compiling, state_held
from tensorscript.jit.mapped_weights import MappedWeights
from tensorscript.jit.objects import is_module
from tensorscript.jit.warmed import FILE_IDENTITY
from tensorscript.scripting import script
from tensorscript.transforming import program_of

FORMAT = 2
_LONGEST_QUOTE = 500
"""Of another error's text in a message. It may quote a whole member of the file."""
_OTHER_ZIP_FILES = {
    "serialized_exported_program.json": "is an exported program from before torch 2.8: save it with a later torch",
    "/model.json": "is a TorchScript archive from before torch 1.3: load and save it with a later torch",
    "/data.pkl": CHECKPOINT,
}


def _also_by_position(function: ScriptFunction[..., object]) -> dict[str, list[int]]:
    """The dynamic sizes of a function, for a `forward` that takes `*args` and `**kwargs`."""
    declared = checked_sizes(function._tensorscript_engine.dynamic_sizes)
    parameters = list(inspect.signature(function._tensorscript_inline).parameters) if declared else []
    for name, dimensions in list(declared.items()):
        if (parameter := parameter_of(name)) in parameters:
            declared[f"argument{parameters.index(parameter)}{name.removeprefix(parameter)}"] = dimensions
    return declared


def _as_module(function: ScriptFunction[..., object]) -> object:
    base = library.torch_type("nn.Module")
    # `function.graph` may hold stubs.
    code = program_of(function._tensorscript_engine.root).module
    if not base or any(op.name.startswith("aten.numpy.") for op in code.walk()):
        raise TypeError("a function of NumPy arrays cannot be saved: in a module, arrays follow torch's rules")
    module = type("Function", (base,), {"forward": call_function, "__module__": call_function.__module__})()
    module.function = function
    return script(module.eval(), dynamic_sizes=_also_by_position(function))


def _write(root: object, stream: IO[bytes], extra_files: Mapping[str, str | bytes]) -> Program:
    program = program_of(root)
    if program.callbacks:
        raise CompileError(f"cannot save a module that calls {min(program.callbacks)}, which is marked `ignore`")
    snapshot = program.snapshot
    snapshot.require_premises()
    for term in subterms(tuple(term for _, term in registered_tensors(snapshot))):
        if isinstance(term, Opaque):
            raise RuntimeError(f"cannot save a module without one of its parameters or buffers: {term.description}")
    keep_python_values(program)
    remove_folders(program.module, source_files(program.module))
    code = to_text(program.module, locations=True).encode()
    if len(code) > LARGEST_TEXT or is_too_deep(code):
        raise RuntimeError("cannot save a module whose code or attributes are so large or so deeply nested")
    with zipfile.ZipFile(stream, "w") as archive:
        with archive.open(zipfile.ZipInfo(WEIGHTS), "w", force_zip64=True) as member:
            views = weights.write(member, tensors_in(snapshot))
        manifest = json.dumps({"format": FORMAT, **vars(manifest_of(root, program, views))})
        members = {MANIFEST: manifest, CODE: code, **{EXTRA + name: data for name, data in extra_files.items()}}
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content)
    return program


def save(m: object, f: File, _extra_files: dict[str, str | bytes] | None = None) -> None:
    """Write a compiled module, with its code and state, to a path or a binary file. A path is replaced atomically.

    A compiled function is saved as a module that calls it.
    """
    root = _as_module(m) if isinstance(m, ScriptFunction) else m
    if SOURCE not in getattr(root, "__dict__", ()) or not is_module(root):
        advice = "make it an attribute of one" if isinstance(root, ScriptObject) else "pass it the result of script"
        raise TypeError(f"save takes a compiled module, not {type(root).__name__}: {advice}")
    if not isinstance(f, str | os.PathLike) and (not hasattr(f, "write") or isinstance(f, io.TextIOBase)):
        raise TypeError(f"save takes a path or a file that is open in binary mode, not {type(f).__name__}")
    extra_files = _extra_files or {}
    for name, content in extra_files.items():
        if not isinstance(name, str) or "\0" in name or not isinstance(content, str | bytes):
            raise TypeError(f"_extra_files must map names to str or bytes, which it does not for {name!r}")
    # A call in another thread must not change the state halfway.
    with state_held(root), replacing(f) if isinstance(f, str | os.PathLike) else nullcontext(f) as stream:
        _write(root, stream, extra_files)


def _read_own(container: Container, attributes: PickledAttributes | None = None) -> CompiledModule:
    fields = json.loads(decoded(container.texts(MANIFEST)[0], MANIFEST))
    if type(found := fields.pop("format")) is not int or found < 1:
        raise LoadError("the file is damaged: its format is not a number")
    if found > FORMAT:
        raise LoadError(f"the file has format {found}, newer than the {FORMAT} that this version reads: upgrade")
    manifest = Manifest(**fields)
    with compiling, without_collection():
        stored = StoredProgram(parse_module_stage(container.texts(CODE)[0], CODE))
        if found == 1:
            format_1.upgrade(stored.code)
    mapped = None if manifest.preserved_attrs is None else MappedWeights()
    with container.open(WEIGHTS) as stream:
        size = container.size(WEIGHTS)
        tensors = weights.read(stream, size, manifest.views, manifest.orders, manifest.arrays, mapped)
    instances = Instances(stored, tensors, manifest)
    root = instances.make()
    if not is_module(root):
        raise LoadError("the file is damaged: its root is no module")
    for symbol, declared in manifest.dynamic_sizes.items():
        if not is_module(stored.objects[symbol]):
            raise LoadError("the file is damaged: it has dynamic sizes for what is no module")
        vars(stored.objects[symbol])[DYNAMIC_SIZES] = checked_sizes(declared)
    if attributes is not None:
        attributes.restore(instances)
    # Whatever the code refers to must be there: that is a fault of the file, and not of the first call.
    program_of(root)
    if manifest.preserved_attrs is not None:
        mark_frozen(root, manifest.preserved_attrs, mapped)
    return root


def _read_torchscript(container: Container, top: str) -> CompiledModule:
    try:
        return torchscript.read(container, top)
    except (LoadError, RecursionError, MemoryError, OSError, EOFError, zipfile.BadZipFile, zlib.error):
        raise
    except Exception as error:
        # Its checksums hold, so torch may well open it.
        raise LoadError(
            "the TorchScript archive was edited, or holds something that is not supported: "
            f"{type(error).__name__}: {str(error)[:_LONGEST_QUOTE]}"
        ) from error


def _read(stream: IO[bytes], extra_files: dict[str, Any]) -> CompiledModule:
    container = Container(stream)
    names = list(container.entries)
    if MANIFEST in names:
        top, root = "", _read_own(container)
    elif top := container.folder_with(torchscript.MARKER):
        root = _read_torchscript(container, top)
    elif top := container.folder_with(exported.MARKER):
        root = exported.read(container, top)
    elif CODE in names or WEIGHTS in names or any("/code/__torch__" in name for name in names):
        raise LoadError("the file is damaged: it lacks a member")
    else:
        kinds = (kind for ending, kind in _OTHER_ZIP_FILES.items() if any(name.endswith(ending) for name in names))
        raise LoadError(
            f"the file {next(kinds, 'is a zip file, but neither a saved module nor a TorchScript archive')}"
        )
    vars(root)[FILE_IDENTITY] = container.identity
    members = {name: f"{top}{EXTRA}{name}" for name in extra_files}
    extra_files.update({name: container.read(member) for name, member in members.items() if member in names})
    return root


def load(
    f: File, map_location: object = None, _extra_files: dict[str, Any] | None = None, _restore_shapes: bool = False
) -> Any:
    """Read a saved module, a TorchScript archive or a `.pt2` file. It needs neither torch nor its source.

    The values of `_extra_files` are filled in, as bytes. `_restore_shapes` has no effect.
    """
    if map_location is not None and not str(map_location).startswith("cpu"):
        raise ValueError(f"compiled modules run on the CPU, not on {map_location}")
    if isinstance(f, str | os.PathLike):
        if Path(f).is_dir():
            raise LoadError(f"{f} is a folder, not a saved module")
        with open(f, "rb") as file:
            return load(file, _extra_files=_extra_files)
    if not hasattr(f, "read") or isinstance(f, io.TextIOBase):
        raise TypeError(f"load takes a path or a file that is open in binary mode, not {type(f).__name__}")
    stream = f if hasattr(f, "seekable") and f.seekable() else io.BytesIO(f.read())
    try:
        return _read(stream, {} if _extra_files is None else _extra_files)
    except LoadError:
        raise
    except RecursionError:
        raise LoadError("the file is nested beyond the limit of Python's stack") from None
    except MemoryError as error:
        raise LoadError("there is not enough memory for what the file holds") from error
    except Exception as error:
        raise LoadError(f"the file is damaged: {type(error).__name__}: {str(error)[:_LONGEST_QUOTE]}") from error


def extra_files_in(path: str | os.PathLike[str]) -> dict[str, str | bytes]:
    """All those of a file that `load` takes."""
    with open(path, "rb") as stream:
        container = Container(stream)
        top = container.folder_with(torchscript.MARKER) or container.folder_with(exported.MARKER)
        folder = EXTRA if MANIFEST in container.entries else top + EXTRA
        return {
            name.removeprefix(folder): container.read(name) for name in container.entries if name.startswith(folder)
        }


def pickled(root: object) -> tuple[object, ...]:
    """For `__reduce__`."""
    stream = io.BytesIO()
    with state_held(root):
        attributes = pickle_attributes(_write(root, stream, {}))
    return _unpickled, (stream.getvalue(), isinstance(root, library.torch_type("nn.Module")), attributes)


def _unpickled(data: bytes, had_torch: bool, attributes: PickledAttributes | None = None) -> CompiledModule:
    """Pickles name this function, so it must keep its name and its parameters."""
    if had_torch:
        importlib.import_module("torch")
    if attributes is not None:
        attributes.import_enums()
    return _read_own(Container(io.BytesIO(data)), attributes)
