"""`trace` and `trace_module`, and the modules that they give."""

from __future__ import annotations

import inspect
import warnings
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np
import torch

from tensorscript.dialects.errors import CompileError, Place
from tensorscript.frontend.class_types import HOOKS, SET_ASIDE, SOURCE, slot_values
from tensorscript.frontend.dynamic_sizes import DynamicSizes, checked_sizes
from tensorscript.frontend.trace.preconditions import PRECONDITIONS, TracedStates
from tensorscript.frontend.trace.traces import MOST_RUNS, Trace, TracedClass
from tensorscript.functions import ScriptFunction, with_dynamic_sizes
from tensorscript.jit.compile_log import users_stack_level
from tensorscript.jit.frozen import frozen_of
from tensorscript.jit.locks import LOCK
from tensorscript.script_module import ORIGINAL, ScriptModule, methods_with_source, script_module
from tensorscript.tracing.replicas import AFTER, VERSION, is_layer, is_plain
from tensorscript.tracing.runs import ADVICE, Call

_HOOK_TABLES = (*HOOKS, *HOOKS.values(), "_forward_hooks_always_called")
_NO_HOOKS = "a traced module cannot take hooks: register them before tracing"
_ANY_CALL = inspect.signature(lambda *args, **kwargs: None)
TOLERANCE = 1e-5
"""By how much the results of two runs of a call may differ, if one of them has filled a cache."""


class TracedModule(ScriptModule):
    """A compiled module whose methods are traces. A call that they do not cover is traced in turn."""

    def __new__(cls, *args: object, **kwargs: object) -> Any:
        """A slice of a container is made by calling its class, and is an ordinary compiled module."""
        return cls.__bases__[-1](*args, **kwargs)

    @property
    def _is_traced_alone(self) -> bool:
        """Whether it is what `trace` gave, as against a submodule of that."""
        return str(vars(self)[VERSION]).startswith("root")

    def __getattr__(self, name: str) -> Any:
        kept = vars(self).get(SET_ASIDE, {})
        return kept[name] if name in kept else super().__getattr__(name)

    def __setattr__(self, name: str, value: object) -> None:
        if name in vars(self)[SET_ASIDE] and vars(self)[SET_ASIDE][name] is value:
            return
        was_guarded = name not in self._modules and hasattr(self, name) and is_plain(before := getattr(self, name))
        stays_guarded = was_guarded and is_plain(value) and (value is None) == (before is None)
        version = vars(self)[VERSION]
        super().__setattr__(name, value)
        if stays_guarded and name not in vars(self)[SET_ASIDE]:
            self.__dict__[VERSION] = version
        vars(self)[SET_ASIDE].pop(name, None)
        _set_aside(self, only=name)

    def __delattr__(self, name: str) -> None:
        if name in vars(self)[SET_ASIDE] and name not in _HOOK_TABLES:
            self.__dict__[name] = vars(self)[SET_ASIDE].pop(name)
        super().__delattr__(name)

    def _on_change(self, name: str | None) -> None:
        # What the setter of a property assigns comes here under its own name.
        if name is not None and not isinstance(inspect.getattr_static(type(self), name, None), property):
            identity, _, changes = vars(self)[VERSION].rpartition("#")
            self.__dict__[VERSION] = f"{identity.partition(AFTER)[0]}{AFTER}{name}#{int(changes) + 1}"
        super()._on_change(name)

    def _watch_hooks(self) -> None:
        raise RuntimeError(_NO_HOOKS)

    def _refuse_backward_hook(self, hook: object, prepend: bool = False) -> NoReturn:
        raise RuntimeError(_NO_HOOKS)

    register_backward_hook = register_full_backward_hook = register_full_backward_pre_hook = _refuse_backward_hook

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), SET_ASIDE: vars(self)[SET_ASIDE]}

    def __deepcopy__(self, memo: dict[int, object]) -> ScriptModule:
        """The traces of a copy guard the copies of what its attributes hold."""
        twin = super().__deepcopy__(memo)
        own = twin.__dict__
        if (preconditions := own.get(PRECONDITIONS)) is not None:
            own[PRECONDITIONS] = preconditions.moved(lambda value: memo.get(id(value), value))
            inside = {id(each) for state in preconditions.states for each in state.captured}
            copies = {key: memo[key] for key in inside if key in memo}
            if copies and isinstance(own[SOURCE], TracedClass):
                own[SOURCE] = own[SOURCE].with_captured(copies)
        return twin

    def _tensorscript_trace_again(self, method: str, values: Sequence[object], reason: str) -> bool:
        """Trace the call whose parameters had these values; tell whether that is possible."""
        source = vars(self)[SOURCE]
        if not isinstance(source, TracedClass):
            return False
        signature = _signature_of(self, method, source.methods[method])
        given = {name: value for name, value in zip(signature.parameters, values) if value is not ...}
        bound = inspect.BoundArguments(signature, given)
        self._tensorscript_trace_call(method, bound.args, bound.kwargs, reason)
        return True

    def _tensorscript_trace_call(
        self, method: str, args: Sequence[object], kwargs: Mapping[str, object], reason: str
    ) -> None:
        _adopt_eager_children(self)
        if len(vars(self)[SOURCE].methods[method].runs) == MOST_RUNS:
            message = f"{reason}\nIt is being traced again and again. {ADVICE}"
            warnings.warn(message, torch.jit.TracerWarning, users_stack_level())
        _trace_call(self, method, args, kwargs, TOLERANCE)


