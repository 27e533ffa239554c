"""`nn.Module`, its hooks and its containers. A class stands in for the methods of the one that it is named after."""

from __future__ import annotations

from collections.abc import (
    Callable,
    ItemsView,
    Iterable,
    Iterator,
    KeysView,
    Mapping,
    ValuesView,
)
from functools import cache
from typing import Any, Self

from tensorscript.dialects.module import REGISTER, Registration
from tensorscript.dialects.terms import Builtin
from tensorscript.frontend.standins.objects import (
    find_nothing,
    get_field,
    has_field,
    is_made_here,
    refuse,
    tensor_class,
)
from tensorscript.frontend.standins.protocols import (
    CallableModule,
    Function,
    FunctionModule,
    ParametrizedModule,
    Tensor,
)

_BUFFER, _TRANSIENT = Registration.BUFFER.value, Registration.TRANSIENT.value
CALL = "_call_impl"
"""The method of a module that runs its hooks and `forward`."""
OWN_FORWARD = "_tensorscript_own_forward"
"""A class attribute of the modules whose `forward` is the user's."""
as_parameter: Any = Builtin("as_parameter")
PARAMETRIZED = "torch.nn.utils.parametrize._inject_property.<locals>.get_parametrized"


def call_module(self: CallableModule, /, *args: object, **kwargs: object) -> object:
    return self._call_impl(*args, **kwargs)


def call_forward(self: CallableModule, /, *args: object, **kwargs: object) -> object:
    return self.forward(*args, **kwargs)


def call_function(self: FunctionModule, /, *args: object, **kwargs: object) -> object:
    """The `forward` of a function that is saved as a module."""
    return self.function(*args, **kwargs)


def find_registered(self: Module, name: str) -> object:
    """`nn.Module.__getattr__`."""
    if is_made_here(self):
        return get_field(self, name) if has_field(self, name) else find_nothing(self, name)
    for table in (self._parameters, self._buffers, self._modules):
        if name in table:
            return table[name]
    return find_nothing(self, name)


class HookedCall:
    """One call of a module with hooks. `started` counts the forward hooks that have been called."""

    def __init__(self, module: CallableModule, args: Iterable[object], kwargs: Mapping[str, object]) -> None:
        self.module, self.args, self.kwargs = module, args, kwargs
        self.result: object = None
        self.started = 0

    def run(self) -> None:
        module = self.module
        for hook, takes_keywords, _ in module._forward_pre_hooks:
            changed: Any = hook(module, self.args, self.kwargs) if takes_keywords else hook(module, self.args)
            if changed is not None and takes_keywords:
                self.args, self.kwargs = changed
            elif changed is not None:
                self.args = changed if isinstance(changed, tuple) else (changed,)
        self.result = module.forward(*self.args, **self.kwargs)
        for hook, takes_keywords, _ in module._forward_hooks:
            self.started += 1
            self.show(hook, takes_keywords)

    def show(self, hook: Function, takes_keywords: bool) -> None:
        """Call a forward hook, which may replace the result."""
        if takes_keywords:
            changed = hook(self.module, self.args, self.kwargs, self.result)
        else:
            changed = hook(self.module, self.args, self.result)
        if changed is not None:
            self.result = changed


def call_with_hooks(self: CallableModule, /, *args: object, **kwargs: object) -> object:
    call = HookedCall(self, args, kwargs)
    if not any(is_always_called for _, _, is_always_called in self._forward_hooks):
        call.run()
        return call.result
    try:
        call.run()
    except Exception:
        for position, (hook, takes_keywords, is_always_called) in enumerate(self._forward_hooks):
            if is_always_called and position >= call.started:
                try:
                    call.show(hook, takes_keywords)
                except Exception:
                    pass
        raise
    return call.result


@cache
def parametrized(name: str) -> Callable[[ParametrizedModule], Tensor]:
    return lambda self: self.parametrizations[name]()


