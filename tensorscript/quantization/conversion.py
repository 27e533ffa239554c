"""Running the passes of quantization on a compiled module, and filling the slots that they add."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from xdsl.passes import ModulePass

from tensorscript.archive.bare_module import CompiledModule
from tensorscript.archive.weights import Tensor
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
    TRANSPOSED,
    Config,
    config_of,
    is_prepared,
)
from tensorscript.passes.module.replace_observers import ReplaceObservers
from tensorscript.passes.module.split_by_config import SplitByConfig, unknown_path
from tensorscript.quantization.configs import QConfig, read_configs
from tensorscript.quantization.rounding import Array, RoundedWeight, levels_for, round_weight
from tensorscript.transforming import program_of, transformed

Model = TypeVar("Model", bound=CompiledModule)
_MOST_NAMES = 8
"""Of the layers that one message lists."""


class LayerRecord(NamedTuple):
    """A buffer in which a module records something about one of its weights."""

    layer: str
    module: CompiledModule
    weight: str
    """The name of the weight's slot."""
    values: Array


def as_array(tensor: Tensor) -> Array:
    return tensor if isinstance(tensor, np.ndarray) else tensor.detach().numpy()


def _is_prepared(model: CompiledModule) -> bool:
    sources = (vars(module).get(SOURCE) for module in model.modules())
    return any(isinstance(source, StoredClass) and is_prepared(source.op) for source in sources)


def require_compiled(model: object) -> None:
    if SOURCE not in getattr(model, "__dict__", ()) or not is_module(model):
        raise TypeError(f"quantization takes a compiled module, not {type(model).__name__}: pass the result of script")


def in_eval_mode(model: Model) -> Model:
    """A model's own `train` may do more than set the flags, which a trace would take for a change."""
    if any(module.training for module in model.modules()):
        model.eval()
    return model


def records(model: CompiledModule, ending: str) -> Iterator[LayerRecord]:
    """The buffers whose names have this ending."""
    for path, module in model.named_modules():
        slots = [name.removesuffix(ending) for name in module._buffers if name.endswith(ending)]
        for slot in slots:
            name = path if len(slots) == 1 else f"{path}.{slot}".lstrip(".")
            yield LayerRecord(name, module, slot, as_array(module._buffers[slot + ending]))


def _has_seen_data(extremes: Array) -> bool:
    low, high = extremes
    return bool(low <= high)


def _prepared_slot(module: object, slot: str) -> Array:
    """The value of a slot that preparing adds: the transpose of a weight, or an empty record."""
    if slot.endswith(TRANSPOSED):
        weight = getattr(module, slot.removesuffix(TRANSPOSED))
        return np.ascontiguousarray(as_array(weight).T)
    return np.array([np.inf, -np.inf], np.float32) if slot.endswith(EXTREMES) else np.zeros(HISTOGRAM_BINS, np.int64)


def _prepare(model: Model, configs: dict[str, Config | None], inplace: bool) -> Model:
    require_compiled(model)
    if _is_prepared(model):
        raise ValueError("the module has been prepared already: convert it, or prepare its original")
    for path in configs:
        holder: CompiledModule = model
        for name in path.split(".") if path else ():
            if (holder := holder._modules.get(name)) is None:
                raise ValueError(unknown_path(path, [known for known, _ in model.named_modules()]))
    entries = tuple(f"{path}={'/'.join(config) if config else 'none'}" for path, config in configs.items())
    steps = [SplitByConfig(entries), ExposeLayers(), FoldBatchNorm(), InsertObservers()]
    return transformed(model, steps, _prepared_slot, inplace)


def prepare_jit(model: Model, qconfig_dict: Mapping[str, QConfig | None], inplace: bool = False) -> Model:
    """A module that computes as before, and records the range of the input of each layer. Call it on typical data.

    `qconfig_dict` gives configs by the path of a submodule, "" for the root. The nearest wins; None means float.
    """
    return _prepare(model, read_configs(qconfig_dict), inplace)


def prepare_dynamic_jit(model: Model, qconfig_dict: Mapping[str, QConfig | None], inplace: bool = False) -> Model:
    """`prepare_jit`, with every config taken as dynamic, so that nothing is left to calibrate."""
    configs = read_configs(qconfig_dict)
    dynamic = {path: config._replace(activation="dynamic") for path, config in configs.items() if config is not None}
    return _prepare(model, configs | dynamic, inplace)


