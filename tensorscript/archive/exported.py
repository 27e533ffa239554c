"""Reading the `.pt2` files of `torch.export.save`. The result is a loaded module like any other."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tensorscript.archive import weights
from tensorscript.archive.bare_module import BareModule, CompiledModule
from tensorscript.archive.container import Array, Container, read_array
from tensorscript.archive.instances import Instances
from tensorscript.archive.manifest import Manifest, tensor_name, tensors_in
from tensorscript.archive.parsing import decoded
from tensorscript.collector import without_collection
from tensorscript.dialects.errors import LoadError
from tensorscript.frontend.class_types import SOURCE
from tensorscript.frontend.fx.exported import HOME, ExportedClass, state_of
from tensorscript.frontend.fx.graph import DTYPES, STRIDED, Json
from tensorscript.frontend.program import ROOT
from tensorscript.frontend.python.program import PythonProgram
from tensorscript.frontend.snapshot import DEEPEST_NESTING
from tensorscript.frontend.stored import StoredProgram
from tensorscript.jit.locks import compiling
from tensorscript.transforming import spelt_out

MARKER = "archive_format"
"""A package has this member, in the folder that all others lie in."""
SCHEMA = 8
"""The major version of the JSON that is known here."""
_SUBMODULE = ExportedClass()


class _Stored(NamedTuple):
    tensor: weights.Tensor
    requires_grad: bool


class _Package:
    def __init__(self, container: Container, top: str) -> None:
        self.container, self.top = container, top
        members = [name.removeprefix(top) for name in container.entries]
        if any(name.startswith("data/aotinductor/") for name in members):
            raise LoadError(
                "the file is an AOTInductor package, which holds machine code: load what torch.export.save writes"
            )
        models = [name[len("models/") : -len(".json")] for name in members if name.startswith("models/")]
        if len(models) != 1:
            raise LoadError(f"the package holds {len(models)} exported programs, and only one can be loaded")
        if "byteorder" in members and container.texts(f"{top}byteorder") != [b"little"]:
            raise LoadError("the package comes from a big-endian machine, which is not supported")
        (self.model,) = models
        if f"data/weights/{self.model}.pt" in members:
            raise LoadError("the package keeps its weights in a pickle: load and save it with torch 2.9 or later")
        self._memory: dict[str, Array] = {}
        self._views: dict[object, weights.Tensor] = {}

    def json(self, member: str) -> Json:
        return Json(json.loads(decoded(self.container.texts(self.top + member)[0], member)))

    def _tensor(self, path: str, member: str, layout: Json) -> weights.Tensor:
        dtype = DTYPES.get(layout["dtype"].of(int))
        if dtype is None or layout["layout"].value != STRIDED or layout["device"]["type"].value == "meta":
            raise LoadError(f"{path} is sparse, has no values, or has a dtype that is not supported")
        if member not in self._memory:
            with self.container.open(member) as stream:
                self._memory[member] = read_array(stream, self.container.size(member), np.uint8)
        sizes, strides = ([each["as_int"].of(int) for each in layout[key].items()] for key in ("sizes", "strides"))
        offset = layout["storage_offset"]["as_int"].of(int)
        # Tied weights must stay one object.
        if (key := (member, dtype, offset, *sizes, *strides)) not in self._views:
            flat = weights.as_tensor(self._memory[member].view(weights.element_type(dtype)), dtype)
            self._views[key] = weights.view(path, flat, offset, sizes, strides)
        return self._views[key]

    def tensors(self) -> Iterator[tuple[str, _Stored]]:
        for kind in ("weights", "constants"):
            for path, entry in self.json(f"data/{kind}/{self.model}_{kind}_config.json")["config"].fields().items():
                if entry["use_pickle"].value is not False:
                    raise LoadError(f"{path} is kept as a pickle, which is never run: it must be a plain tensor")
                member, layout = f"{self.top}data/{kind}/{entry['path_name'].of(str)}", entry["tensor_meta"]
                yield path, _Stored(self._tensor(path, member, layout), layout["requires_grad"].of(bool))


def _new_module(source: ExportedClass) -> BareModule:
    made = BareModule()
    vars(made).update({SOURCE: source, "training": False})
    return made


def _holder(root: BareModule, path: str) -> tuple[BareModule, str]:
    *parents, name = path.split(".")
    if len(parents) > DEEPEST_NESTING // 2:
        raise LoadError(f"the modules in the file are nested beyond the limit of {DEEPEST_NESTING // 2} levels")
    for parent in parents:
        root = vars(root)["_modules"].setdefault(parent, _new_module(_SUBMODULE))
    return root, name


def read(container: Container, top: str) -> CompiledModule:
    package = _Package(container, top)
    exported = package.json(f"models/{package.model}.json")
    if (version := exported["schema_version"]["major"].of(int)) != SCHEMA:
        raise LoadError(f"the exported program has schema {version}, and {SCHEMA} is the one known here")
    root, stored = _new_module(ExportedClass(exported)), dict(package.tensors())
    learnt: dict[int, bool] = {}
    for kind, path, fields in state_of(exported):
        (holder, name), (tensor, requires_grad) = _holder(root, path), stored[path]
        own = vars(holder)
        (own if kind == "tensor_constant" else own[f"_{kind}s"])[name] = tensor
        if kind == "parameter":
            learnt[id(tensor)] = requires_grad
        elif fields["persistent"].value is False:
            own["_non_persistent_buffers_set"].add(name)
    program = PythonProgram()
    with compiling, without_collection():
        program.take_snapshot(spelt_out(is_bare=True), **{ROOT: root})
    snapshot = program.snapshot
    modules = {symbol: vars(obj) for symbol, obj in snapshot.objects.items() if isinstance(obj, BareModule)}
    manifest = Manifest(
        root=snapshot.symbol_of(root),
        entry_points={f"{HOME}:{vars(root)[SOURCE].name}": ["forward"]},
        parameters={
            entry: learnt[id(tensor)]
            for symbol, own in modules.items()
            for slot, tensor in own["_parameters"].items()
            if (entry := tensor_name(snapshot.states[symbol][slot])) is not None
        },
        not_persistent={symbol: sorted(own["_non_persistent_buffers_set"]) for symbol, own in modules.items()},
    )
    return Instances(StoredProgram(program.module), tensors_in(snapshot), manifest).make()
