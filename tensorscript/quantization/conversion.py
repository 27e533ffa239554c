"""Running the passes of quantization on a compiled module, and filling the slots that they add."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from xdsl.passes import ModulePass

from tensorscript.dialects.module import TENSOR_SLOTS
from tensorscript.dialects.operators.torch.quantized import HISTOGRAM_BINS
from tensorscript.freezing import mark_frozen, require_preserved
from tensorscript.frontend.class_types import SOURCE, slot_values
from tensorscript.frontend.stored import StoredClass
from tensorscript.jit.objects import is_module
from tensorscript.passes.module.expose_layers import ExposeLayers
from tensorscript.passes.module.fold_batch_norm import FoldBatchNorm
from tensorscript.passes.module.fuse_int8 import FuseInt8
from tensorscript.passes.module.insert_observers import InsertObservers
from tensorscript.passes.module.layers import (
    BYTES,
    CALIBRATION,
    ENERGIES,
    EXTREMES,
    HISTOGRAM,
    LEVELS,
    SCALE,
    Config,
    config_of,
    is_prepared,
)
from tensorscript.passes.module.replace_observers import ReplaceObservers
from tensorscript.passes.module.split_by_config import SplitByConfig, unknown_path
from tensorscript.quantization.configs import read_configs
from tensorscript.quantization.rounding import Array, levels_for, round_weight
from tensorscript.transforming import program_of, transformed


def as_array(tensor: Any) -> Array:
    return tensor if isinstance(tensor, np.ndarray) else tensor.detach().numpy()


def _is_prepared(model: Any) -> bool:
    sources = (vars(module).get(SOURCE) for module in model.modules())
    return any(isinstance(source, StoredClass) and is_prepared(source.op) for source in sources)


def _require_compiled(model: Any) -> None:
    if SOURCE not in getattr(model, "__dict__", ()) or not is_module(model):
        raise TypeError(f"quantization takes a compiled module, not {type(model).__name__}: pass the result of script")


def _in_eval_mode(model: Any) -> Any:
    """A model's own `train` may do more than set the flags, which a trace would take for a change."""
    return model.eval() if any(module.training for module in model.modules()) else model


def records(model: Any, ending: str) -> Iterator[tuple[str, Any, str, Array]]:
    """For each weight that has a buffer with this ending: its layer's name, its module and slot, and the buffer."""
    for path, module in model.named_modules():
        slots = [name.removesuffix(ending) for name in module._buffers if name.endswith(ending)]
        for slot in slots:
            name = path if len(slots) == 1 else f"{path}.{slot}".lstrip(".")
            yield name, module, slot, as_array(module._buffers[slot + ending])


def _empty_record(module: Any, slot: str) -> Array:
    return np.array([np.inf, -np.inf], np.float32) if slot.endswith(EXTREMES) else np.zeros(HISTOGRAM_BINS, np.int64)


def _prepare(model: Any, configs: dict[str, Config | None], inplace: bool) -> Any:
    _require_compiled(model)
    if _is_prepared(model):
        raise ValueError("the module has been prepared already: convert it, or prepare its original")
    for path in configs:
        holder = model
        for name in path.split(".") if path else ():
            if (holder := holder._modules.get(name)) is None:
                raise ValueError(unknown_path(path, [known for known, _ in model.named_modules()]))
    entries = tuple(f"{path}={'/'.join(config) if config else 'none'}" for path, config in configs.items())
    steps = [SplitByConfig(entries), ExposeLayers(), FoldBatchNorm(), InsertObservers()]
    return transformed(model, steps, _empty_record, inplace)


def prepare_jit(model: Any, qconfig_dict: Mapping[str, Any], inplace: bool = False) -> Any:
    """A module that computes as before, and records the range of the input of each layer. Call it on typical data.

    `qconfig_dict` gives configs by the path of a submodule, "" for the root. The nearest wins; None means float.
    """
    return _prepare(model, read_configs(qconfig_dict), inplace)


def prepare_dynamic_jit(model: Any, qconfig_dict: Mapping[str, Any], inplace: bool = False) -> Any:
    """`prepare_jit`, with every config taken as dynamic, so that nothing is left to calibrate."""
    configs = read_configs(qconfig_dict)
    return _prepare(model, {p: c and c._replace(activation="dynamic") for p, c in configs.items()}, inplace)


