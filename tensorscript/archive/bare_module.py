"""A loaded module in a process without torch."""

from __future__ import annotations

import copy
import functools
from collections import OrderedDict
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Self, TypeAlias

from xdsl.dialects.builtin import ModuleOp

import tensorscript
from tensorscript.archive.container import Array, File
from tensorscript.dialects.module import REGISTRIES
from tensorscript.frontend.class_types import HOOKS, SOURCE, ClassType
from tensorscript.frontend.coded_weights import coded_names
from tensorscript.frontend.dynamic_sizes import DYNAMIC_SIZES
from tensorscript.frontend.python.classes import class_type_of
from tensorscript.frontend.python.conformance import check_assignment
from tensorscript.jit.decoding import decoded_weight
from tensorscript.jit.engine import Engine, Entry
from tensorscript.jit.frozen import FROZEN, pass_on_frozen
from tensorscript.jit.locks import LOCK
from tensorscript.jit.memory_regions import copies_that_share
from tensorscript.jit.objects import store_attribute
from tensorscript.jit.warmed import FILE_IDENTITY

if TYPE_CHECKING:
    from tensorscript.script_module import ScriptModule


class BareModule:
    """It keeps its calls, attributes, children and state. Its tensors are NumPy arrays that follow torch's rules."""

    def __init__(self) -> None:
        tables = (*REGISTRIES.values(), *HOOKS, *HOOKS.values(), "_forward_hooks_always_called")
        self.__dict__.update({name: OrderedDict() for name in tables}, _non_persistent_buffers_set=set())

    @functools.cached_property
    def _tensorscript_engine(self) -> Engine:
        return Engine(self, vars(self)[LOCK], arrays_are_tensors=True)

    @functools.cached_property
    def _tensorscript_call(self) -> Entry:
        return self._tensorscript_engine.entry("__call__")

    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        return self._tensorscript_call(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        for registry in REGISTRIES.values():
            if name in vars(self).get(registry, ()):
                return vars(self)[registry][name]
        if name in coded_names(vars(self)):
            return decoded_weight(self, name)
        raise AttributeError(f"'{type(self).__name__}' object has no attribute '{name}'")

    def __setattr__(self, name: str, value: object) -> None:
        check_assignment(vars(self)[SOURCE], name, value)
        frozen = vars(self).get(FROZEN)
        if frozen is not None and frozen.trusts(self) and getattr(self, name, ...) is not value:
            frozen.announce_change()
        store_attribute(self, name, value)

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        memo.update(copies_that_share(self.modules()) | memo)
        twin = memo[id(self)] = object.__new__(type(self))
        state = {name: value for name, value in vars(self).items() if not name.startswith("_tensorscript")}
        shared = {
            name: value for name, value in vars(self).items() if name in (SOURCE, LOCK, DYNAMIC_SIZES, FILE_IDENTITY)
        }
        twin.__dict__.update(copy.deepcopy(state, memo), **shared)
        pass_on_frozen(self, twin, memo)
        return twin

    def __reduce__(self) -> tuple[object, ...]:
        return tensorscript._pickled(self)

    def named_children(self) -> Iterator[tuple[str, BareModule]]:
        return ((name, child) for name, child in self._modules.items() if child is not None)

    def children(self) -> Iterator[BareModule]:
        return (child for _, child in self.named_children())

    def named_modules(self, memo: set[int] | None = None, prefix: str = "") -> Iterator[tuple[str, BareModule]]:
        memo = set() if memo is None else memo
        if id(self) not in memo:
            memo.add(id(self))
            yield prefix, self
            for name, child in self.named_children():
                yield from child.named_modules(memo, f"{prefix}.{name}" if prefix else name)

    def modules(self) -> Iterator[BareModule]:
        return (module for _, module in self.named_modules())

    def _named_tensors(self, registry: str) -> Iterator[tuple[str, Array]]:
        found: dict[int, tuple[str, Array]] = {}
        for path, module in self.named_modules():
            for name, tensor in vars(module)[registry].items():
                found.setdefault(id(tensor), (f"{path}.{name}" if path else name, tensor))
        return (pair for pair in found.values() if pair[1] is not None)

    def named_parameters(self) -> Iterator[tuple[str, Array]]:
        return self._named_tensors("_parameters")

    def named_buffers(self) -> Iterator[tuple[str, Array]]:
        return self._named_tensors("_buffers")

    def parameters(self) -> Iterator[Array]:
        return (tensor for _, tensor in self.named_parameters())

    def buffers(self) -> Iterator[Array]:
        return (tensor for _, tensor in self.named_buffers())

    def state_dict(self) -> dict[str, Array]:
        own = (*self._parameters.items(), *self._buffers.items())
        found = {name: each for name, each in own if each is not None and name not in self._non_persistent_buffers_set}
        for prefix, child in self.named_children():
            found.update({f"{prefix}.{name}": tensor for name, tensor in child.state_dict().items()})
        return found

    def save(self, f: File, _extra_files: dict[str, str | bytes] | None = None) -> None:
        """`tensorscript.save`."""
        tensorscript.save(self, f, _extra_files)

    def train(self, mode: bool = True) -> Self:
        for module in self.modules():
            module.training = mode
        return self

    def eval(self) -> Self:
        return self.train(False)

    @property
    def graph(self) -> ModuleOp:
        """The `module` stage."""
        return self._tensorscript_engine.graph()

    @property
    def class_type(self) -> ClassType:
        """Equal for instances that share their methods."""
        return class_type_of(self)


CompiledModule: TypeAlias = "ScriptModule | BareModule"
"""A compiled module in a process with or without torch."""
