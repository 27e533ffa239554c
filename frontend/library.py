"""What the functions, classes and constants of Python, torch and NumPy stand for.

They are told by what they are, never by how the source spells them. Neither torch nor torchvision is imported
here: an object of theirs can only turn up once the user has done that.
"""

from __future__ import annotations

import builtins
import collections.abc
import numbers
import sys
import types
import typing
from functools import cache
from operator import attrgetter
from typing import Any

import numpy as np

from tensorscript.dialects import aten, dtypes, operators
from tensorscript.dialects.errors import AXIS_ERROR, FROZEN_FIELD_ERROR, LINALG_ERROR, NUMPY_LINALG_ERROR
from tensorscript.dialects.operators.core.complex import COMPLEX_DTYPES
from tensorscript.dialects.terms import Builtin, Opaque, Term, Token
from tensorscript.dialects.torch_version import loaded_torch, old_torch
from tensorscript.frontend import markers

_BUILTIN_NAMES = {
    *("bool", "int", "float", "str", "list", "tuple", "dict", "set", "frozenset", "range", "slice", "type", "object"),
    *("len", "abs", "min", "max", "sum", "any", "all", "round", "divmod", "pow", "sorted", "reversed", "enumerate"),
    *("zip", "map", "filter", "iter", "next", "isinstance", "issubclass", "callable", "getattr", "hasattr", "setattr"),
    *("repr", "ascii", "format", "print", "ord", "chr", "bin", "hex", "oct", "bytes", "complex", "NoneType"),
}
_RENAMED = {
    "functools.partial": "functools.partial",
    "_functools.reduce": "functools.reduce",
    "collections.OrderedDict": "collections.OrderedDict",
    FROZEN_FIELD_ERROR: FROZEN_FIELD_ERROR,
    "_warnings.warn": "warnings.warn",
    "torch.Tensor": "torch.Tensor",
    "torch.autograd.variable.Variable": "torch.Tensor",
    "torch._C._LinAlgError": LINALG_ERROR,
    NUMPY_LINALG_ERROR: NUMPY_LINALG_ERROR,
    AXIS_ERROR: AXIS_ERROR,
    "torch.is_grad_enabled": "autograd.is_enabled",
    "torch._C._set_grad_enabled": "autograd.set_mode",
    "torch.autograd.backward": "autograd.backward",
    "torch.Size": "torch.Size",
    "torch.device": "torch.device",
    "torch.dtype": "torch.dtype",
    **{f"numpy.{name}": f"numpy.{name}" for name in ("ndarray", "generic", "number", "integer", "floating")},
    "torchvision.utils._log_api_usage_once": "nothing",
    "torch.cuda.memory.empty_cache": "nothing",
    **{f"logging.{name}": f"logging.{name}" for name in ("debug", "info", "warning", "error", "critical")},
    "torchvision.extension._assert_has_ops": "nothing",
    **{f"numbers.{name}": f"numbers.{name}" for name in numbers.__all__},
    **{f"collections.abc.{name}": f"abc.{name}" for name in collections.abc.__all__},
    **{f"enum.{name}": f"enum:{name}" for name in ("Enum", "IntEnum", "StrEnum", "Flag", "IntFlag")},
    **{f"builtins.{name}": "types.FunctionType" for name in ("function", "method", "builtin_function_or_method")},
    "builtins.generator": "generator",
}
_ALWAYS: dict[str, Term] = {
    "torch._jit_internal.is_scripting": True,
    f"{markers.__name__}.is_scripting": True,
    f"{markers.__name__}.is_tracing": False,
    "torch._C._get_tracing_state": None,
    **dict.fromkeys(
        [
            # A tensor with a `__torch_function__` of its own is refused as an input, and so is a call under a mode.
            *(f"torch._C._has_torch_function{suffix}" for suffix in ("", "_unary", "_variadic")),
            # Compiled code does not run under torch's tracer and its exporters.
            *("torch.jit._trace.is_tracing", "torchvision._is_tracing", "torch.onnx.is_in_onnx_export"),
            *("torch.compiler.is_compiling", "torch.compiler.is_dynamo_compiling", "torch.compiler.is_exporting"),
        ],
        False,
    ),
}
"""The functions that give the same in every call of compiled code. Those whose answer may change are in `settings`."""
_CONTEXTS = {
    *("torch.autograd.profiler.record_function", "contextlib.nullcontext", "warnings.catch_warnings"),
    "_py_warnings.catch_warnings",  # where Python defines it from 3.14 on
    *("torch.jit.strict_fusion", "tensorscript.compatibility.strict_fusion"),
    *("torch.backends.cudnn.flags", "torch.backends.cuda.sdp_kernel", "torch.nn.attention.sdpa_kernel"),
}
"""The context managers that change nothing about what compiled code computes."""
_OPERATOR_SPACES = {
    **dict.fromkeys(["einops.einops", "einops.packing"], "einops"),
    **{"torch.masked._ops": "masked", "torch.signal.windows.windows": "signal"},
}
"""By Python module, the prefix of the operators that stand for its functions."""
_COMPILED_TORCH = ("torch.nn.", "torch.functional", "torch.distributions.")
_TOKEN_KINDS = {"torch.device": "device", "torch.memory_format": "memory_format", "torch.layout": "layout"}


