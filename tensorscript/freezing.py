"""`freeze`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeVar, cast

import numpy as np

from tensorscript.frontend import library
from tensorscript.frontend.class_types import HOOKS, SOURCE, slot_values, source_of
from tensorscript.frontend.stored import StoredClass
from tensorscript.jit.frozen import FROZEN, Frozen, unfrozen_copy
from tensorscript.jit.mapped_weights import MappedWeights
from tensorscript.jit.memory_regions import copies_that_share

T = TypeVar("T")


def _check_preserved(mod: Any, path: str) -> tuple[Any, str]:
    *parents, name = path.split(".")
    holder = mod
    for parent in parents:
        holder = getattr(holder, parent, None)
    if not hasattr(holder, name):
        raise RuntimeError(f"preserved_attrs names '{path}', which the module does not have")
    return holder, name


def require_preserved(mod: Any, preserved_attrs: Sequence[str]) -> list[tuple[Any, str]]:
    return [_check_preserved(mod, path) for path in preserved_attrs]


def mark_frozen(mod: Any, preserved_attrs: Sequence[str] = (), mapped: MappedWeights | None = None) -> None:
    """From now on, take the tensors and attributes of a tree of modules for granted."""
    frozen, preserved = Frozen(mapped=mapped or MappedWeights()), require_preserved(mod, preserved_attrs)
    frozen.kept = preserved
    kept = [getattr(holder, name) for holder, name in preserved]
    changing = {id(inner) for value in kept if hasattr(value, "_modules") for inner in value.modules()}
    frozen.volatile.update((id(holder), name) for holder, name in preserved)
    for module in mod.modules():
        if id(module) not in changing:
            vars(module)[FROZEN] = frozen
            if any(vars(module).get(hooks) for hooks in HOOKS):
                frozen.watch_hooks(module)
            frozen.weights.add(value for _, _, value in slot_values(module))
    slots = [(module, value) for module in mod.modules() for _, _, value in slot_values(module)]
    frozen.weights.thaw(*kept, *(value for module, value in slots if id(module) in changing))
    if isinstance(mod, library.torch_type("nn.Module")):
        # Nothing tells of a write to an array, so it is no constant, and nor is a tensor on the same memory.
        frozen.weights.thaw(*(value for _, value in slots if isinstance(value, np.ndarray)))
    frozen.weights.stop_gradients()
    for stored in {source.stored for module in mod.modules() if isinstance(source := source_of(module), StoredClass)}:
        frozen.weights.add(stored.own_values())
    frozen.review()


def freeze_like(original: Any, mod: T) -> T:
    """`mod`, which is made from `original`, frozen in the same way if that is."""
    if (frozen := getattr(original, "__dict__", {}).get(FROZEN)) is not None:
        mark_frozen(mod, frozen.preserved(original))
    return mod


def _snapshot(mod: T, preserved_attrs: Sequence[str], evaluates: bool = False) -> T:
    mapped, modules = MappedWeights(), list(cast(Any, mod).modules())
    copies = mapped.copies_of(value for inner in modules for _, _, value in slot_values(inner))
    twin = unfrozen_copy(mod, copies | copies_that_share(modules))
    mark_frozen(cast(Any, twin).eval() if evaluates else twin, preserved_attrs, mapped)
    return twin


def freeze(mod: T, preserved_attrs: Sequence[str] | None = None, optimize_numerics: bool = True) -> T:
    """A snapshot of a compiled module in eval mode, whose weights are folded and packed once.

    What its methods change stays state, and so do `preserved_attrs`.
    """
    if SOURCE not in getattr(mod, "__dict__", ()):
        raise RuntimeError("freeze takes a compiled module: pass it the result of script or trace")
    if getattr(mod, "training", False):
        raise RuntimeError("freeze takes a module in eval mode: call .eval() first")
    return _snapshot(mod, preserved_attrs or ())


def optimize_for_inference(mod: T, other_methods: Sequence[str] | None = None) -> T:
    """`freeze`, of a copy that is first put into eval mode."""
    if SOURCE not in getattr(mod, "__dict__", ()):
        raise RuntimeError("optimize_for_inference takes a compiled module: pass it the result of script or trace")
    return _snapshot(mod, other_methods or (), evaluates=True)
