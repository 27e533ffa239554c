"""Making Python objects of the instances of a program that was read from a file."""

from __future__ import annotations

import contextlib
import enum
import functools
import sys
import threading
import types
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, cast

import numpy as np

from tensorscript.archive import weights
from tensorscript.archive.bare_module import BareModule, CompiledModule
from tensorscript.archive.manifest import Manifest, tensor_name
from tensorscript.archive.python_values import CONTAINER_CLASSES, NotSaved, from_record
from tensorscript.dialects import module
from tensorscript.dialects.dtypes import DType, NumpyDType
from tensorscript.dialects.errors import LoadError
from tensorscript.dialects.operators.core.complex import COMPLEX_TENSOR
from tensorscript.dialects.operators.core.sparse import SPARSE_MATRIX
from tensorscript.dialects.terms import Builtin, Container, ContainerKind, Input, Opaque, Record, Ref, Term, Token
from tensorscript.dialects.torch_version import loaded_torch
from tensorscript.frontend import containers, settings, sparse
from tensorscript.frontend.class_types import HOOKS, SET_ASIDE, SOURCE
from tensorscript.frontend.snapshot import Namespace, settings_namespace
from tensorscript.frontend.stored import StoredClass, StoredCode, StoredConstant, StoredProgram, imported_class
from tensorscript.frontend.torchscript.code import ROOT as ARCHIVE_ROOT
from tensorscript.functions import compiled_method
from tensorscript.interpreter.machine import signature_of
from tensorscript.jit.locks import LOCK
from tensorscript.jit.memory_regions import address_and_strides

_MACHINERY = {*vars(BareModule()), "_call_impl", "_apply"}
_PROTOCOLS = ("__array", "__copy", "__dlpack", "__getnewargs", "__prepare", "__setstate", "__torch", "__wrapped")
"""Libraries look for these on an instance. Other names with underscores, such as `__version__`, are plain data."""
_PLAIN_CLASSES = {cls.__name__: cls for cls in (bool, int, float, str, tuple, list, dict, set)}
"""A `defaultdict` holds one, and Python calls it."""
_CONTAINERS: dict[ContainerKind, Callable[[Iterable[Any]], object]] = {
    ContainerKind.LIST: list,
    ContainerKind.DICT: dict,
    ContainerKind.SET: set,
}


class _KeepsAside:
    """Gives Python the attributes that were set aside. Compiled code would translate all that their classes reach."""

    def __getattr__(self, name: str) -> object:
        kept = vars(self).get(SET_ASIDE, {})
        return kept[name] if name in kept else super().__getattr__(name)  # type: ignore[misc]

    def __getstate__(self) -> dict[str, object]:
        state = cast("dict[str, object]", super().__getstate__())
        return state | {name: value for name, value in vars(self).items() if name == SET_ASIDE}


@functools.cache
def _plain_methods(base: type) -> type:
    """Puts `nn.Module`'s own methods over a class's. Those would miss attributes that TorchScript has dropped."""
    return type("Plain", (), {name: each for name, each in vars(base).items() if isinstance(each, types.FunctionType)})


def _stored_method(name: str, cls: module.TypeOp | None = None) -> Callable[..., object]:
    def method(*args: object, **kwargs: object) -> object:
        """A method of a loaded class."""

    method.__name__ = method.__qualname__ = name
    if isinstance(cls, module.ClassOp) and (op := cls.method(name)) is not None:
        # `torch.export` finds the dynamic sizes of an argument by it. A file may have names that Python cannot.
        with contextlib.suppress(ValueError):
            vars(method)["__signature__"] = signature_of(op, {each: ... for each, _ in op.defaults.data})
    compiled: Callable[..., object] = compiled_method(name, method)
    return compiled


def _is_reserved(name: str) -> bool:
    """Whether a name belongs to the machinery of a module, which a file must not replace."""
    is_special = hasattr(BareModule, name) or name.startswith(_PROTOCOLS)
    return name in _MACHINERY or name.startswith("_tensorscript") or (name.startswith("__") and is_special)


