"""How a recorder comes to know of the calls of torch's functions, and of compiled code."""

from __future__ import annotations

import builtins
import functools
import inspect
import threading
import types
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from tensorscript.dialects import prim
from tensorscript.dialects.terms import Builtin
from tensorscript.frontend import markers
from tensorscript.frontend.assumptions import replaced
from tensorscript.jit.engine import Entry
from tensorscript.script_module import ScriptModule
from tensorscript.tracing.bytecode import UNKNOWN
from tensorscript.tracing.recorder import Recorder
from tensorscript.tracing.values import concrete, tensors_in

_SYNTAX = {
    **{f"__{name}__": name for name in (*prim.BUILTIN_OPS, "abs", "len", "bool", "int", "float")},
    **{"__div__": "truediv", "__idiv__": "itruediv", "__index__": "int"},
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
    *("device", "layout", "grad", "_version", "_base"),
    *("is_cpu", "is_cuda", "is_meta", "is_mps", "is_xpu", "is_xla", "is_nested", "is_sparse", "is_quantized"),
    *("get_device", "retain_grad", "register_hook", "__hash__", "__dir__"),
}
_ESCAPES = ("data_ptr", "untyped_storage", "storage", "__dlpack__", "__reduce_ex__", "backward", "apply_", "map_")
_OTHER_KIND = "Python took numbers of another type from this tensor"
_patching = threading.RLock()


def active() -> Recorder | None:
    """The recorder that should know of what this thread does now."""
    recorder = markers.tracing.recorder
    return None if recorder is None or recorder.is_paused else recorder


