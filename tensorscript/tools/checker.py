"""`check`: eager and compiled side by side."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import torch

from tensorscript.dialects.errors import CompileError
from tensorscript.freezing import freeze_like, mark_frozen
from tensorscript.frontend.class_types import SOURCE
from tensorscript.frontend.python.classes import PythonClass
from tensorscript.frontend.trace.traces import TracedClass
from tensorscript.functions import ScriptFunction
from tensorscript.jit.frozen import FROZEN, unfrozen_copy
from tensorscript.jit.memory_regions import copies_that_share
from tensorscript.jit.module_copies import redirect
from tensorscript.script_module import ScriptModule
from tensorscript.scripting import script
from tensorscript.tools.differences import differences
from tensorscript.tools.gradient_checks import (
    CopyingHistories,
    Gradients,
    gradient_differences,
    gradients_of,
    requiring_grad,
)
from tensorscript.tracing.replicas import python_state
from tensorscript.tracing.traced_module import trace

T = TypeVar("T")
Runnable = Callable[..., object]
"""A module or a function, eager or compiled, that takes the user's arguments."""
_INSTEAD_OF_CALL = "_compiled_call_impl"
"""What `nn.Module.__call__` calls, if it is set."""


@dataclass(frozen=True)
class Comparison:
    """True if eager and compiled agree. `str` says where and how they diverge."""

    submodule: str | None = None
    """The name of the first and innermost one that differs on eager's inputs; "" for the root's own code."""
    class_name: str = ""
    difference: str = ""

    def __bool__(self) -> bool:
        return self.submodule is None

    def __str__(self) -> str:
        if self:
            return "eager and compiled agree"
        where = f"{self.submodule} ({self.class_name})" if self.submodule else self.class_name
        return f"eager and compiled diverge in {where}: {self.difference}"


class _Call(NamedTuple):
    args: tuple[object, ...]
    kwargs: dict[str, object]


def _copied(value: T) -> T:
    """`deepcopy`, also of the tensors that were computed with gradients, and without what `check` has put in."""
    modules = list(value.modules()) if isinstance(value, torch.nn.Module) else []
    held = [item for module in modules for item in vars(module).values()]
    copies = {id(item): item.detach().clone() for item in held if torch.is_tensor(item) and not item.is_leaf}
    twin = unfrozen_copy(value, copies | copies_that_share(modules))
    if isinstance(twin, torch.nn.Module):
        for module in twin.modules():
            vars(module).pop(_INSTEAD_OF_CALL, None)
    return twin


def _eager(program: Any) -> Any:
    """A copy of a module or function that runs in Python."""
    if isinstance(program, ScriptFunction):
        return program._tensorscript_inline
    if not isinstance(program, torch.nn.Module):
        return program
    copied, twins = _copied(program), {}
    for module in copied.modules():
        source = vars(module).get(SOURCE, PythonClass(type(module)))
        if not isinstance(source, PythonClass) or issubclass(source.cls, ScriptModule):
            raise TypeError("check needs the Python code of a module, which a loaded or transformed one has lost")
        twins[id(module)] = object.__new__(source.cls) if SOURCE in vars(module) else module
    for module in list(copied.modules()):
        vars(twins[id(module)]).update(python_state(module), _modules=dict(module._modules))
    redirect(twins)
    return twins[id(copied)]


class _Run(NamedTuple):
    found: dict[str, object]
    """All that a call gives and changes, by a name for each."""
    sources: dict[str, torch.Tensor]
    """The leaves behind its arguments, and its parameters, as far as they require grad."""

    def gradients(self) -> Gradients | Exception:
        return gradients_of(self.found, self.sources)


def _run(program: Runnable, call: _Call) -> _Run:
    with CopyingHistories() as histories:
        args, kwargs = _copied(call)
    arguments = {f"the argument {name}": value for name, value in (*enumerate(args), *kwargs.items())}
    weights = dict(program.named_parameters()) if isinstance(program, torch.nn.Module) else {}
    sources = {
        path: histories.leaves.get(id(tensor), tensor)
        for name, value in (arguments | weights).items()
        for path, tensor in requiring_grad(value, name)
    }
    try:
        with torch.random.fork_rng(devices=[]):
            found = {"the result": program(*args, **kwargs)}
    except CompileError:
        raise
    except Exception as error:
        return _Run({"raised": error}, {})
    state = program.state_dict() if isinstance(program, torch.nn.Module) else {}
    return _Run(found | arguments | {f"the state {name}": value for name, value in state.items()}, sources)


