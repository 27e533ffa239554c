"""Compiles PyTorch modules, with their control flow, state and classes, to native CPU code."""

from __future__ import annotations

import importlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

# In a checkout, the compiler's folders stand beside this one.
if (Path(__file__).parent.parent / "dialects" / "prim.py").exists():
    __path__.append(str(Path(__file__).parent.parent))

from tensorscript.version import VERSION as __version__

_HOMES = {
    "tensorscript.scripting": ("script",),
    "tensorscript.tracing.traced_module": ("trace", "trace_module"),
    "tensorscript.freezing": ("freeze", "optimize_for_inference"),
    "tensorscript.script_module": ("ScriptModule", "script_method"),
    "tensorscript.functions": ("ScriptFunction",),
    "tensorscript.inspection": ("lower",),
    "tensorscript.checking": ("check",),
    "tensorscript.exploring": ("explore",),
    "tensorscript.profiling": ("profile",),
    "tensorscript.settings": ("get_num_threads", "set_num_threads"),
    "tensorscript.dialects.errors": ("CompileError", "LoadError"),
    "tensorscript.archive.file": ("load", "save"),
    "tensorscript.exporting.library": ("export_library",),
    "tensorscript.frontend.markers": (
        "Attribute",
        "Future",
        "annotate",
        "export",
        "fork",
        "ignore",
        "interface",
        "is_scripting",
        "is_tracing",
        "script_if_tracing",
        "unused",
        "wait",
    ),
    "tensorscript.compatibility": (
        *("CompilationUnit", "Error", "enable_onednn_fusion", "onednn_fusion_enabled", "set_fusion_strategy"),
        *("fuser", "optimized_execution", "strict_fusion"),
    ),
    "torch.jit": ("TracerWarning",),
    "typing": ("Final",),
}
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names}
_HOME_OF["isinstance"] = "tensorscript.frontend.markers"
_HOME_OF["RecursiveScriptModule"] = _HOME_OF["ScriptModule"]
_DEFINED_AS = {"isinstance": "matches_type", "RecursiveScriptModule": "ScriptModule"}
_SUBPACKAGES = ("dialects", "passes", "quantization")
__all__ = ["__version__", *sorted(_HOME_OF)]

if TYPE_CHECKING:
    from tensorscript.dialects.errors import CompileError as CompileError
    from tensorscript.freezing import freeze as freeze
    from tensorscript.inspection import lower as lower
    from tensorscript.scripting import script as script


def __getattr__(name: str) -> Any:
    """Names are imported on first use: `ScriptModule` needs torch, and little needs the whole compiler."""
    if name in _SUBPACKAGES:
        return importlib.import_module(f"{__name__}.{name}")
    if name not in _HOME_OF:
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    found = globals()[name] = getattr(importlib.import_module(_HOME_OF[name]), _DEFINED_AS.get(name, name))
    return found


def __dir__() -> list[str]:
    return [*__all__, *_SUBPACKAGES]
