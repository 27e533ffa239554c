"""How much each layer loses by quantization."""

from __future__ import annotations

import math

from tensorscript.archive.bare_module import CompiledModule
from tensorscript.passes.module.fuse_int8 import FuseInt8
from tensorscript.passes.module.layers import ENERGIES
from tensorscript.quantization.conversion import records, with_rounded_weights


class Report(dict[str, float]):
    """Signal-to-noise ratios in dB by layer, worst first. `str` gives a table."""

    def table(self, limit: int | None = None) -> str:
        rows = [f"{ratio:7.1f}  {name or '(the root)'}" for name, ratio in list(self.items())[:limit]]
        return "\n".join(["SNR, dB  layer", *rows])

    def __str__(self) -> str:
        return self.table()


def _decibels(signal: float, noise: float) -> float:
    if not math.isfinite(signal + noise):
        return math.nan
    if not noise:
        return math.inf
    return 10 * (math.log10(signal) - math.log10(noise)) if signal else -math.inf


def report(prepared: CompiledModule, *args: object, **kwargs: object) -> Report:
    """Call a prepared and calibrated module, and compare each layer that runs with its int8 form.

    Both forms get the float input, so a figure is the layer's own loss, without that of the layers before it.
    """
    comparing = with_rounded_weights(prepared, inplace=False, compare=True, then=[FuseInt8()])
    comparing(*args, **kwargs)
    ratios = {each.layer: _decibels(*each.values) for each in records(comparing, ENERGIES) if each.values.any()}
    return Report(sorted(ratios.items(), key=lambda entry: -math.inf if math.isnan(entry[1]) else entry[1]))