class _Function(torch.nn.Module):  # type: ignore[misc]
    """A traced function is a module, so that it can be saved."""

    def __init__(self, function: Callable[..., object]) -> None:
        super().__init__()
        self.function, self.training = function, False

    def forward(self, *args: object, **kwargs: object) -> object:
        return self.function(*args, **kwargs)


def _adopt_eager_children(module: torch.nn.Module) -> None:
    """A child that was put straight into `_modules` has not been compiled, as an assigned one is."""
    for name, child in list(module._modules.items()):
        if isinstance(child, ScriptModule):
            _adopt_eager_children(child)
        elif child is not None:
            setattr(module, name, child)


class _Overridden:
    """A member of the original class, over which some traced module has set aside an attribute of its own."""

    def __init__(self, cls: type, name: str) -> None:
        self.cls, self.name = cls, name

    def __get__(self, module: TracedModule | None, owner: type) -> object:
        if module is not None and self.name in vars(module)[SET_ASIDE]:
            return vars(module)[SET_ASIDE][self.name]
        return getattr(super(self.cls, owner if module is None else module), self.name)


def _set_aside(module: torch.nn.Module, only: str | None = None) -> None:
    """Move the attributes that only Python can use out of the compiler's sight."""
    own, cls = vars(module), type(module)
    for name, kind, value in list(slot_values(module)):
        if kind == "attribute" and only in (None, name) and not is_plain(value):
            own[SET_ASIDE][name] = own.pop(name)
            # `__getattr__` is not asked for a name that the class has.
            member = inspect.getattr_static(cls, name, None)
            if member is not None and member is inspect.getattr_static(own[SOURCE].cls, name, None):
                setattr(cls, name, _Overridden(cls, name))


def _traced_copy(original: torch.nn.Module, methods: Sequence[str]) -> TracedModule:
    compiled_before = {
        id(part) for top in original.modules() if isinstance(top, ScriptModule) for part in top.modules()
    }
    root = script_module(original, prepares=False)
    classes: dict[type, type] = {}
    for path, module in list(root.named_modules()):
        if id(module) in compiled_before or (path and is_layer(module)):
            continue
        own = vars(module)
        compiled: Any = type(module)
        cls = own[SOURCE].cls
        if not path or compiled not in classes:
            members = {} if path else methods_with_source(cls, methods)
            members |= {"__module__": cls.__module__, ORIGINAL: cls}
            classes[compiled] = type(compiled)(cls.__name__, (TracedModule, compiled), members)
        own[SET_ASIDE] = {name: own[name] for name in _HOOK_TABLES}
        own.update({name: OrderedDict() for name in _HOOK_TABLES})
        own.update({SOURCE: TracedClass(cls), VERSION: f"{'self.' + path if path else 'root'}: {cls.__name__}#0"})
        object.__setattr__(module, "__class__", classes[compiled])
        _set_aside(module)
    return root  # type: ignore[no-any-return]


def _python_method(module: torch.nn.Module, method: str) -> Callable[..., object]:
    cls = vars(module)[SOURCE].cls
    function: Callable[..., object]
    if cls is _Function:
        function = module.function
    elif method in vars(module)[SET_ASIDE]:
        function = vars(module)[SET_ASIDE][method]
    else:
        function = getattr(cls, method).__get__(module)
    return function


def _declared(signature: inspect.Signature) -> Trace:
    """A trace without runs. A default that cannot stand in code becomes `...`, which is left out of the call."""
    parameters = list(signature.parameters.values())
    bare = signature.replace(
        parameters=[p.replace(annotation=p.empty, default=p.empty) for p in parameters],
        return_annotation=signature.empty,
    )
    literals = (type(None), bool, int, float, str)
    defaults = [
        (p.name, p.default if type(p.default) in literals else ...) for p in parameters if p.default is not p.empty
    ]
    return Trace(tuple(filter(None, str(bare)[1:-1].split(", "))), tuple(defaults))


def _signature_of(module: torch.nn.Module, method: str, trace: Trace) -> inspect.Signature:
    return _ANY_CALL if trace.parameters == Trace.parameters else inspect.signature(_python_method(module, method))


def _first_trace(module: torch.nn.Module, method: str, args: Sequence[object], kwargs: Mapping[str, object]) -> Trace:
    try:
        signature = inspect.signature(_python_method(module, method))
        signature.bind(*args, **kwargs)
    except (TypeError, ValueError):
        # A builtin has no signature, and a decorator may take more than it shows. If not, the call will tell.
        return Trace()
    return Trace() if "self" in signature.parameters else _declared(signature)


