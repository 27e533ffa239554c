"""Names of `torch.jit` that programs use beside compiling. docs/migrating.md says what each is here."""

from __future__ import annotations

import ast
import linecache
import math
import textwrap
import typing
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from tensorscript.dialects.errors import CompileError
from tensorscript.dialects.torch_version import loaded_torch
from tensorscript.functions import ScriptFunction

Error = Exception
"""Compiled code raises an exception with its own class, where TorchScript wraps all in one."""


@dataclass
class _Switches:
    """Those of TorchScript's executor. They are remembered for whoever restores them, and change nothing."""

    onednn_fusion: bool = False
    fusion_strategy: Sequence[tuple[str, int]] = (("STATIC", 2), ("DYNAMIC", 10))


_switches = _Switches()


def enable_onednn_fusion(enabled: bool) -> None:
    """No effect: operators are always fused."""
    _switches.onednn_fusion = bool(enabled)


def onednn_fusion_enabled() -> bool:
    return _switches.onednn_fusion


def set_fusion_strategy(strategy: Sequence[tuple[str, int]]) -> list[tuple[str, int]]:
    """No effect: a size is static until it changes. It gives the strategy that was set before."""
    before, _switches.fusion_strategy = _switches.fusion_strategy, tuple(strategy)
    return list(before)


@contextmanager
def optimized_execution(should_optimize: bool) -> Iterator[None]:
    """No effect: there is no unoptimised way to run."""
    yield


@contextmanager
def fuser(name: str) -> Iterator[None]:
    """No effect: there is one fuser."""
    yield


@contextmanager
def strict_fusion() -> Iterator[None]:
    """No effect. `profile` shows what was fused."""
    yield


class CompilationUnit:
    """Compiled functions from text, as attributes. The text sees `torch`, `Tensor`, `math` and `typing`'s names."""

    def __init__(self, lang: str | None = None, _frames_up: int = 0) -> None:
        self._names: dict[str, Any] = {name: getattr(typing, name) for name in typing.__all__}
        self._names.update(__name__="compilation_unit", math=math, inf=math.inf, nan=math.nan)
        if torch := loaded_torch():
            self._names.update(torch=torch, Tensor=torch.Tensor)
        self._functions: dict[str, ScriptFunction[..., Any]] = {}
        if lang is not None:
            self.define(lang)

    def define(self, src: str, rcb: object = None, _frames_up: int = 0) -> None:
        """Add the functions of a text, which may call those that are here."""
        text = textwrap.dedent(src)
        file = f"<compilation unit {hash(text):x}>"
        tree = ast.parse(text, file)
        names = [node.name for node in tree.body if isinstance(node, ast.FunctionDef)]
        if len(names) < len(tree.body):
            raise CompileError("the text of a CompilationUnit may hold nothing but functions")
        linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
        exec(compile(tree, file, "exec", dont_inherit=True), self._names)
        self._functions.update({name: ScriptFunction(self._names[name]) for name in names})

    def find_function(self, name: str) -> ScriptFunction[..., Any] | None:
        return self._functions.get(name)

    def get_functions(self) -> list[ScriptFunction[..., Any]]:
        return list(self._functions.values())

    def __getattr__(self, name: str) -> ScriptFunction[..., Any]:
        if name not in vars(self).get("_functions", ()):
            raise AttributeError(f"the CompilationUnit has no function '{name}'")
        return self._functions[name]