def _without_defaults(function: Any, keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Torch's Python functions hand on all their parameters, private ones too."""
    if not keywords or not isinstance(function, types.FunctionType):
        return dict(keywords)
    declared = inspect.signature(function, follow_wrapped=False).parameters
    return {key: value for key, value in keywords.items() if key not in declared or value is not declared[key].default}


def _name_of(function: Any) -> tuple[str, str]:
    """Whether this is a "call", or a "method", "get" or "set" of a tensor, and its name."""
    name = getattr(function, "__name__", "")
    if name in ("__get__", "__set__"):
        return name.strip("_"), getattr(function.__self__, "fget", function.__self__).__name__
    is_method = getattr(function, "__qualname__", "").startswith(("Tensor.", "TensorBase."))
    return "method" if is_method else "call", name


def _record(recorder: Recorder, function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    kind, name = _name_of(function)
    if kind != "call" and name in ("__repr__", "__format__"):
        recorder.guard_elements(arguments[0], "Python made text of this tensor, which had other elements")
        return function(*concrete(arguments), **concrete(keywords))
    if name == "__hash__":
        recorder.identities.compare(arguments[0], UNKNOWN)
    if kind != "call" and name in _UNRECORDED:
        return function(*concrete(arguments), **concrete(keywords))
    if kind != "call" and name in _ESCAPES:
        raise recorder.refusal(f"a trace cannot follow a tensor through {name}()")
    if (kind, name) == ("get", "grad_fn"):
        is_leaf = arguments[0].is_leaf
        recorder.guard(
            recorder.add("get", "is_leaf", arguments[0]), is_leaf, "Python looked at the grad_fn of a tensor"
        )
        return function(*arguments)
    if name in ("numpy", "__array__"):
        return _as_array(recorder, function, arguments, keywords)
    if torch.is_autocast_enabled("cpu"):
        raise recorder.refusal("autocast is not supported; convert the module and its inputs instead")
    given = list(tensors_in((arguments, keywords)))
    with recorder.calling(arguments, keywords):
        value = function(*concrete(arguments), **concrete(keywords))
    if not given and not any(True for _ in tensors_in(value)):
        return value
    target, keywords = function if kind == "call" else name, _without_defaults(function, keywords)
    if name in _SYNTAX or name in _REFLECTED:
        arguments = arguments[::-1] if name in _REFLECTED else arguments
        kind, target = "call", Builtin(_SYNTAX.get(name) or _REFLECTED[name])
    elif name == "__contains__":
        kind, target = "call", Builtin("contains")
    elif name in ("__reversed__", "__deepcopy__"):
        target, arguments = ("flip", (arguments[0], 0)) if name == "__reversed__" else ("clone", arguments[:1])
    result = recorder.add(kind, target, *arguments, keywords=keywords, is_pure=name in _QUERIES)
    if name in _PLAIN_RESULTS:
        return recorder.guard(result, value, f"Python used the {name.strip('_')} of a tensor, which was {value}")
    is_in_place = name.endswith("_") and (not name.endswith("__") or name.startswith("__i"))
    if is_in_place or name == "__setitem__" or keywords.get("inplace") or "out" in keywords:
        recorder.shared_memory.after_write(tensors_in(keywords["out"]) if "out" in keywords else given[:1])
    elif not given and isinstance(value, torch.Tensor):
        recorder.note_if_borrowed(value)
    if is_in_place and given and value is given[0]:
        return value
    if name in ("item", "tolist"):
        recorder.guard(recorder.add("method", "is_floating_point", given[0]), given[0].is_floating_point(), _OTHER_KIND)
    return recorder.follow(value, result)


def _as_array(recorder: Recorder, function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """What NumPy makes of a tensor is a constant for as long as the tensor is the same."""
    recorder.guard_elements(arguments[0], "NumPy used this tensor, which had other elements")
    array = function(*arguments, **keywords).view()
    array.flags.writeable = False
    recorder.shared_memory.add(arguments[0])
    return array


class _Functions(TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if (recorder := active()) is None:
            return function(*args, **kwargs or {})
        with recorder.paused():
            return _record(recorder, function, args, kwargs or {})


class _UnseenOperators(TorchDispatchMode):  # type: ignore[misc]
    """Notices the operators that C++ runs outside any function that was recorded."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Skipping it would import it, which takes seconds."""
        return False

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if (recorder := active()) is None:
            return function(*args, **kwargs or {})
        with recorder.paused():
            value = function(*concrete(args), **concrete(kwargs or {}))
            traced = [tensor for tensor in tensors_in((args, kwargs)) if recorder.is_known(tensor)]
            name = function.overloadpacket.__name__
            if not traced:
                if name == "empty":
                    # Two runs should be the same.
                    value.zero_()
                recorder.made_unseen.update({tensor: True for tensor in tensors_in(value)})
                return value
            if name in ("detach", "alias") or (name == "view" and value.shape == args[0].shape):
                return recorder.follow(
                    value, recorder.add("call", Builtin(f"aten.{name.replace('view', 'alias')}"), args[0])
                )
            raise recorder.refusal(f"{function} is called from C++ code, which a trace cannot follow")


def preserve_state(recorder: Recorder, root: Any, with_parameters: bool) -> None:
    """See to it that tracing leaves the modules of a tree as they are."""
    for module in root.modules() if isinstance(root, torch.nn.Module) else ():
        for table in (vars(module), module._buffers, *[module._parameters] * with_parameters):
            recorder.undo.callback(table.update, {k: v for k, v in table.items() if not k.startswith("_tensorscript")})
            for tensor in tensors_in(
                table if table is not vars(module) else [*filter(torch.is_tensor, table.values())]
            ):
                recorder.preserve(tensor)


def _intercepting(original: Any, callee_of: Callable[[Any], tuple[Any, str | None]]) -> Any:
    def call(self: Any, /, *arguments: Any, **keywords: Any) -> Any:
        if (recorder := active()) is None:
            return original(self, *arguments, **keywords)
        callee, method = callee_of(self)
        with recorder.paused():
            preserve_state(recorder, callee, with_parameters=True)
        return recorder.call_whole(callee, method, functools.partial(original, self), arguments, keywords)

    return call


def _made_subclass(original: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    """No mode sees this function, which `nn.Parameter` calls, nor the next."""

    def call(cls: type, data: torch.Tensor, *arguments: object, **keywords: object) -> torch.Tensor:
        if (recorder := active()) is None:
            return original(cls, data, *arguments, **keywords)
        with recorder.paused():
            made, leaf = original(cls, data, *arguments, **keywords), recorder.add("method", "detach", data)
            return recorder.follow(made, recorder.add("method", "requires_grad_", leaf, made.requires_grad))

    return call


def _as_subclass(original: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    def call(tensor: torch.Tensor, cls: type) -> torch.Tensor:
        if (recorder := active()) is None:
            return original(tensor, cls)
        with recorder.paused():
            return recorder.follow(original(tensor, cls), recorder.add("call", Builtin("aten.alias"), tensor))

    return call


def _replacements() -> Iterator[tuple[Any, str, Any]]:
    """Each differs from what it replaces only in a thread that is being recorded."""
    length, was_tracing, torch_script = len, torch._C._is_tracing, torch.jit._trace.script

    @functools.wraps(len)
    def traced_length(value: Any, /) -> Any:
        """Python would turn what `__len__` gives into a plain int, and so fix the batch size."""
        if isinstance(value, torch.Tensor) and (recorder := active()) is not None:
            with recorder.paused():
                return recorder.compute(length, Builtin("len"), [value])
        return length(value)

    yield builtins, "len", traced_length
    yield torch.Tensor, "_make_subclass", staticmethod(_made_subclass(torch.Tensor._make_subclass))
    yield torch.Tensor, "as_subclass", _as_subclass(torch.Tensor.as_subclass)
    yield torch._C, "_is_tracing", lambda: active() is not None or was_tracing()
    # This is what `torch.jit.script_if_tracing` calls.
    yield torch.jit._trace, "script", lambda *a, **k: (markers.script_if_tracing if active() else torch_script)(*a, **k)
    callees: dict[type, Callable[[Any], tuple[Any, str | None]]] = {
        Entry: lambda entry: (entry.engine.root, entry.method),
        ScriptModule: lambda module: (module, "__call__"),
        torch.jit.ScriptFunction: lambda function: (function, None),
    }
    for cls, callee_of in callees.items():
        yield cls, "__call__", _intercepting(cls.__call__, callee_of)


@contextmanager
def intercepted(recorder: Recorder, more_replacements: Iterable[tuple[Any, str, Any]]) -> Iterator[None]:
    with _patching, ExitStack() as stack:
        outer, markers.tracing.recorder = markers.tracing.recorder, recorder
        stack.callback(setattr, markers.tracing, "recorder", outer)
        if outer is None:
            for owner, name, replacement in [*_replacements(), *more_replacements]:
                stack.enter_context(replaced(owner, name, replacement))
        else:
            # The outer recorder is paused, which hides torch's functions from every mode.
            stack.enter_context(torch._C._EnableTorchFunction())
        stack.enter_context(_Functions())
        stack.enter_context(_UnseenOperators())
        yield
