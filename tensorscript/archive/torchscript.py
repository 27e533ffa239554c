"""Reading what `torch.jit.save` writes. The result is a loaded module like any other."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tensorscript.archive import quantized, weights
from tensorscript.archive.bare_module import CompiledModule
from tensorscript.archive.container import Container, read_array
from tensorscript.archive.instances import Instances
from tensorscript.archive.manifest import Manifest, tensor_name, tensors_in
from tensorscript.archive.pickles import Global, unpickle
from tensorscript.collector import without_collection
from tensorscript.dialects.errors import LoadError
from tensorscript.freezing import mark_frozen
from tensorscript.frontend import sparse
from tensorscript.frontend.class_types import SOURCE
from tensorscript.frontend.program import ROOT
from tensorscript.frontend.snapshot import DEEPEST_NESTING
from tensorscript.frontend.stored import StoredConstant, StoredProgram
from tensorscript.frontend.torchscript.code import Code
from tensorscript.frontend.torchscript.definitions import ENUM, MODULE, PACKED, Archive, ArchiveClass, device
from tensorscript.frontend.torchscript.program import ArchiveProgram
from tensorscript.jit.engine import Engine
from tensorscript.jit.locks import compiling
from tensorscript.transforming import spelt_out

MARKER = "constants.pkl"
"""An archive has this member, in the folder that all others lie in."""
NEWEST_VERSION = 10
MOST_VALUES = 4_000_000
MOST_USES = 16
"""Each use of a quantized tensor makes floats of its own. On average, it may have so many."""
_STORAGES = {
    **{"Float": "float32", "Double": "float64", "Half": "float16", "BFloat16": "bfloat16", "Bool": "bool"},
    **{"Long": "int64", "Int": "int32", "Short": "int16", "Char": "int8", "Byte": "uint8"},
    **{"UInt16": "uint16", "UInt32": "uint32", "UInt64": "uint64"},
    **{"QInt8": "int8", "QUInt8": "uint8", "QInt32": "int32"},
    **{"ComplexFloat": "complex64", "ComplexDouble": "complex128"},
}
_SPARSE_LAYOUTS = ((1, 1), (2, 2))
"""torch's numbers for COO and CSR, each with its number of tensors of indices."""
_TYPE_TAGS = {f"build_{kind}list" for kind in ("int", "double", "bool", "tensor")} | {"restore_type_tag"}


@dataclass(frozen=True)
class _Storage:
    member: str
    elements: weights.Tensor


class _Extent(NamedTuple):
    """How many values a value is made of, and how many levels of containers."""

    values: int
    height: int


def _class_of(value: object) -> ArchiveClass | None:
    found: ArchiveClass | None = vars(type(value)).get(SOURCE)
    return found


