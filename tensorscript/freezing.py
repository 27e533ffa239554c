"""`freeze`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TypeVar

import numpy as np

from tensorscript.collector import without_collection
from tensorscript.frontend import library
from tensorscript.frontend.class_types import HOOKS, SOURCE, slot_values, source_of
from tensorscript.frontend.fields import own_fields
from tensorscript.frontend.stored import StoredClass
from tensorscript.jit.frozen import FROZEN, Frozen, Preserved, frozen_of, unfrozen_copy
from tensorscript.jit.mapped_weights import MappedWeights
from tensorscript.jit.memory_regions import copies_that_share
from tensorscript.jit.objects import modules_in
from tensorscript.tuning import tune

T = TypeVar("T")


def _find_preserved(root: object, path: str) -> Preserved:
    *parents, name = path.split(".")
    holder = root
    for parent in parents:
        holder = getattr(holder, parent, None)
    if not hasattr(holder, name):
        raise RuntimeError(f"preserved_attrs names '{path}', which the module does not have")
    return Preserved(holder, name)


def require_preserved(root: object, preserved_attrs: Sequence[str]) -> list[Preserved]:
    return [_find_preserved(root, path) for path in preserved_attrs]


def _values_in(modules: Iterable[object]) -> list[object]:
    return [value for module in modules for _, _, value in slot_values(module)]


def mark_frozen(root: object, preserved_attrs: Sequence[str] = (), mapped: MappedWeights | None = None) -> None:
    """From now on, take the tensors and attributes of a tree of modules for granted."""
    frozen, modules = Frozen(mapped=mapped), modules_in(root)
    frozen.preserved_attrs = require_preserved(root, preserved_attrs)
    frozen.mark_volatile((id(holder), name) for holder, name in frozen.preserved_attrs)
    preserved_values = [getattr(holder, name) for holder, name in frozen.preserved_attrs]
    preserved_modules = {id(module): module for value in preserved_values for module in modules_in(value)}
    for module in modules:
        if id(module) not in preserved_modules:
            vars(module)[FROZEN] = frozen
            if any(vars(module).get(hooks) for hooks in HOOKS):
                frozen.watch_hooks(module)
            frozen.weights.add(_values_in([module]))
    frozen.weights.thaw(*preserved_values, *_values_in(preserved_modules.values()))
    if isinstance(root, library.torch_type("nn.Module")):
        # Nothing tells of a write to an array, so it is no constant, and nor is a tensor on the same memory.
        frozen.weights.thaw(*(value for value in _values_in(modules) if isinstance(value, np.ndarray)))
    frozen.weights.stop_gradients()
    for stored in {source.stored for module in modules if isinstance(source := source_of(module), StoredClass)}:
        frozen.weights.add(stored.own_values())
    frozen.review()


def freeze_like(original: object, mod: T) -> T:
    """`mod`, which is made from `original`, frozen in the same way if that is."""
    if (frozen := frozen_of(original)) is not None:
        mark_frozen(mod, frozen.preserved(original))
    return mod


@without_collection()
def frozen_copy(root: T, preserved_attrs: Sequence[str], sets_eval_mode: bool = False) -> T:
    mapped, modules = MappedWeights(), modules_in(root)
    twin = unfrozen_copy(root, mapped.copies_of(_values_in(modules)) | copies_that_share(modules))
    if sets_eval_mode:
        twin.eval()  # type: ignore[attr-defined]
    mark_frozen(twin, preserved_attrs, mapped)
    return twin


def freeze(
    mod: T,
    preserved_attrs: Sequence[str] | None = None,
    optimize_numerics: bool = True,
    *,
    tune_for: tuple[object, ...] | None = None,
) -> T:
    """A snapshot of a compiled module in eval mode, whose weights are folded and packed once.

    What its methods change stays state, and so do `preserved_attrs`. `tune_for` is the arguments of a call without
    effects: each of its kernels is then timed with several schedules, and keeps the fastest.
    """
    if SOURCE not in own_fields(mod):
        raise RuntimeError("freeze takes a compiled module: pass it the result of script or trace")
    if getattr(mod, "training", False):
        raise RuntimeError("freeze takes a module in eval mode: call .eval() first")
    if tune_for is not None and not isinstance(tune_for, tuple):
        raise TypeError(f"tune_for takes the arguments of a call as a tuple, and not a {type(tune_for).__name__}")
    twin = frozen_copy(mod, preserved_attrs or ())
    if tune_for is not None and (frozen := frozen_of(twin)) is not None:
        frozen.choices = tune(twin, tune_for)
    return twin


def optimize_for_inference(mod: T, other_methods: Sequence[str] | None = None) -> T:
    """`freeze`, of a copy that is first put into eval mode."""
    if SOURCE not in own_fields(mod):
        raise RuntimeError("optimize_for_inference takes a compiled module: pass it the result of script or trace")
    return frozen_copy(mod, other_methods or (), sets_eval_mode=True)