def qualified_name(obj: object) -> str:
    """The name under which a function or class is defined, whatever it is imported as."""
    if isinstance(obj, types.MethodDescriptorType | types.WrapperDescriptorType | types.MethodWrapperType):
        return f"{qualified_name(obj.__objclass__)}.{obj.__name__}"
    if not isinstance(obj, type | types.FunctionType | types.BuiltinFunctionType):
        return ""
    return f"{obj.__module__}.{obj.__qualname__ if isinstance(obj, type | types.FunctionType) else obj.__name__}"


def is_compiled_source(module_name: str | None) -> bool:
    """Whether functions and classes of this module are compiled from their source."""
    root = (module_name or "").partition(".")[0]
    if root == "torch":
        return f"{module_name}.".startswith(_COMPILED_TORCH)
    if root == "tensorscript":
        return f"{module_name}".startswith("tensorscript.frontend.")
    if root in sys.stdlib_module_names:
        # The user's own module may be named like one of Python's.
        file = getattr(sys.modules.get(root), "__file__", None)
        return file is not None and not file.startswith(sys.base_prefix)
    return root != "numpy"


_attribute_getter = cache(attrgetter)


def torch_type(name: str) -> Any:
    """A class of torch for `isinstance`, or no classes at all if torch is not imported."""
    try:
        return _attribute_getter(name)(loaded_torch())
    except AttributeError:
        return ()


def is_torchs(obj: object) -> bool:
    """Whether its class derives from one of torch's, in whatever version."""
    return any(cls.__module__.partition(".")[0] == "torch" for cls in type(obj).__mro__)


def is_tensor(obj: object) -> bool:
    return isinstance(obj, (np.ndarray, np.generic, torch_type("Tensor")))


def modes() -> tuple[tuple[str, Term], ...]:
    """Those of torch's settings that code is compiled for."""
    torch = loaded_torch()
    if torch is None:
        return ()
    usual = {"grad": True, "default_dtype": dtypes.FLOAT32}
    current = {"grad": torch.is_grad_enabled(), "default_dtype": _constant(torch.get_default_dtype())}
    return tuple((name, value) for name, value in current.items() if value is not usual[name])


def has_constant_result(function: object) -> bool:
    return qualified_name(function) in _ALWAYS


def constant_result(function: object) -> Term:
    """What a function such as `is_scripting` gives in compiled code."""
    return _ALWAYS[qualified_name(function)]


def is_context_without_effect(function: object) -> bool:
    return qualified_name(function) in _CONTEXTS


def dispatcher_name(obj: object) -> str:
    """For a member of `torch.ops`, its name there, such as `aten.add` or `aten.add.Tensor`."""
    if isinstance(obj, torch_type("_ops.HigherOrderOperator")):
        return f"higher_order.{obj.name()}"
    if isinstance(obj, torch_type("library.CustomOpDef")):
        return str(obj._opoverload)
    return str(obj) if isinstance(obj, (torch_type("_ops.OpOverload"), torch_type("_ops.OpOverloadPacket"))) else ""


def dispatcher_term(full_name: str, preferred: str = "listed.") -> Builtin | Opaque:
    """The operator that takes its arguments as the dispatcher's does. All overloads of a name are one operator here."""
    space, name, *_ = full_name.split(".")
    own = (f"schema.{preferred}{name}", f"schema.{name}", name, f"tensor.{name}")
    for candidate in own if space == "aten" else [f"{space}_{name}"]:
        if (found := operators.find(candidate)) is not None:
            # In the text of the IR, `aten.view` is an operation of the next stage.
            is_taken = any(op.name == f"aten.{found.name}" for op in aten.Aten.operations)
            return Builtin(f"aten.tensor.{found.name}" if is_taken else f"aten.{found.name}")
    return Opaque.of_operator(full_name.removesuffix(".default"))