def _unreached(model: CompiledModule) -> tuple[str, ...]:
    """The weights whose observers saw nothing, as the IR names them."""
    observers = list(records(model, EXTREMES))
    idle = [observer for observer in observers if not _has_seen_data(observer.values)]
    if not idle:
        return ()
    names = ", ".join(f"'{each.layer or type(each.module).__name__}'" for each in idle[:_MOST_NAMES])
    if len(idle) > _MOST_NAMES:
        names += ", ..."
    if len(idle) == len(observers):
        raise RuntimeError(f"no data has reached {names}: call the prepared module on typical inputs first")
    warnings.warn(f"these layers stay float, since no data reached them in calibration: {names}", stacklevel=4)
    snapshot = program_of(model).snapshot
    return tuple(f"{snapshot.symbol_of(each.module)}.{each.weight}" for each in idle)


def _levels(module: CompiledModule, weight: str) -> tuple[float, int]:
    """The scale and the zero point of the input that a weight multiplies."""
    histogram = module._buffers.get(weight + HISTOGRAM)
    return levels_for(as_array(module._buffers[weight + EXTREMES]), None if histogram is None else as_array(histogram))


class _NewSlots:
    """Gives the value of each slot that `ReplaceObservers` adds. The ending of its name tells what it is."""

    def __init__(self, model: CompiledModule) -> None:
        self._paths = {id(module): path for path, module in model.named_modules()}
        self._rounded: dict[tuple[int, bool], RoundedWeight] = {}
        """So that tied weights stay tied."""

    def __call__(self, module: CompiledModule, slot: str) -> object:
        if slot.endswith(ENERGIES):
            return np.zeros(2)
        if slot.endswith(CALIBRATION):
            return np.array(_levels(module, slot.removesuffix(CALIBRATION)), np.float32)
        if slot.endswith(LEVELS):
            return _levels(module, slot.removesuffix(LEVELS))
        if slot.endswith(BYTES):
            return self._rounded_weight(module, slot.removesuffix(BYTES)).integers
        return self._rounded_weight(module, slot.removesuffix(SCALE)).scales

    def _rounded_weight(self, module: CompiledModule, name: str) -> RoundedWeight:
        weight, config = getattr(module, name), config_of(vars(module)[SOURCE].op)
        per_channel = config is not None and config.weight == "per_channel"
        if (id(weight), per_channel) not in self._rounded:
            if not np.isfinite(as_array(weight)).all():
                path = f"{self._paths[id(module)]}.{name}".lstrip(".")
                raise ValueError(f"'{path}' holds NaN or infinity")
            self._rounded[id(weight), per_channel] = round_weight(as_array(weight), per_channel)
        return self._rounded[id(weight), per_channel]


def with_rounded_weights(model: Model, inplace: bool, compare: bool, then: Sequence[ModulePass]) -> Model:
    """A prepared module with int8 weights. With `compare`, it also records each layer's error. `then` runs last."""
    require_compiled(model)
    if not _is_prepared(model):
        raise ValueError("the module has not been prepared: pass the result of prepare_jit")
    steps = [ReplaceObservers(_unreached(model), compare), *then]
    return in_eval_mode(transformed(model, steps, _NewSlots(model), inplace))


def _unshare(model: CompiledModule) -> None:
    """What stays float is frozen too, so it must no longer be the very tensor of the eager original."""
    copies: dict[int, object] = {id(module): module for module in model.modules()}
    for module in model.modules():
        own = vars(module)
        lists = [name for name, _, value in slot_values(module) if isinstance(value, list)]
        own.update({name: copy.deepcopy(own[name], copies) for name in (*TENSOR_SLOTS.values(), *lists)})


def convert_jit(
    model: Model, inplace: bool = False, debug: bool = False, preserved_attrs: Sequence[str] | None = None
) -> Model:
    """The int8 form of a prepared module, frozen and in eval mode.

    With `debug` it rounds the same, but multiplies in float.
    """
    preserved = () if preserved_attrs is None else preserved_attrs
    require_preserved(model, preserved)
    converted = with_rounded_weights(model, inplace, compare=False, then=[] if debug else [FuseInt8()])
    if inplace:
        _unshare(converted)
    mark_frozen(converted, preserved)
    return converted


convert_dynamic_jit = convert_jit


def quantize_jit(
    model: Model,
    qconfig_dict: Mapping[str, QConfig | None],
    run_fn: Callable[..., object],
    run_args: Sequence[object],
    inplace: bool = False,
    debug: bool = False,
) -> Model:
    """Prepare, calibrate in eval mode by `run_fn(prepared, *run_args)`, and convert."""
    prepared = in_eval_mode(prepare_jit(model, qconfig_dict, inplace))
    run_fn(prepared, *run_args)
    return convert_jit(prepared, inplace=True, debug=debug)


def quantize_dynamic_jit(
    model: Model, qconfig_dict: Mapping[str, QConfig | None], inplace: bool = False, debug: bool = False
) -> Model:
    """Quantize linear and recurrent layers, which then find the range of each row of their input in each call."""
    return convert_jit(prepare_dynamic_jit(model, qconfig_dict, inplace), inplace=True, debug=debug)
