"""Compiles PyTorch modules, with their control flow, state and classes, to native CPU code."""

from __future__ import annotations

import importlib
from pathlib import Path
from typing import TYPE_CHECKING

# In a checkout, the compiler's folders stand beside this one.
if (Path(__file__).parent.parent / "dialects" / "prim.py").exists():
    __path__.append(str(Path(__file__).parent.parent))

from tensorscript.collector import import_lasting
from tensorscript.version import VERSION

__version__ = VERSION

_HOMES = {
    "tensorscript.scripting": ("script",),
    "tensorscript.tracing.traced_module": ("trace", "trace_module"),
    "tensorscript.freezing": ("freeze", "optimize_for_inference"),
    "tensorscript.script_module": ("ScriptModule", "script_method"),
    "tensorscript.functions": ("ScriptFunction",),
    "tensorscript.inspection": ("lower",),
    "tensorscript.tools.checker": ("check",),
    "tensorscript.tools.explanation": ("explain",),
    "tensorscript.tools.explorer": ("explore",),
    "tensorscript.tools.profiler": ("profile",),
    "tensorscript.settings": ("get_num_threads", "set_num_threads"),
    "tensorscript.jit.bridge": ("live_allocations",),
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

# A compiled module pickles itself with this. `archive` builds on compiled modules, so they cannot import it.
_HOME_OF["_pickled"], _DEFINED_AS["_pickled"] = _HOME_OF["save"], "pickled"

if TYPE_CHECKING:
    # The same names for a type checker, which must not see `__getattr__`: it would take any misspelling for `Any`.
    from typing import Final as Final

    from torch.jit import TracerWarning as TracerWarning

    from tensorscript import dialects as dialects
    from tensorscript import passes as passes
    from tensorscript import quantization as quantization
    from tensorscript.archive.file import load as load
    from tensorscript.archive.file import pickled
    from tensorscript.archive.file import save as save
    from tensorscript.compatibility import CompilationUnit as CompilationUnit
    from tensorscript.compatibility import Error as Error
    from tensorscript.compatibility import enable_onednn_fusion as enable_onednn_fusion
    from tensorscript.compatibility import fuser as fuser
    from tensorscript.compatibility import onednn_fusion_enabled as onednn_fusion_enabled
    from tensorscript.compatibility import optimized_execution as optimized_execution
    from tensorscript.compatibility import set_fusion_strategy as set_fusion_strategy
    from tensorscript.compatibility import strict_fusion as strict_fusion
    from tensorscript.dialects.errors import CompileError as CompileError
    from tensorscript.dialects.errors import LoadError as LoadError
    from tensorscript.exporting.library import export_library as export_library
    from tensorscript.freezing import freeze as freeze
    from tensorscript.freezing import optimize_for_inference as optimize_for_inference
    from tensorscript.frontend.markers import Attribute as Attribute
    from tensorscript.frontend.markers import Future as Future
    from tensorscript.frontend.markers import annotate as annotate
    from tensorscript.frontend.markers import export as export
    from tensorscript.frontend.markers import fork as fork
    from tensorscript.frontend.markers import ignore as ignore
    from tensorscript.frontend.markers import interface as interface
    from tensorscript.frontend.markers import is_scripting as is_scripting
    from tensorscript.frontend.markers import is_tracing as is_tracing
    from tensorscript.frontend.markers import matches_type
    from tensorscript.frontend.markers import script_if_tracing as script_if_tracing
    from tensorscript.frontend.markers import unused as unused
    from tensorscript.frontend.markers import wait as wait
    from tensorscript.functions import ScriptFunction as ScriptFunction
    from tensorscript.inspection import lower as lower
    from tensorscript.jit.bridge import live_allocations as live_allocations
    from tensorscript.script_module import ScriptModule as ScriptModule
    from tensorscript.script_module import script_method as script_method
    from tensorscript.scripting import script as script
    from tensorscript.settings import get_num_threads as get_num_threads
    from tensorscript.settings import set_num_threads as set_num_threads
    from tensorscript.tools.checker import check as check
    from tensorscript.tools.explanation import explain as explain
    from tensorscript.tools.explorer import explore as explore
    from tensorscript.tools.profiler import profile as profile
    from tensorscript.tracing.traced_module import trace as trace
    from tensorscript.tracing.traced_module import trace_module as trace_module

    isinstance = matches_type
    _pickled = pickled
    RecursiveScriptModule = ScriptModule
else:

    def __getattr__(name: str) -> object:
        """Names are imported on first use: `ScriptModule` needs torch, and little needs the whole compiler."""
        if name in _SUBPACKAGES:
            return importlib.import_module(f"{__name__}.{name}")
        if name not in _HOME_OF:
            raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
        found = globals()[name] = getattr(import_lasting(_HOME_OF[name]), _DEFINED_AS.get(name, name))
        return found


def __dir__() -> list[str]:
    return [*__all__, *_SUBPACKAGES]
