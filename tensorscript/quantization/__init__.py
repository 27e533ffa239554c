"""Quantization: to int8 as in torch's graph mode, or of the weights alone. docs/quantization.md is the manual."""

from tensorscript.quantization.configs import (
    QConfig,
    default_dynamic_qconfig,
    default_histogram_qconfig,
    default_per_channel_qconfig,
    default_qconfig,
    per_channel_dynamic_qconfig,
)
from tensorscript.quantization.conversion import (
    convert_dynamic_jit,
    convert_jit,
    prepare_dynamic_jit,
    prepare_jit,
    quantize_dynamic_jit,
    quantize_jit,
)
from tensorscript.quantization.reporting import report
from tensorscript.quantization.weights import quantize_weights

__all__ = [
    "QConfig",
    "convert_dynamic_jit",
    "convert_jit",
    "default_dynamic_qconfig",
    "default_histogram_qconfig",
    "default_per_channel_qconfig",
    "default_qconfig",
    "per_channel_dynamic_qconfig",
    "prepare_dynamic_jit",
    "prepare_jit",
    "quantize_dynamic_jit",
    "quantize_jit",
    "quantize_weights",
    "report",
]