def _trace_call(
    module: torch.nn.Module, method: str, args: Sequence[object], kwargs: Mapping[str, object], tolerance: float
) -> None:
    own = vars(module)
    with own[LOCK]:
        trace = dict(own[SOURCE].traces).get(method) or _first_trace(module, method, args, kwargs)
        signature = _signature_of(module, method, trace)
        code = getattr(inspect.unwrap(_python_method(module, method)), "__code__", None)
        start = Place(code.co_filename, code.co_firstlineno) if code else Place("<builtin>", 1)
        call = Call(module, method, lambda: signature.bind(*args, **kwargs), dict(trace.defaults), start)
        recording = call.record(tolerance)
        own[PRECONDITIONS] = own.get(PRECONDITIONS, TracedStates()).with_state(recording.state)
        edition, own[SOURCE] = own[SOURCE].edition, own[SOURCE].with_run(method, trace, recording.steps)
        module._tensorscript_engine.growth |= recording.recorder.growth
        if own[SOURCE].edition is not edition and (frozen := frozen_of(module)) is not None:
            frozen.forget_code()


def _as_call(example: Any, is_by_keyword: bool) -> tuple[Sequence[Any], Mapping[str, Any]]:
    if is_by_keyword:
        if not isinstance(example, dict):
            raise RuntimeError(f"examples by keyword must be a dict, not a {type(example).__name__}")
        return (), example
    return (example,) if isinstance(example, torch.Tensor | np.ndarray | dict) else tuple(example), {}


def trace_module(
    mod: torch.nn.Module,
    inputs: Mapping[str, Any],
    optimize: object = None,
    check_trace: bool = True,
    check_inputs: Sequence[Mapping[str, Any]] | None = None,
    check_tolerance: float = TOLERANCE,
    strict: bool = True,
    _force_outplace: bool = False,
    _module_class: object = None,
    _compilation_unit: object = None,
    example_inputs_is_kwarg: bool = False,
    _store_inputs: bool = True,
    *,
    dynamic_sizes: DynamicSizes | None = None,
) -> Any:
    """Trace methods of a module. `inputs` has the example arguments of each, by its name. See `trace`."""
    if not isinstance(mod, torch.nn.Module):
        raise AttributeError("expected torch.nn.Module as the first argument")
    if not isinstance(inputs, dict):
        raise AttributeError("expected a dictionary of (method_name, input) pairs")
    declared = checked_sizes(dynamic_sizes)
    if isinstance(mod, ScriptModule):
        return with_dynamic_sizes(mod, declared)
    traced = _traced_copy(mod, list(inputs))
    with_dynamic_sizes(traced, declared, [_python_method(traced, method) for method in inputs])
    for examples in [inputs] if check_inputs is None else [inputs, *check_inputs]:
        for method, example in examples.items():
            _trace_call(traced, method, *_as_call(example, example_inputs_is_kwarg), check_tolerance)
    return traced


def trace(
    func: Any,
    example_inputs: Any = None,
    optimize: object = None,
    check_trace: bool = True,
    check_inputs: Sequence[Any] | None = None,
    check_tolerance: float = TOLERANCE,
    strict: bool = True,
    _force_outplace: bool = False,
    _module_class: object = None,
    _compilation_unit: object = None,
    example_kwarg_inputs: Mapping[str, Any] | None = None,
    _store_inputs: bool = True,
    *,
    dynamic_sizes: DynamicSizes | None = None,
) -> Any:
    """Compile what a module or function does when it runs on an example. Its source is not needed.

    The trace serves other sizes too. Wherever Python looked at a size or an element it is checked at run time, and
    a call that goes another way, or that finds a global or a setting changed, is traced in turn. The `check_inputs`
    are traced too. Each call runs at least twice. `check_trace`, `strict` and the private parameters have no effect.
    `dynamic_sizes` is as for `script`.
    """
    if isinstance(func, ScriptModule | ScriptFunction):
        return with_dynamic_sizes(func, checked_sizes(dynamic_sizes))
    if (example_inputs is None) == (example_kwarg_inputs is None):
        raise RuntimeError("trace needs either example_inputs or example_kwarg_inputs")
    if isinstance(owner := getattr(func, "__self__", None), torch.nn.Module):
        if func.__name__ not in ("forward", "_wrapped_call_impl"):
            raise AttributeError("trace doesn't support compiling individual module's functions: use trace_module")
        func = owner
    if not callable(func):
        raise CompileError(f"trace takes a module or a function, not {type(func).__name__}")
    return trace_module(
        func if isinstance(func, torch.nn.Module) else _Function(func),
        {"forward": example_kwarg_inputs if example_inputs is None else example_inputs},
        check_trace=check_trace,
        check_tolerance=check_tolerance,
        check_inputs=None if check_inputs is None else [{"forward": example} for example in check_inputs],
        example_inputs_is_kwarg=example_inputs is None,
        dynamic_sizes=dynamic_sizes,
    )