def _is_special_method(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


def _register_hooks(obj: object, table: str, hooks: Sequence[tuple[object, bool, bool]]) -> None:
    own = vars(obj)
    # Handles count upwards, so negative keys stay apart from those of hooks that are added later.
    for key, (hook, takes_keywords, is_always_called) in enumerate(hooks, -len(hooks)):
        own[table][key] = hook
        if takes_keywords:
            own[HOOKS[table]][key] = True
        if is_always_called:
            own["_forward_hooks_always_called"][key] = True


class Instances:
    """The inverse of a snapshot: it makes an object of each `module.instance`, and a value of each term."""

    def __init__(self, stored: StoredProgram, tensors: Mapping[str, weights.Tensor], manifest: Manifest) -> None:
        self.stored, self.manifest, self._tensors = stored, manifest, tensors
        self.torch = loaded_torch()
        self._lock = threading.RLock()
        self._values: dict[str, Any] = {}
        self._module_classes: dict[str, type] = {}

    def make(self) -> CompiledModule:
        """Fill `stored.objects`, and give the root. All exist before any is filled: they may refer to each other."""
        ops = [op for op in self.stored.symbols.values() if isinstance(op, module.InstanceOp)]
        sources = [StoredClass(self.stored, op.cls.data.symbol) for op in ops]
        self.stored.objects.update({op.symbol: self._new(op, source) for op, source in zip(ops, sources)})
        for op, source in zip(ops, sources):
            self._fill(self.stored.objects[op.symbol], op, source)
        root: CompiledModule = self.stored.objects[self.manifest.root]
        return root

    def _new(self, op: module.InstanceOp, source: StoredClass) -> object:
        title, _, kind = source.op.python_name.data.rpartition(":")
        if kind == "<globals>":
            # Without torch to ask, its settings stay as they were saved.
            is_settings = title == settings.TITLE and source.slots.keys() <= settings.BY_NAME.keys()
            return settings_namespace() if is_settings and self.torch else Namespace(op.symbol)
        if source.is_module:
            obj: Any = object.__new__(self._module_class(source))
            (self.torch.nn.Module if self.torch else BareModule).__init__(obj)
            vars(obj).update({SOURCE: source, LOCK: self._lock})
            vars(obj)["_non_persistent_buffers_set"].update(self.manifest.not_persistent.get(op.symbol, ()))
            return obj
        names = (source.op.python_name.data, *source.op.bases.data[:1])
        members = vars(imported_class(names, enum.Enum) or object).get("_member_map_", {})
        name, cls = dict(op.state.data).get("name"), source.python_class
        return members[name] if members and name in members else cls.__new__(cls)  # type: ignore[call-overload]

    def _module_class(self, source: StoredClass) -> type:
        name = source.op.python_name.data
        if name not in self._module_classes:
            listed = self.manifest.entry_points.get(name, ())
            entry_points = [each for each in listed if not _is_reserved(each) and not _is_special_method(each)]
            members = {each: _stored_method(each, source.op) for each in entry_points}
            self._module_classes[name] = type(source.name, self._module_bases(source), members)
        return self._module_classes[name]

    def _module_bases(self, source: StoredClass) -> tuple[type, ...]:
        """A loaded module is an instance of its original class, if the process has imported that."""
        if self.torch is None:
            return (BareModule,)
        from tensorscript.script_module import ScriptModule

        name, nn_module = source.op.python_name.data, self.torch.nn.Module
        original = imported_class((name, *source.op.bases.data), nn_module) or nn_module
        bases: tuple[type, ...]
        if issubclass(original, ScriptModule):
            bases = (original,)
        elif name.startswith(ARCHIVE_ROOT):
            bases = (ScriptModule, _plain_methods(nn_module), original)
        else:
            bases = (ScriptModule, original)
        return bases if issubclass(original, _KeepsAside) else (_KeepsAside, *bases)

    def _fill(self, obj: object, op: module.InstanceOp, source: StoredClass) -> None:
        if isinstance(obj, enum.Enum):
            return
        own = obj.variables if isinstance(obj, Namespace) else vars(obj)
        for name, term in op.state.data:
            value = self.value(term)
            if name in HOOKS:
                _register_hooks(obj, name, value)
            elif source.is_module and _is_reserved(name):
                raise LoadError(f"the file is damaged: a module cannot have an attribute called {name}")
            elif containers.has_contents(obj):
                containers.set_field(obj, name, value)
            else:
                registry = module.REGISTRIES.get(source.slots[name].kind.data)
                (own[registry] if registry else own)[name] = value

    def value(self, term: Term) -> Any:
        match term:
            case str():
                # As a literal is, so that it still serves as a sentinel for `is`.
                return sys.intern(str(term))
            case tuple():
                return tuple(map(self.value, term))
            case Ref(symbol):
                is_instance = symbol in self.stored.objects
                return self.stored.objects[symbol] if is_instance else StoredCode(self.stored, symbol)
            case Input() | Container():
                if term.name not in self._values:
                    self._values[term.name] = self._shared_value(term)
                return self._values[term.name]
            case Record():
                return self._record(term)
            case NumpyDType():
                return np.dtype(term.name).type if term.is_class else np.dtype(term.name)
            case DType() if self.torch:
                return getattr(self.torch, term.name)
            case Token("device", "cpu") if self.torch:
                return self.torch.device("cpu")
            case Token("complex_dtype" | "layout" | "memory_format", name) if self.torch:
                found = vars(self.torch).get(name)
                is_constant = isinstance(found, self.torch.dtype | self.torch.layout | self.torch.memory_format)
                return found if is_constant else StoredConstant(term)
            case Builtin(name) if name in _PLAIN_CLASSES:
                return _PLAIN_CLASSES[name]
            case Opaque():
                return NotSaved(term)
            case DType() | Builtin() | Token():
                return StoredConstant(term)
        return term

    def _shared_value(self, term: Input | Container) -> object:
        """Made once, since several attributes may hold it."""
        if isinstance(term, Input):
            return self._as_held(term.name, self._tensors[term.name])
        return _CONTAINERS[term.kind](self.value(term.items))

    def _record(self, term: Record) -> object:
        match term:
            case Record(cls, (Input() as real, Input() as imag, *is_conjugate)) if cls == COMPLEX_TENSOR:
                stored = self._complex_tensor(real, imag)
                return stored.conj() if is_conjugate else stored
            case Record(Builtin(name), (Container() as contents,)) if name in CONTAINER_CLASSES:
                if contents.name not in self._values:
                    self._values[contents.name] = CONTAINER_CLASSES[name](self.value(contents.items))
                return self._values[contents.name]
            case Record(Builtin(name), items) if (found := from_record(name, items)) is not None:
                return found
        items = self.value(term.items)
        match term.cls:
            case cls if cls == SPARSE_MATRIX:
                return self._sparse_matrix(term, sparse.Parts(*items))
            case Ref(symbol):
                return tuple.__new__(StoredClass(self.stored, symbol).python_class, items)
            case Builtin("slice" | "range" as name):
                return (slice if name == "slice" else range)(*items)
            case Builtin("functools.partial"):
                return functools.partial(items[0], *items[1], **dict(items[2]))
            case Builtin("method"):
                owner, name = items
                is_class = isinstance(owner, StoredCode)
                receiver = StoredClass(self.stored, owner.symbol).python_class if is_class else owner
                return types.MethodType(_stored_method(name), receiver)
            case Builtin("torch.Size"):
                return self.torch.Size(items) if self.torch else items
            case Builtin("complex"):
                return complex(*items)
            case Builtin(name) if name.startswith("torch.return_types."):
                kind = vars(self.torch.return_types).get(name.rpartition(".")[2]) if self.torch else None
                return kind(items) if isinstance(kind, type) and issubclass(kind, tuple) else items
        return NotSaved(Opaque(f"a {term.cls.name} cannot be kept in a saved module"))

    def _complex_tensor(self, real: Input, imag: Input) -> weights.Tensor:
        tensor = weights.joined(self._tensors[real.name], self._tensors[imag.name])
        # Each holder of a tied one has parts of its own.
        place = repr((address_and_strides(tensor), tensor.shape))
        held: weights.Tensor = self._values.setdefault(place, self._as_held(real.name, tensor))
        return held

    def _sparse_matrix(self, term: Record, parts: sparse.Parts) -> object:
        name = tensor_name(term)
        assert name is not None
        return self._as_held(name, sparse.matrix_of(parts._replace(values=self._tensors[name])))

    def _as_held(self, name: str, tensor: weights.Tensor) -> weights.Tensor:
        requires_grad = self.manifest.parameters.get(name)
        return self.torch.nn.Parameter(tensor, requires_grad) if self.torch and requires_grad is not None else tensor