def _operator_name(obj: object, name: str) -> str | None:
    """The name that an operator for this function would have."""
    module, _, short = name.rpartition(".")
    if isinstance(obj, np.ufunc) or (callable(obj) and getattr(obj, "__module__", None) in ("numpy", "numpy.linalg")):
        return f"{getattr(obj, '__module__', 'numpy')}.{getattr(obj, '__name__', type(obj).__name__)}"
    if isinstance(obj, types.FunctionType) and module in _OPERATOR_SPACES:
        return f"{_OPERATOR_SPACES[module]}.{short}"
    if isinstance(obj, type) and module == "torch" and operators.find(short):
        return short
    if isinstance(obj, types.BuiltinFunctionType) and module.split(".")[0] == "torch":
        return f"functional.{short}" if module == "torch._C._nn" else short
    if isinstance(obj, types.FunctionType) and module in ("torch.nn.functional", "torch.functional", "torch"):
        return f"functional.{obj.__name__}" if module == "torch.nn.functional" else obj.__name__
    if isinstance(obj, types.FunctionType) and obj.__module__ in ("torch.nn.functional", "torch.functional"):
        return obj.__name__ if obj.__module__ == "torch.functional" else f"functional.{obj.__name__}"
    return None


def _constant(obj: object) -> Term | None:
    kind = qualified_name(type(obj))
    if kind == "torch.dtype" or isinstance(obj, np.dtype) or (isinstance(obj, type) and issubclass(obj, np.generic)):
        name = str(obj).removeprefix("torch.") if not isinstance(obj, type) else obj.__name__
        if kind == "torch.dtype" and Token("complex_dtype", name) in COMPLEX_DTYPES:
            return Token("complex_dtype", name)
        if kind != "torch.dtype" and name in dtypes.BY_NAME:
            return dtypes.numpy_dtype(dtypes.BY_NAME[name], is_class=isinstance(obj, type))
        return dtypes.BY_NAME.get(name) or Opaque(f"the dtype {name} is not supported")
    if kind in _TOKEN_KINDS:
        return Token(_TOKEN_KINDS[kind], str(obj).removeprefix("torch."))
    return Token("constant", "NotImplemented") if obj is NotImplemented else None


def builtin_term(obj: object) -> Term | None:
    """The term for an object that the compiler implements, or that it is known not to."""
    if obj is object.__new__ or typing.is_typeddict(obj):
        return Builtin("dict" if isinstance(obj, type) else "object.__new__")
    if name := dispatcher_name(obj):
        return dispatcher_term(name)
    name = qualified_name(obj)
    if name not in _RENAMED and (constant := _constant(obj)) is not None:
        return constant
    module, _, short = name.rpartition(".")
    if name in _RENAMED:
        return Builtin(_RENAMED[name])
    is_exception = isinstance(obj, type) and issubclass(obj, BaseException)
    if module == "builtins" and (short in _BUILTIN_NAMES or is_exception):
        return Builtin(short)
    if isinstance(obj, type) and issubclass(obj, Warning) and not is_compiled_source(obj.__module__):
        return Builtin(name)
    if module in ("math", "_operator", "itertools") or name in ("copy.copy", "copy.deepcopy"):
        return Builtin(f"{module.lstrip('_')}.{short}")
    if module in ("torch._C.TensorBase", "torch._tensor.Tensor") or module.removeprefix("builtins.") in _BUILTIN_NAMES:
        return Builtin("object.__setattr__" if name == "builtins.object.__setattr__" else f"method.{short}")
    if (wanted := _operator_name(obj, name)) is not None:
        if (operator := operators.find(wanted)) is not None:
            return Builtin(f"aten.{operator.name}")
        if not isinstance(obj, types.FunctionType) or wanted.startswith("numpy."):
            return Opaque.of_operator(wanted.removeprefix("functional."))
    return None


def refusal(obj: object) -> Opaque:
    """The term for an object that compiled code cannot use."""
    if is_torchs(obj) and (message := old_torch()):
        return Opaque(message)
    if isinstance(obj, types.ModuleType):
        return Opaque(f"the module '{obj.__name__}' cannot be used as a value in compiled code")
    if name := qualified_name(obj):
        name = short if getattr(builtins, short := name.rpartition(".")[2], None) is obj else name
        return Opaque(f"'{name}' is not supported in compiled code; call it from a function marked `ignore`")
    return Opaque(f"an object of type {qualified_name(type(obj))} cannot be used in compiled code")