class Module:
    _modules: dict[str, Any]
    _parameters: dict[str, Any]
    _buffers: dict[str, Any]

    def __init__(self) -> None:
        self.training = True

    def register_parameter(self, name: str, param: Tensor | None) -> None:
        object.__setattr__(self, name, param)

    def add_module(self, name: str, module: Module | None) -> None:
        object.__setattr__(self, name, module)

    def to(self, *args: object, **kwargs: object) -> Self:
        for holder in self.modules():
            is_new = is_made_here(holder)
            for value in (vars(holder) if is_new else {**holder._parameters, **holder._buffers}).values():
                is_weight = isinstance(value, tensor_class) and value.is_floating_point()
                if is_weight and value.to(*args, **kwargs) is not value:
                    refuse("compiled code cannot convert the weights of a module")
        return self

    def cpu(self) -> Self:
        return self

    def named_children(self) -> Iterator[tuple[str, Module]]:
        found: list[tuple[str, Module]] = []
        for name, child in self._modules.items():
            if child is not None and not any(child is other for _, other in found):
                found.append((name, child))
        return iter(found)

    def children(self) -> Iterator[Module]:
        return iter([child for _, child in self.named_children()])

    def modules(self) -> Iterator[Module]:
        return iter([inner for _, inner in self.named_modules()])

    def named_modules(self, memo: None = None, prefix: str = "") -> Iterator[tuple[str, Module]]:
        found = [(prefix, self)]
        for name, child in self.named_children():
            inner = child.named_modules(None, f"{prefix}.{name}" if prefix else name)
            found += [pair for pair in inner if not any(pair[1] is other for _, other in found)]
        return iter(found)

    def _named_tensors(self, registry: str, prefix: str, recurse: bool) -> Iterator[tuple[str, Tensor]]:
        found: list[tuple[str, Tensor]] = []
        for path, holder in self.named_modules(None, prefix) if recurse else [(prefix, self)]:
            for name, tensor in getattr(holder, registry).items():
                if tensor is not None and not any(tensor is other for _, other in found):
                    found.append((f"{path}.{name}" if path else name, tensor))
        return iter(found)

    def named_parameters(self, prefix: str = "", recurse: bool = True) -> Iterator[tuple[str, Tensor]]:
        return self._named_tensors("_parameters", prefix, recurse)

    def named_buffers(self, prefix: str = "", recurse: bool = True) -> Iterator[tuple[str, Tensor]]:
        return self._named_tensors("_buffers", prefix, recurse)

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        return iter([buffer for _, buffer in self.named_buffers("", recurse)])

    def get_submodule(self, target: str) -> Module:
        if not target:
            return self
        found = self
        for name in target.split("."):
            found = getattr(found, name)
        return found

    def parameters(self, recurse: bool = True) -> Iterator[Tensor]:
        return iter([parameter for _, parameter in self.named_parameters("", recurse)])

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        object.__setattr__(self, name, tensor)
        if not is_made_here(self) and name not in self._buffers:
            object.__setattr__(self, REGISTER + name, _BUFFER if persistent else _TRANSIENT)

    def get_parameter(self, target: str) -> object:
        return self.get_submodule(target)

    get_buffer = get_parameter

    def _get_name(self) -> str:
        return type(self).__name__

    def apply(self, fn: Callable[[Module], object]) -> Self:
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        for parameter in self.parameters():
            if set_to_none:
                parameter.grad = None
            elif parameter.grad is not None:
                parameter.grad.detach_().zero_()

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        for parameter in self.parameters():
            parameter.requires_grad_(requires_grad)
        return self

    def train(self, mode: bool = True) -> Self:
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        return self.train(False)


class Parameter:
    def __new__(cls, data: Tensor, requires_grad: bool = True) -> Any:
        return as_parameter(data.detach().requires_grad_(requires_grad))