class _Search:
    def __init__(self, tolerance: float, compile_part: Callable[[torch.nn.Module, _Call], Runnable]) -> None:
        self.tolerance, self.compile_part = tolerance, compile_part

    def difference(self, eager: Runnable, compiled: Runnable, call: _Call) -> str | None:
        expected, actual = _run(_eager(eager), call), _run(compiled, call)
        want, got = expected.found, actual.found
        if "raised" in want or "raised" in got:
            ours, theirs = (f"raises {run['raised']!r}" if "raised" in run else "returns" for run in (got, want))
            is_alike = type(got.get("raised")) is type(want.get("raised"))
            return None if is_alike else f"compiled code {ours}, and eager {theirs}"
        found = (text for name in want for text in differences(got.get(name), want[name], name, self.tolerance))
        if (difference := next(found, None)) is not None or not torch.is_grad_enabled():
            return difference
        return next(gradient_differences(actual.gradients(), expected.gradients(), self.tolerance), None)

    def compare(self, path: str, eager: Runnable, compiled: Runnable, call: _Call) -> Comparison:
        if (difference := self.difference(eager, compiled, call)) is None:
            return Comparison()
        name = getattr(eager, "__name__", type(eager).__name__)
        if isinstance(eager, torch.nn.Module) and not (inner := self.compare_parts(path, _eager(eager), call)):
            return inner
        return Comparison(path, name, difference)

    def compare_parts(self, path: str, eager: torch.nn.Module, call: _Call) -> Comparison:
        """Each submodule that a module calls, at the time and on the arguments of that call."""
        found, is_inside = Comparison(), False

        def watching(name: str, module: torch.nn.Module) -> Runnable:
            def run(*args: object, **kwargs: object) -> object:
                nonlocal found, is_inside
                if found and not is_inside:
                    inner = _Call(args, kwargs)
                    try:
                        found = self.compare(name, module, self.compile_part(_eager(module), inner), inner)
                    except CompileError:
                        # It compiles only in its context, as under a branch that `is_scripting` rules out.
                        pass
                was_inside, is_inside = is_inside, True
                try:
                    return module._call_impl(*args, **kwargs)
                finally:
                    is_inside = was_inside

            return run

        for name, module in list(eager.named_modules(prefix=path))[1:]:
            vars(module)[_INSTEAD_OF_CALL] = watching(name, module)
        _run(eager, call)
        return found


def check(module: Any, /, *args: object, tolerance: float = 1e-4, **kwargs: object) -> Comparison:
    """Call a module or function in eager PyTorch and in compiled form, and find the first submodule that diverges.

    It may be eager, scripted, traced or frozen. Both calls are made on copies. Floats may differ by `tolerance` times
    the largest one in their tensor. If grad is enabled, the gradients by the arguments and parameters that require it
    are compared too. The norm of their difference may be the square root of `tolerance` times their own.
    """
    own = getattr(module, "__dict__", {})

    def finished(compiled: torch.nn.Module) -> torch.nn.Module:
        if FROZEN in own:
            mark_frozen(compiled)
        return compiled

    def compile_part(part: torch.nn.Module, call: _Call) -> torch.nn.Module:
        if not isinstance(own.get(SOURCE), TracedClass):
            return finished(script(part))
        # Examples are all positional or all named. A call that differs from its example is traced again.
        if call.args:
            return finished(trace(part, example_inputs=call.args))
        return finished(trace(part, example_kwarg_inputs=call.kwargs))

    with torch.no_grad():
        eager = _eager(module)
        compiled = freeze_like(module, script(_copied(module) if isinstance(module, torch.nn.Module) else module))
    return _Search(tolerance, compile_part).compare("", eager, compiled, _Call(args, kwargs))