def _unreached(model: Any) -> tuple[str, ...]:
    """The weights whose observers saw nothing, as the IR names them."""
    observers = list(records(model, EXTREMES))
    idle = [(name, module, slot) for name, module, slot, (low, high) in observers if not low <= high]
    names = ", ".join(f"'{name or type(module).__name__}'" for name, module, _ in idle[:8]) + ", ..." * (len(idle) > 8)
    if idle and len(idle) == len(observers):
        raise RuntimeError(f"no data has reached {names}: call the prepared module on typical inputs first")
    if not idle:
        return ()
    warnings.warn(f"these layers stay float, since no data reached them in calibration: {names}", stacklevel=4)
    symbols = program_of(model).snapshot.seen
    return tuple(f"{symbols[id(module)].symbol}.{slot}" for _, module, slot in idle)


def with_rounded_weights(model: Any, inplace: bool, compare: bool, then: Sequence[ModulePass]) -> Any:
    _require_compiled(model)
    if not _is_prepared(model):
        raise ValueError("the module has not been prepared: pass the result of prepare_jit")
    paths, rounded = {id(module): path for path, module in model.named_modules()}, dict[object, tuple[Array, Array]]()

    def supply(module: Any, slot: str) -> Any:
        if slot.endswith(ENERGIES):
            return np.zeros(2)
        if slot.endswith(CALIBRATION):
            return np.array(supply(module, slot.removesuffix(CALIBRATION) + LEVELS), np.float32)
        if slot.endswith(LEVELS):
            extremes, histogram = (
                module._buffers.get(slot.removesuffix(LEVELS) + end) for end in (EXTREMES, HISTOGRAM)
            )
            return levels_for(as_array(extremes), None if histogram is None else as_array(histogram))
        name = slot.removesuffix(BYTES if slot.endswith(BYTES) else SCALE)
        weight, config = getattr(module, name), config_of(vars(module)[SOURCE].op)
        per_channel = config is not None and config.weight == "per_channel"
        if (id(weight), per_channel) not in rounded:
            if not np.isfinite(as_array(weight)).all():
                raise ValueError(f"'{f'{paths[id(module)]}.{name}'.lstrip('.')}' holds NaN or infinity")
            rounded[id(weight), per_channel] = round_weight(as_array(weight), per_channel)
        return rounded[id(weight), per_channel][slot.endswith(SCALE)]

    return _in_eval_mode(transformed(model, [ReplaceObservers(_unreached(model), compare), *then], supply, inplace))


def _unshare(model: Any) -> None:
    """What stays float is frozen too, so it must no longer be the very tensor of the eager original."""
    copies: dict[int, Any] = {id(module): module for module in model.modules()}
    for module in model.modules():
        own = vars(module)
        lists = [name for name, _, value in slot_values(module) if isinstance(value, list)]
        own.update({name: copy.deepcopy(own[name], copies) for name in (*TENSOR_SLOTS.values(), *lists)})


def convert_jit(
    model: Any, inplace: bool = False, debug: bool = False, preserved_attrs: Sequence[str] | None = None
) -> Any:
    """The int8 form of a prepared module, frozen and in eval mode.

    With `debug` it rounds the same, but multiplies in float.
    """
    require_preserved(model, preserved_attrs or ())
    converted = with_rounded_weights(model, inplace, False, [] if debug else [FuseInt8()])
    if inplace:
        _unshare(converted)
    mark_frozen(converted, preserved_attrs or ())
    return converted


convert_dynamic_jit = convert_jit


def quantize_jit(
    model: Any,
    qconfig_dict: Mapping[str, Any],
    run_fn: Callable[..., object],
    run_args: Sequence[Any],
    inplace: bool = False,
    debug: bool = False,
) -> Any:
    """Prepare, calibrate in eval mode by `run_fn(prepared, *run_args)`, and convert."""
    prepared = _in_eval_mode(prepare_jit(model, qconfig_dict, inplace))
    run_fn(prepared, *run_args)
    return convert_jit(prepared, True, debug)


def quantize_dynamic_jit(
    model: Any, qconfig_dict: Mapping[str, Any], inplace: bool = False, debug: bool = False
) -> Any:
    """Quantize linear and recurrent layers, which then find the range of each row of their input in each call."""
    return convert_jit(prepare_dynamic_jit(model, qconfig_dict, inplace), True, debug)
