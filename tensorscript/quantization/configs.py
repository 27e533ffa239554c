"""How a layer is to be quantized."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

from tensorscript.dialects.torch_version import loaded_torch
from tensorscript.passes.module.layers import ACTIVATIONS, WEIGHTS, Config


class QConfig(NamedTuple):
    """`activation` is "minmax", "histogram" or "dynamic"; `weight` is "per_tensor" or "per_channel".

    Either may also be one of torch's observers, as its own `QConfig` holds them.
    """

    activation: str | Callable[[], object] = "minmax"
    weight: str | Callable[[], object] = "per_channel"


default_qconfig = QConfig("minmax", "per_tensor")
default_per_channel_qconfig = QConfig("minmax", "per_channel")
default_histogram_qconfig = QConfig("histogram", "per_channel")
default_dynamic_qconfig = QConfig("dynamic", "per_tensor")
per_channel_dynamic_qconfig = QConfig("dynamic", "per_channel")

_FEWEST_STEPS = 127
"""Those of 7 bits, which is what an observer of torch has with `reduce_range`."""
_TORCH_OBSERVERS = {
    "activation": {"MinMaxObserver": "minmax", "HistogramObserver": "histogram"},
    "weight": {"MinMaxObserver": "per_tensor", "PerChannelMinMaxObserver": "per_channel"},
}


def _choice(path: str, role: str, given: object, names: tuple[str, ...]) -> str:
    if isinstance(given, str) and given in names:
        return given
    start = f"the config of '{path}' has {role}="
    if not callable(given) or not loaded_torch():
        raise ValueError(f"{start}{given!r}: expected one of {', '.join(names)}, or an observer of torch")
    observer = given()
    kind, dtype = type(observer).__name__, str(getattr(observer, "dtype", None)).removeprefix("torch.")
    if dtype not in ("quint8", "qint8", "uint8", "int8"):
        raise ValueError(f"{start}{kind} of {dtype}: only 8-bit integers are supported")
    if role == "activation" and getattr(observer, "is_dynamic", False):
        return "dynamic"
    if kind not in _TORCH_OBSERVERS[role]:
        raise ValueError(f"{start}{kind}: expected {' or '.join(_TORCH_OBSERVERS[role])}")
    if observer.quant_max - observer.quant_min < _FEWEST_STEPS or getattr(observer, "ch_axis", 0):
        raise ValueError(f"{start}{kind} with fewer than 7 bits or a ch_axis other than 0, which is not supported")
    return _TORCH_OBSERVERS[role][kind]


def read_configs(qconfig_dict: Mapping[str, QConfig | None]) -> dict[str, Config | None]:
    if not isinstance(qconfig_dict, Mapping) or not all(isinstance(path, str) for path in qconfig_dict):
        raise TypeError("qconfig_dict maps the paths of submodules to configs, as {'': default_qconfig} does")
    found: dict[str, Config | None] = {}
    for path, given in qconfig_dict.items():
        if given is None:
            found[path] = None
        elif hasattr(given, "activation") and hasattr(given, "weight"):
            activation = _choice(path, "activation", given.activation, ACTIVATIONS)
            found[path] = Config(activation, _choice(path, "weight", given.weight, WEIGHTS))
        else:
            raise TypeError(f"the config of '{path}' must be a QConfig or None, not {type(given).__name__}")
    return found
