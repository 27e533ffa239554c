"""How a recorder comes to know of the calls of torch's functions, and of compiled code."""

from __future__ import annotations

import builtins
import functools
import inspect
import threading
import types
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import CheckpointFunction

from tensorscript.dialects import prim
from tensorscript.dialects.terms import Builtin
from tensorscript.frontend import markers
from tensorscript.frontend.assumptions import replaced
from tensorscript.frontend.trace.traces import Result, StepKind
from tensorscript.jit.engine import Entry
from tensorscript.script_module import ScriptModule
from tensorscript.tracing.bytecode import UNKNOWN
from tensorscript.tracing.gradients import TENSOR_HOOKS
from tensorscript.tracing.recorder import Recorder
from tensorscript.tracing.values import concrete, tensors_in

_SYNTAX = {
    **{f"__{name}__": name for name in (*prim.BUILTIN_OPS, "abs", "len", "bool", "int", "float")},
    **{"__div__": "truediv", "__idiv__": "itruediv", "__index__": "int", "__contains__": "contains"},
}
_REFLECTED = {f"__r{name}__": name for name in prim.BINARY_OPERATORS} | {"__rdiv__": "truediv"}
_PLAIN_RESULTS = (
    "dim",
    "ndimension",
    "ndim",
    "element_size",
    "itemsize",
    "__len__",
    "__int__",
    "__float__",
    "__index__",
)
"""These give a number that Python insists on, or that is of no use unless it is known."""
_QUERIES = ("shape", "size", "stride", "numel", "dtype", *_PLAIN_RESULTS)
_UNRECORDED = {
    *("device", "layout", "_version", "_base"),
    *("is_cpu", "is_cuda", "is_meta", "is_mps", "is_xpu", "is_xla", "is_nested", "is_sparse", "is_quantized"),
    *("get_device", "__dir__"),
}
_ESCAPES = ("data_ptr", "untyped_storage", "storage", "__dlpack__", "__reduce_ex__", "apply_", "map_")
_OTHER_KIND = "Python took numbers of another type from this tensor"
_patching = threading.RLock()


class Patch(NamedTuple):
    """An attribute that is replaced while a run is recorded. In other threads the replacement acts as the original."""

    owner: object
    name: str
    replacement: object


def active() -> Recorder | None:
    """The recorder that should know of what this thread does now."""
    recorder = markers.tracing.recorder
    return recorder if isinstance(recorder, Recorder) and not recorder.is_paused else None


@dataclass(frozen=True)
class _TorchCall:
    """A call that a `TorchFunctionMode` has seen."""

    function: Callable[..., Any]
    arguments: Sequence[Any]
    keywords: Mapping[str, object]

    def run(self) -> Any:
        return self.function(*concrete(self.arguments), **concrete(self.keywords))

    def classify(self) -> tuple[StepKind, str]:
        """Whether this is a "call", or a "method", "get" or "set" of a tensor, and its name."""
        name = getattr(self.function, "__name__", "")
        if name in ("__get__", "__set__"):
            descriptor: Any = getattr(self.function, "__self__", None)
            return "get" if name == "__get__" else "set", getattr(descriptor, "fget", descriptor).__name__
        is_method = getattr(self.function, "__qualname__", "").startswith(("Tensor.", "TensorBase."))
        return "method" if is_method else "call", name

    def given_keywords(self) -> dict[str, object]:
        """Without those that have their defaults: torch's Python functions hand on all parameters, private ones too."""
        if not self.keywords or not isinstance(self.function, types.FunctionType):
            return dict(self.keywords)
        declared = inspect.signature(self.function, follow_wrapped=False).parameters
        return {k: value for k, value in self.keywords.items() if k not in declared or value is not declared[k].default}


def _record(recorder: Recorder, call: _TorchCall) -> object:
    """Make a call, record it, and give what the run goes on with."""
    kind, name = call.classify()
    if name == "backward" or (kind, name) == ("set", "grad"):
        raise recorder.refusal("it changes the `grad` of a tensor: script it, or use torch.autograd.grad")
    if kind != "call" and _is_left_to_python(recorder, call.arguments[0], name):
        return call.run()
    if name in ("numpy", "__array__"):
        return _as_array(recorder, call)
    if torch.is_autocast_enabled("cpu"):
        raise recorder.refusal("autocast is not supported; convert the module and its inputs instead")
    given = list(tensors_in((call.arguments, call.keywords)))
    with recorder.calling(call.arguments, call.keywords):
        value = call.run()
    if not given and not list(tensors_in(value)):
        return value
    keywords = call.given_keywords()
    result = _add_step(recorder, call, keywords)
    if name in _PLAIN_RESULTS:
        return recorder.guard(result, value, f"Python used the {name.strip('_')} of a tensor, which was {value}")
    is_in_place = name.endswith("_") and (not name.endswith("__") or name.startswith("__i"))
    if is_in_place or name == "__setitem__" or keywords.get("inplace") or "out" in keywords:
        recorder.after_write(tensors_in(keywords["out"]) if "out" in keywords else given[:1])
    elif not given and isinstance(value, torch.Tensor):
        recorder.track_if_borrowed(value)
    if is_in_place and given and value is given[0]:
        return value
    if name in ("item", "tolist"):
        recorder.guard(recorder.add("method", "is_floating_point", given[0]), given[0].is_floating_point(), _OTHER_KIND)
    followed = recorder.follow(value, result, may_differ=name == "grad")
    if name == "view_as":
        recorder.gradients.on_view(given[0], followed)
    return followed


