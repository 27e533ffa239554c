"""A weight that a module keeps as codes. `operators.torch.coded_weights` has the format.

In place of `weight`, the module has the buffers `weight_codes` and `weight_scales` and the attribute `weight_coding`.
Whatever its class is made from, that gains a property `weight`, so scripted, traced and loaded code stays as it is.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from xdsl.ir import Attribute, Block, Region

from tensorscript.dialects import aten, module, prim
from tensorscript.dialects.ir.builder import Builder, create

CODES, SCALES, CODING = ENDINGS = "_codes", "_scales", "_coding"
"""The endings of the three names."""


class Coding(NamedTuple):
    """The module holds this as a plain tuple."""

    depth: int
    """The length of the dimension that is cut into groups."""
    dtype: str
    is_transposed: bool
    """Whether that is the weight's first dimension."""


def coded_names(attributes: Mapping[str, object]) -> list[str]:
    """From a module's `__dict__`, the weights that it keeps as codes."""
    buffers = attributes.get("_buffers")
    names = [name.removesuffix(CODING) for name in attributes if name.endswith(CODING)]
    return [name for name in names if isinstance(buffers, dict) and {name + CODES, name + SCALES} <= buffers.keys()]


def decoding_property(name: str, receiver: Attribute) -> module.MethodOp:
    builder = Builder(Block(arg_types=[receiver]))
    parts = [builder.value(module.GetAttrOp, builder.block.args, prim.ANY, member=name + end) for end in ENDINGS]
    builder.op(prim.ReturnOp, [builder.value(aten.operator_op("aten.quant.decode"), parts, prim.ANY)])
    signature = {"parameters": ("self",), "defaults": (), "returns": prim.ANY}
    return create(
        module.MethodOp, (), (), [Region(builder.block)], member=name, kind=module.MethodKind.PROPERTY, **signature
    )


def decoded(codes: NDArray[np.integer], scales: NDArray[np.int16], coding: Coding) -> NDArray[np.float32]:
    """The weight's elements, for Python to look at."""
    if codes.dtype == np.uint8:
        codes = (np.stack([codes << 4, codes], -1).view(np.int8) >> 4).reshape(*scales.shape, -1)
    elements = codes * (scales.astype(np.int32) << 16).view(np.float32)[..., None]
    matrix: NDArray[np.float32] = elements.reshape(len(codes), -1)[:, : coding.depth]
    return matrix.T if coding.is_transposed else matrix
