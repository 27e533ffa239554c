"""Source that is compiled in place of library code which is too dynamic, or not written in Python.

Nothing here runs in Python. A class stands in for the methods of the torch class that it is named after.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from tensorscript.frontend import markers


def call_with_hooks(self: Any, *args: Any, **kwargs: Any) -> Any:
    for hook, takes_keywords in self._forward_pre_hooks:
        changed = hook(self, args, kwargs) if takes_keywords else hook(self, args)
        if changed is not None and takes_keywords:
            args, kwargs = changed
        elif changed is not None:
            args = changed if isinstance(changed, tuple) else (changed,)
    result = self.forward(*args, **kwargs)
    for hook, takes_keywords in self._forward_hooks:
        changed = hook(self, args, kwargs, result) if takes_keywords else hook(self, args, result)
        if changed is not None:
            result = changed
    return result


class Module:
    _modules: dict[str, Any]
    _parameters: dict[str, Any]
    _buffers: dict[str, Any]

    def named_children(self) -> Iterator[tuple[str, Any]]:
        found: list[tuple[str, Any]] = []
        for name, child in self._modules.items():
            if child is not None and not any(child is other for _, other in found):
                found.append((name, child))
        return iter(found)

    def children(self) -> Iterator[Any]:
        return iter([child for _, child in self.named_children()])

    def modules(self) -> Iterator[Any]:
        found = [self]
        for child in self.children():
            found += [inner for inner in child.modules() if not any(inner is other for other in found)]
        return iter(found)

    def parameters(self, recurse: bool = True) -> Iterator[Any]:
        found: list[Any] = []
        for holder in self.modules() if recurse else [self]:
            found += [p for p in holder._parameters.values() if p is not None and not any(p is q for q in found)]
        return iter(found)

    def register_buffer(self, name: str, tensor: Any, persistent: bool = True) -> None:
        setattr(self, name, tensor)


class Chain:
    """A slice of a `Sequential` or a `ModuleList`."""

    def __init__(self, steps: list[Any]) -> None:
        self.steps = steps

    def __len__(self) -> int:
        return len(self.steps)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.steps)

    def __getitem__(self, key: Any) -> Any:
        return Chain(self.steps[key]) if isinstance(key, slice) else self.steps[key]

    def __call__(self, input: Any) -> Any:
        for step in self.steps:
            input = step(input)
        return input


class ModuleList(Module):
    def __len__(self) -> int:
        return len(self._modules)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._modules.values())

    def __getitem__(self, key: Any) -> Any:
        return Chain(list(self._modules.values()))[key]


class Sequential(ModuleList):
    def forward(self, input: Any) -> Any:
        for module in self:
            input = module(input)
        return input


class ModuleDict(Module):
    def __len__(self) -> int:
        return len(self._modules)

    def __iter__(self) -> Iterator[str]:
        return iter(self._modules)

    def __contains__(self, key: str) -> bool:
        return key in self._modules

    def __getitem__(self, key: str) -> Any:
        return self._modules[key]

    def keys(self) -> Any:
        return self._modules.keys()

    def values(self) -> Any:
        return self._modules.values()

    def items(self) -> Any:
        return self._modules.items()


def check(condition: Any, message: str) -> None:
    if not condition:
        raise AssertionError(message)


def second(first: Any, value: Any) -> Any:
    return value


def as_tuple(value: Any, count: int) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, Iterable) else (value,) * count


CLASSES: dict[str, type] = {
    "torch.nn.modules.module.Module": Module,
    **{f"torch.nn.modules.container.{cls.__name__}": cls for cls in (ModuleList, Sequential, ModuleDict)},
}
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "torch._assert": check,
    "torch.jit.annotate": second,
    "typing.cast": second,
    "torch.nn.modules.utils._single": lambda x: as_tuple(x, 1),
    "torch.nn.modules.utils._pair": lambda x: as_tuple(x, 2),
    "torch.nn.modules.utils._triple": lambda x: as_tuple(x, 3),
    "torch.nn.modules.utils._quadruple": lambda x: as_tuple(x, 4),
    f"{markers.__name__}.annotate": second,
    "torch.jit._async.fork": markers.fork,
    "torch.jit._async.wait": markers.wait,
}