class _Reader:
    """The `Meaning` of the names in the pickles."""

    def __init__(self, container: Container, top: str) -> None:
        self.container, self.top = container, top
        paths = [name for name in container.entries if name.startswith(f"{top}code/") and name.endswith(".py")]
        code = Code({path.removeprefix(top): text for path, text in zip(paths, container.texts(*paths))})
        self.archive = Archive(code, self.version())
        order = container.texts(f"{top}byteorder")[0] if f"{top}byteorder" in container.entries else b"little"
        self.is_big_endian = {b"little": False, b"big": True}[order]
        self.folder = ""
        self.memory: dict[str, np.ndarray[tuple[int], np.dtype[np.uint8]]] = {}
        self.storages: dict[tuple[str, str], _Storage] = {}
        self.tensors: dict[object, weights.Tensor] = {}
        self.views: dict[str, set[object]] = defaultdict(set)
        """By member, the keys in `tensors` of those that view it."""
        self.resolved: set[str] = set()
        """The members of which a tensor had its conjugate or negative bit set."""
        self.need_grad: set[int] = set()
        self.states: dict[int, tuple[Any, Any]] = {}
        """Each object with its state, after those that it holds."""
        self.packed: dict[int, tuple[list[object], str]] = {}
        """Each packed layer that has not been given its state yet, with its class."""
        self.quantized_tensors = quantized.QuantizedTensors()
        self.room_for_floats = MOST_USES * sum(entry.file_size for entry in container.entries.values())
        self._measures: dict[int, _Extent] = {}

    def version(self) -> int:
        newer = f"{self.top}.data/version"
        version = int(self.container.texts(newer if newer in self.container.entries else f"{self.top}version")[0])
        if version > NEWEST_VERSION:
            raise LoadError(
                f"the TorchScript archive has version {version}, newer than the {NEWEST_VERSION} known here"
            )
        return version

    def pickle(self, name: str) -> Any:
        self.folder = f"{self.top}{name}/"
        value = unpickle(self.container.texts(f"{self.top}{name}.pkl")[0], self)
        self._measures.clear()
        self.measure(value, 0)
        return value

    def measure(self, value: Any, depth: int) -> _Extent:
        """Refuse a value that is too large once it is spelt out. By sharing, few opcodes can describe very many."""
        if id(value) in self.states:
            state = self.states[id(value)][1]
            parts = [*state.values()] if type(state) is dict else [state]
        elif type(value) in (tuple, list, dict):
            parts = [*value, *value.values()] if type(value) is dict else value
        elif isinstance(value, Global | _Storage) or (_class_of(value) and not vars(value)):
            raise LoadError(f"the file is damaged: a pickle holds a {type(value).__name__} that is not whole")
        else:
            return _Extent(1, 0)
        if id(value) not in self._measures and depth < DEEPEST_NESTING:
            inner = [self.measure(part, depth + 1) for part in parts]
            count, height = sum(part.values for part in inner), max((part.height for part in inner), default=0)
            self._measures[id(value)] = _Extent(1 + count, 1 + height)
        extent = self._measures.get(id(value), _Extent(1, 1))
        if depth + extent.height > DEEPEST_NESTING:
            raise LoadError(f"the values in the file are nested beyond the limit of {DEEPEST_NESTING} levels")
        if extent.values > MOST_VALUES:
            raise LoadError(f"the file holds more than the limit of {MOST_VALUES:,} values")
        return extent

    def storage(self, description: tuple[object, ...]) -> _Storage:
        # torch 1.3 adds a sixth item, which is always None.
        tag, kind, key, location, count = description[:5]
        if tag != "storage" or not isinstance(kind, Global) or not isinstance(key, str):
            raise LoadError("the file is damaged: a pickle refers to something that is no storage")
        dtype = _STORAGES.get(kind.name.removesuffix("Storage"))
        if dtype is None:
            raise LoadError(f"tensors in a {kind} are not supported")
        if location == "meta":
            raise LoadError("the TorchScript archive holds a tensor of the meta device, which has no values")
        member, element = self.folder + key, weights.element_type(dtype)
        if type(count) is not int or count != self.container.size(member) // element.itemsize:
            raise LoadError(f"the file is damaged: the storage {member} does not have the size that is stated for it")
        if member not in self.memory:
            with self.container.open(member) as stream:
                self.memory[member] = read_array(stream, self.container.size(member), np.uint8)
            if self.is_big_endian:
                self.memory[member][: count * element.itemsize].view(element).byteswap(inplace=True)
        if (member, dtype) not in self.storages:
            raw = self.memory[member][: count * element.itemsize].view(element)
            self.storages[member, dtype] = _Storage(member, weights.as_tensor(raw, dtype))
        return self.storages[member, dtype]

    def tensor(
        self,
        storage: _Storage,
        offset: int,
        sizes: Sequence[int],
        strides: Sequence[int],
        requires_grad: bool,
        bits: Mapping[str, bool] = {},
    ) -> weights.Tensor:
        """`bits` tells whether the values are the conjugates, or the negatives, of those in the storage."""
        view = weights.view(f"a tensor of {storage.member}", storage.elements, offset, sizes, strides)
        if unknown := bits.keys() - {"conj", "neg"}:
            raise LoadError(f"the TorchScript archive holds a tensor marked {min(unknown)}, which is not supported")
        key = (id(storage), offset, *sizes, *strides, *bits)
        self.views[storage.member].add(key)
        if bits:
            self.resolved.add(storage.member)
        if storage.member in self.resolved and len(self.views[storage.member]) > 1:
            raise LoadError(
                "the TorchScript archive holds a conjugate or negative view of another of its tensors, "
                "which is not supported: save the result of resolve_conj() or resolve_neg()"
            )
        if bits and key not in self.tensors:
            # No other tensor sees this memory, so it can hold the values themselves.
            elements = storage.elements
            if bits.get("conj"):
                elements.imag[...] = -elements.imag
            if bits.get("neg"):
                elements[...] = -elements
        # An RNN lists its parameters again, and they must stay the same objects.
        found = self.tensors.setdefault(key, view)
        if requires_grad is True:
            self.need_grad.add(id(found))
        return found

    def quantized(self, levels: weights.Tensor, scheme: Sequence[object]) -> weights.Tensor:
        self.room_for_floats -= math.prod(levels.shape)
        if self.room_for_floats < 0:
            raise LoadError("the quantized tensors in the file have far more elements than it has bytes")
        return self.quantized_tensors.dequantized(levels, scheme)

    def call(self, function: Global, arguments: Any) -> object:
        if function.module.partition(".")[0] == "__torch__":
            cls = _class_of(object.__new__(self.archive.definition(str(function))))
            assert cls is not None and cls.base == ENUM, f"{function} is no enum"
            return {vars(member)["value"]: member for member in cls.members.values()}[self.plain(arguments)]
        match function.module, function.name, arguments:
            case "torch._utils", "_rebuild_tensor_v2", (_Storage() as storage, offset, sizes, strides, grad, _, *more):
                return self.tensor(storage, offset, sizes, strides, grad, *more)
            case "torch.jit._pickle", name, (value, *_) if name in _TYPE_TAGS:
                return value
            case "collections", "OrderedDict", ():
                return {}
            case "torch", "device", (str(name),):
                return device(name)
            case "builtins", "complex", (float(real), float(imag)):
                return complex(real, imag)
            case "torch._utils", "_rebuild_qtensor", (_Storage() as storage, offset, sizes, strides, scheme, *_):
                return self.quantized(self.tensor(storage, offset, sizes, strides, False), scheme)
            case "torch._utils", "_rebuild_sparse_tensor", (int(layout), sizes, _, *indices, values, _):
                if (layout, len(indices)) not in _SPARSE_LAYOUTS or len(sizes) != 2 or values.ndim != 1:
                    raise LoadError("the TorchScript archive holds a sparse tensor that is no COO or CSR matrix")
                return sparse.matrix_of(sparse.Parts(tuple(indices), values, tuple(sizes), len(indices) == 2))
        raise LoadError(f"the file asks to call {function}, which is not supported; nothing was called")

    def new(self, cls: Global) -> object:
        if cls.module.partition(".")[0] != "__torch__":
            raise LoadError(f"the file asks to make a {cls}, which is not supported; nothing was made")
        if PACKED.fullmatch(str(cls)):
            layer: list[object] = []
            self.packed[id(layer)] = layer, cls.name
            return layer
        return object.__new__(self.archive.definition(str(cls)))

    def build(self, obj: object, state: object) -> None:
        if id(obj) in self.packed:
            layer, name = self.packed.pop(id(obj))
            layer.extend(quantized.unpacked(name, state))
            self.quantized_tensors.restore_codes(layer)
            return
        cls = _class_of(obj)
        if cls is None or cls.base not in ("", MODULE) or id(obj) in self.states:
            raise LoadError("the file is damaged: a pickle gives a state to something that takes none")
        self.states[id(obj)] = obj, state

    @staticmethod
    def plain(value: object) -> bool | int | float | str:
        if not isinstance(value, bool | int | float | str):
            raise LoadError(f"a {type(value).__name__} as a key or as the value of an enum is not supported")
        return value

    def check_key(self, key: object) -> None:
        if not isinstance(key, StoredConstant | complex):
            self.plain(key)

    def fill_objects(self) -> list[tuple[object, object]]:
        """Give the objects their attributes. Those that have a `__setstate__` come back with their state instead."""
        pending = []
        for obj, state in self.states.values():
            cls = _class_of(obj)
            assert cls is not None
            declared = [name for name in cls.fields if not cls.is_constant(name)]
            if "__setstate__" in cls.methods:
                if not self.archive.code.is_bounded(cls.methods["__setstate__"]):
                    # It is the only code of a file that runs while that is loaded.
                    raise LoadError(
                        f"{cls.name}.__setstate__ has a loop that is not over a container, which is refused"
                    )
                pending.append((obj, self.archive.typed(state, cls.methods["__setstate__"].args.args[1].annotation)))
                state = dict.fromkeys(declared) | ({"training": False} if "training" in declared else {})
            if type(state) is not dict or not state.keys() >= set(declared):
                raise LoadError(f"the file is damaged: the attributes of a {cls.name} are not those of its class")
            cls.fill(obj, {name: state[name] for name in declared if name != "_is_full_backward_hook"})
        return pending