def _is_left_to_python(recorder: Recorder, tensor: torch.Tensor, name: str) -> bool:
    """Whether an attribute of a tensor is one that becomes no step. If so, guard what Python learns from it."""
    if name in _ESCAPES:
        raise recorder.refusal(f"a trace cannot follow a tensor through {name}()")
    if name in ("__repr__", "__format__"):
        recorder.guard_elements(tensor, "Python made text of this tensor, which had other elements")
    elif name == "__hash__":
        recorder.identities.compare(tensor, UNKNOWN)
    elif name == "grad_fn":
        recorder.guard(
            recorder.add("get", "is_leaf", tensor), tensor.is_leaf, "Python looked at the grad_fn of a tensor"
        )
    elif name in TENSOR_HOOKS:
        recorder.gradients.on_tensor_hook(tensor, name)
    else:
        return name in _UNRECORDED
    return True


def _add_step(recorder: Recorder, call: _TorchCall, keywords: Mapping[str, object]) -> Result:
    """Special methods become the syntax that calls them: `x.__radd__(1)` is recorded as `1 + x`."""
    (kind, name), arguments = call.classify(), call.arguments
    add = functools.partial(recorder.add, keywords=keywords, is_pure=name in _QUERIES)
    if name in _REFLECTED:
        return add("call", Builtin(_REFLECTED[name]), *reversed(arguments))
    if name in _SYNTAX:
        return add("call", Builtin(_SYNTAX[name]), *arguments)
    if name == "__reversed__":
        return add(kind, "flip", arguments[0], 0)
    if name == "__deepcopy__":
        return add(kind, "clone", arguments[0])
    return add(kind, call.function if kind == "call" else name, *arguments)


def _as_array(recorder: Recorder, call: _TorchCall) -> object:
    """What NumPy makes of a tensor is a constant for as long as the tensor is the same."""
    tensor = call.arguments[0]
    recorder.guard_elements(tensor, "NumPy used this tensor, which had other elements")
    array = call.run().view()
    array.flags.writeable = False
    recorder.shared_memory.add(tensor)
    return array


