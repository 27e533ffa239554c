"""Making Python objects of the instances of a program that was read from a file."""

from __future__ import annotations

import enum
import functools
import sys
import threading
import types
from typing import Any

from tensorscript.archive import weights
from tensorscript.archive.bare_module import BareModule
from tensorscript.dialects import module
from tensorscript.dialects.dtypes import DType
from tensorscript.dialects.errors import LoadError
from tensorscript.dialects.terms import Builtin, Container, Input, Opaque, Record, Ref, Term, Token
from tensorscript.execution.engine import LOCK
from tensorscript.frontend.class_types import HOOKS, SOURCE
from tensorscript.frontend.snapshot import Namespace
from tensorscript.frontend.stored import StoredClass, StoredCode, StoredConstant, StoredProgram
from tensorscript.functions import compiled_method


def _imported_class(python_name: str, base: type) -> type | None:
    """A class that the process has already. Only dicts are read, so nothing is imported and no code runs."""
    home, _, path = python_name.partition(":")
    found: Any = sys.modules.get(home)
    for part in path.split("."):
        found = vars(found).get(part) if issubclass(type(found), types.ModuleType | type) else None
    return found if issubclass(type(found), type) and issubclass(found, base) else None


def _stored_method(name: str) -> Any:
    def method(*args: Any, **kwargs: Any) -> Any:
        """A method of a loaded class."""

    method.__name__ = method.__qualname__ = name
    return compiled_method(name, method)


class Instances:
    def __init__(self, stored: StoredProgram, data: bytes, manifest: dict[str, Any]) -> None:
        self.stored, self.manifest = stored, manifest
        self.torch = sys.modules.get("torch")
        self._tensors = weights.decode(data, manifest["views"], self._convert)
        self._lock = threading.RLock()
        self._values: dict[str, Any] = {}
        self._module_classes: dict[str, type] = {}

    def make(self) -> None:
        """Fill `stored.objects`. All exist before any is filled, since they may refer to each other."""
        ops = [op for op in self.stored.symbols.values() if isinstance(op, module.InstanceOp)]
        sources = [StoredClass(self.stored, op.cls.data.symbol) for op in ops]
        self.stored.objects.update({op.symbol: self._new(op, source) for op, source in zip(ops, sources)})
        for op, source in zip(ops, sources):
            self._fill(self.stored.objects[op.symbol], op, source)

    def _new(self, op: module.InstanceOp, source: StoredClass) -> Any:
        if source.op.python_name.data.endswith(":<globals>"):
            return Namespace(op.symbol, {}, False, {})
        if source.is_module:
            obj: Any = object.__new__(self._module_class(source))
            (self.torch.nn.Module if self.torch else BareModule).__init__(obj)
            vars(obj).update({SOURCE: source, LOCK: self._lock})
            vars(obj)["_non_persistent_buffers_set"].update(self.manifest["not_persistent"].get(op.symbol, ()))
            return obj
        members = vars(_imported_class(source.op.python_name.data, enum.Enum) or object).get("_member_map_", {})
        name, cls = dict(op.state.data).get("name"), source.python_class
        return members[name] if members and name in members else cls.__new__(cls)  # type: ignore[call-overload]

    def _module_class(self, source: StoredClass) -> type:
        name = source.op.python_name.data
        if name not in self._module_classes:
            bases: tuple[type, ...] = (BareModule,)
            if self.torch:
                from tensorscript.script_module import ScriptModule

                known = (_imported_class(each, self.torch.nn.Module) for each in (name, *source.op.bases.data))
                original = next(filter(None, known), self.torch.nn.Module)
                bases = (original,) if issubclass(original, ScriptModule) else (ScriptModule, original)
            entry_points = [each for each in self.manifest["entry_points"].get(name, ()) if not each.startswith("__")]
            members = {each: _stored_method(each) for each in entry_points}
            self._module_classes[name] = type(source.name, bases, members)
        return self._module_classes[name]

    def _fill(self, obj: Any, op: module.InstanceOp, source: StoredClass) -> None:
        own = obj.variables if isinstance(obj, Namespace) else vars(obj)
        for name, term in () if isinstance(obj, enum.Enum) else op.state.data:
            value = self.value(term)
            if name in HOOKS:
                # Handles count upwards, so that these keys stay apart from those of hooks that are added later.
                for key, (hook, takes_keywords, is_always_called) in enumerate(value, -len(value)):
                    own[name][key] = hook
                    own[HOOKS[name]].update({key: True} if takes_keywords else {})
                    own["_forward_hooks_always_called"].update({key: True} if is_always_called else {})
            else:
                registry = module.REGISTRIES.get(source.slots[name].kind.data)
                (own[registry] if registry else own)[name] = value

    def value(self, term: Term) -> Any:
        match term:
            case tuple():
                return tuple(map(self.value, term))
            case Ref(symbol):
                is_instance = symbol in self.stored.objects
                return self.stored.objects[symbol] if is_instance else StoredCode(self.stored, symbol)
            case Input() | Container():
                if term.name not in self._values:
                    self._values[term.name] = self._tensor(term) if isinstance(term, Input) else self._container(term)
                return self._values[term.name]
            case Record():
                return self._record(term)
            case DType() if self.torch:
                return getattr(self.torch, term.name)
            case DType() | Builtin() | Token() | Opaque():
                return StoredConstant(term)
        return term

    def _container(self, term: Container) -> Any:
        return {"list": list, "dict": dict, "set": set}[term.kind](self.value(term.items))

    def _record(self, term: Record) -> Any:
        items = self.value(term.items)
        match term.cls:
            case Ref(symbol):
                return tuple.__new__(StoredClass(self.stored, symbol).python_class, items)
            case Builtin("slice" | "range" as kind):
                return (slice if kind == "slice" else range)(*items)
            case Builtin("functools.partial"):
                return functools.partial(items[0], *items[1], **dict(items[2]))
            case Builtin("method"):
                owner, name = items
                is_class = isinstance(owner, StoredCode)
                receiver = StoredClass(self.stored, owner.symbol).python_class if is_class else owner
                return types.MethodType(_stored_method(name), receiver)
            case Builtin("torch.Size"):
                return self.torch.Size(items) if self.torch else items
        return StoredConstant(Opaque(f"a {term.cls.name} cannot be kept in a saved module"))

    def _convert(self, name: str, array: Any, dtype: str) -> Any:
        flavor = self.manifest["arrays"].get(name)
        if not self.torch and (dtype == "bfloat16" or flavor):
            kind = "a NumPy array among tensors" if flavor else "a bfloat16 tensor"
            raise LoadError(f"{name} is {kind}, which needs torch to be imported before loading")
        if flavor or not self.torch:
            return array[()] if flavor == "numpy_scalar" else array
        return self.torch.from_numpy(array).view(getattr(self.torch, dtype))

    def _tensor(self, term: Input) -> Any:
        tensor, requires_grad = self._tensors[term.name], self.manifest["parameters"].get(term.name)
        return self.torch.nn.Parameter(tensor, requires_grad) if self.torch and requires_grad is not None else tensor