def read(container: Container, top: str) -> CompiledModule:
    reader = _Reader(container, top)
    program = ArchiveProgram(reader.archive)
    reader.archive.set_constants(reader.pickle("constants"))
    root = reader.pickle("data")
    cls = _class_of(root)
    if cls is None or not cls.is_module:
        raise LoadError("the file is damaged: its data.pkl holds no module")
    pending = reader.fill_objects()
    with compiling, without_collection():
        found = program.take_snapshot(spelt_out(is_bare=True), **{ROOT: root, "states": tuple(pending)})
    snapshot = program.snapshot
    classes = [each for obj, _ in reader.states.values() if (each := _class_of(obj)) and each.is_module]
    parameters = {
        name: id(tensor) in reader.need_grad
        for symbol, state in snapshot.states.items()
        for slot, tensor in getattr(snapshot.objects[symbol], "_parameters", {}).items()
        if (name := tensor_name(state[slot])) is not None
    }
    manifest = Manifest(
        root=snapshot.symbol_of(root),
        entry_points={each.python_name: [*each.methods] for each in classes},
        parameters=parameters,
    )
    instances = Instances(StoredProgram(program.module), tensors_in(snapshot), manifest)
    loaded = instances.make()
    for obj, state in instances.value(found["states"]):
        try:
            Engine(obj, arrays_are_tensors=True).entry("__setstate__")(state)
        except Exception as error:
            raise LoadError(f"{type(obj).__name__}.__setstate__ failed: {type(error).__name__}: {error}") from error
        if isinstance(layer := vars(obj).get("_packed_params"), list):
            reader.quantized_tensors.restore_codes(layer)
    if "training" not in cls.fields:
        # Freezing removes that attribute, and leaves only those that were preserved or are changed by methods.
        mark_frozen(loaded, [name for name in cls.fields if not cls.is_constant(name)])
    for file in reader.archive.code.files.values():
        file.show_in_errors(instances.stored)
    return loaded