class Chain(Module):
    """A slice of a `Sequential` or a `ModuleList`."""

    def __init__(self, steps: list[Function], has_own_forward: bool = False) -> None:
        self.steps, self.has_own_forward = steps, has_own_forward

    @property
    def _modules(self) -> dict[str, Function]:  # type: ignore[override]
        return {str(position): step for position, step in enumerate(self.steps)}

    def __add__(self, other: Iterable[Function]) -> Chain:
        return Chain([*self.steps, *other])

    def __len__(self) -> int:
        return len(self.steps)

    def __iter__(self) -> Iterator[Function]:
        return iter(self.steps)

    def __reversed__(self) -> Iterator[Function]:
        return iter(self.steps[::-1])

    def __getitem__(self, key: int | slice) -> Function:
        return Chain(self.steps[key], self.has_own_forward) if isinstance(key, slice) else self.steps[key]

    def __call__(self, input: object) -> object:
        if self.has_own_forward:
            refuse("a slice of a container that has its own `forward` cannot be called: loop over it")
        for step in self.steps:
            input = step(input)
        return input

    forward = __call__


class ModuleList(Module):
    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        self.training = True
        if modules:
            for position, module in enumerate(modules):
                setattr(self, str(position), module)

    def __len__(self) -> int:
        return len(self._modules)

    def __iter__(self) -> Iterator[Function]:
        return iter(self._modules.values())

    def __reversed__(self) -> Iterator[Function]:
        return iter(list(self._modules.values())[::-1])

    def __getitem__(self, key: int | slice) -> Function:
        return Chain(list(self._modules.values()), hasattr(self, "_tensorscript_own_forward"))[key]

    def __add__(self, other: Iterable[Function]) -> Chain:
        return Chain([*self, *other])


class Sequential(ModuleList):
    def __init__(self, *steps: Any) -> None:
        self.training = True
        is_named = len(steps) == 1 and isinstance(steps[0], dict)
        for name, step in steps[0].items() if is_named else enumerate(steps):
            setattr(self, str(name), step)

    def forward(self, input: object) -> object:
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

    def __getitem__(self, key: str) -> object:
        return self._modules[key]

    def keys(self) -> KeysView[str]:
        return self._modules.keys()

    def values(self) -> ValuesView[Module]:
        return self._modules.values()

    def items(self) -> ItemsView[str, Module]:
        return self._modules.items()


class ParametrizationList(ModuleList):
    is_tensor: bool
    ntensors: int
    original: object

    def forward(self) -> object:
        values = [self.original] if self.is_tensor else [getattr(self, f"original{i}") for i in range(self.ntensors)]
        for step in self:
            values = [step(*values)]
        return values[0]


class ParameterList(Module):
    _size: int

    def _listed(self) -> list[object]:
        return [getattr(self, str(position)) for position in range(self._size)]

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[object]:
        return iter(self._listed())

    def __reversed__(self) -> Iterator[object]:
        return iter(self._listed()[::-1])

    def __getitem__(self, key: int | slice) -> object:
        return self._listed()[key]


class ParameterDict(Module):
    _keys: dict[str, None]

    def _table(self) -> dict[str, object]:
        return {key: getattr(self, key) for key in self._keys}

    def __len__(self) -> int:
        return len(self._keys)

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __reversed__(self) -> Iterator[str]:
        return iter(list(self._keys)[::-1])

    def __contains__(self, key: str) -> bool:
        return key in self._keys

    def __getitem__(self, key: str) -> object:
        return getattr(self, key)

    def get(self, key: str, default: object = None) -> object:
        return getattr(self, key) if key in self._keys else default

    def keys(self) -> KeysView[str]:
        return self._keys.keys()

    def values(self) -> ValuesView[object]:
        return self._table().values()

    def items(self) -> ItemsView[str, object]:
        return self._table().items()


FUNCTIONS: dict[str, Function] = {
    "torch.nn.modules.module.__getattr__": find_registered,
    "torch.nn.modules.module._wrapped_call_impl": call_module,
}
CLASSES: dict[str, type] = {
    "torch.nn.parameter.Parameter": Parameter,
    "torch.nn.modules.module.Module": Module,
    **{
        f"torch.nn.modules.container.{cls.__name__}": cls
        for cls in (ModuleList, Sequential, ModuleDict, ParameterList, ParameterDict)
    },
    "torch.nn.utils.parametrize.ParametrizationList": ParametrizationList,
}