class _Functions(TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(
        self,
        function: Callable[..., object],
        types: object,
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> object:
        keywords = {} if kwargs is None else kwargs
        if (recorder := active()) is None:
            return function(*args, **keywords)
        with recorder.paused():
            return _record(recorder, _TorchCall(function, args, keywords))


class _UnseenOperators(TorchDispatchMode):  # type: ignore[misc]
    """Notices the operators that C++ runs outside any function that was recorded."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Skipping it would import it, which takes seconds."""
        return False

    def __torch_dispatch__(
        self,
        function: torch._ops.OpOverload,
        types: object,
        args: Sequence[torch.Tensor] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> object:
        keywords = {} if kwargs is None else kwargs
        if (recorder := active()) is None:
            return function(*args, **keywords)
        with recorder.paused():
            value = function(*concrete(args), **concrete(keywords))
            name = function.overloadpacket.__name__
            if not any(map(recorder.is_known, tensors_in((args, keywords)))):
                if name == "empty":
                    # Two runs should be the same.
                    value.zero_()
                recorder.made_unseen.update({tensor: True for tensor in tensors_in(value)})
                return value
            if name in ("detach", "alias") or (name == "view" and value.shape == args[0].shape):
                operator = Builtin("aten.detach" if name == "detach" else "aten.alias")
                return recorder.follow(value, recorder.add("call", operator, args[0]))
            raise recorder.refusal(f"{function} is called from C++ code, which a trace cannot follow")


def preserve_state(recorder: Recorder, root: object, with_parameters: bool) -> None:
    """Undo, when the run ends, whatever it has done to the modules of a tree."""
    if not isinstance(root, torch.nn.Module):
        return
    for module in root.modules():
        tables = [vars(module), module._buffers]
        if with_parameters:
            tables.append(module._parameters)
        for table in tables:
            recorder.undo.callback(table.update, {k: v for k, v in table.items() if not k.startswith("_tensorscript")})
            for tensor in filter(torch.is_tensor, table.values()):
                recorder.preserve(tensor)


def _whole_call(original: Callable[..., object], callee_of: Callable[[Any], tuple[object, str | None]]) -> object:
    """A `__call__` for compiled code. `callee_of` gives the object and the method that the step calls."""

    def call(self: object, /, *arguments: object, **keywords: object) -> object:
        if (recorder := active()) is None:
            return original(self, *arguments, **keywords)
        callee, method = callee_of(self)
        with recorder.paused():
            preserve_state(recorder, callee, with_parameters=True)
        return recorder.call_whole(callee, method, functools.partial(original, self), arguments, keywords)

    return call


def _make_subclass(original: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    """No mode sees this function, which `nn.Parameter` calls."""

    @functools.wraps(original)
    def call(cls: type, data: torch.Tensor, *arguments: object, **keywords: object) -> torch.Tensor:
        if (recorder := active()) is None:
            return original(cls, data, *arguments, **keywords)
        with recorder.paused():
            made, leaf = original(cls, data, *arguments, **keywords), recorder.add("method", "detach", data)
            return recorder.follow(made, recorder.add("method", "requires_grad_", leaf, made.requires_grad))

    return call


def _as_subclass(
    original: Callable[[torch.Tensor, type], torch.Tensor],
) -> Callable[[torch.Tensor, type], torch.Tensor]:
    """No mode sees this one either."""

    def call(tensor: torch.Tensor, cls: type) -> torch.Tensor:
        if (recorder := active()) is None:
            return original(tensor, cls)
        with recorder.paused():
            return recorder.follow(original(tensor, cls), recorder.add("call", Builtin("aten.alias"), tensor))

    return call


def _checkpoint(original: Callable[..., object]) -> Callable[..., object]:
    """The reentrant checkpoint's `backward` cannot be compiled. What it wraps is traced as ordinary code."""

    def call(function: Callable[..., object], preserves_rng_state: bool, *arguments: object) -> object:
        return function(*arguments) if active() else original(function, preserves_rng_state, *arguments)

    return call


def _patches() -> Iterator[Patch]:
    length, was_tracing, torch_script = len, torch._C._is_tracing, torch.jit._trace.script

    @functools.wraps(len)
    def traced_length(value: Sized, /) -> object:
        """Python would turn what `__len__` gives into a plain int, and so fix the batch size."""
        if isinstance(value, torch.Tensor) and (recorder := active()) is not None:
            with recorder.paused():
                return recorder.compute(length, Builtin("len"), [value])
        return length(value)

    def script(function: Callable[..., object], *arguments: object, **keywords: object) -> object:
        """This is what `torch.jit.script_if_tracing` calls."""
        return markers.script_if_tracing(function) if active() else torch_script(function, *arguments, **keywords)

    yield Patch(builtins, "len", traced_length)
    yield Patch(torch.Tensor, "_make_subclass", staticmethod(_make_subclass(torch.Tensor._make_subclass)))
    yield Patch(torch.Tensor, "as_subclass", _as_subclass(torch.Tensor.as_subclass))
    yield Patch(torch._C, "_is_tracing", lambda: active() is not None or was_tracing())
    yield Patch(torch.jit._trace, "script", script)
    yield Patch(CheckpointFunction, "apply", staticmethod(_checkpoint(CheckpointFunction.apply)))
    callees: dict[type, Callable[[Any], tuple[object, str | None]]] = {
        Entry: lambda entry: (entry.engine.root, entry.method),
        ScriptModule: lambda module: (module, "__call__"),
        torch.jit.ScriptFunction: lambda function: (function, None),
    }
    for cls, callee_of in callees.items():
        yield Patch(cls, "__call__", _whole_call(cls.__call__, callee_of))


@contextmanager
def intercepted(recorder: Recorder, more_patches: Iterable[Patch]) -> Iterator[None]:
    with _patching, ExitStack() as stack:
        outer, markers.tracing.recorder = markers.tracing.recorder, recorder
        stack.callback(setattr, markers.tracing, "recorder", outer)
        if outer is None:
            for patch in [*_patches(), *more_patches]:
                stack.enter_context(replaced(*patch))
        else:
            # The outer recorder is paused, which hides torch's functions from every mode.
            stack.enter_context(torch._C._EnableTorchFunction())
        stack.enter_context(_Functions())
        stack.enter_context(_UnseenOperators())
        yield
