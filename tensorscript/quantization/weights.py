"""`quantize_weights`: matrices as codes of 8 or 4 bits, with a scale for each group. Activations stay float."""

from __future__ import annotations

import sys
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tensorscript.archive.bare_module import CompiledModule
from tensorscript.archive.weights import Tensor
from tensorscript.collector import without_collection
from tensorscript.dialects.module import TENSOR_SLOTS
from tensorscript.dialects.operators.torch.coded_weights import CODED_DTYPES, LARGEST_GROUP, SMALLEST_GROUP
from tensorscript.freezing import frozen_copy
from tensorscript.frontend.coded_weights import CODES, CODING, SCALES, Coding
from tensorscript.frontend.signature import tensor_info
from tensorscript.jit.frozen import unfrozen_copy
from tensorscript.jit.locks import compiling
from tensorscript.jit.objects import is_torch_tensor, modules_in
from tensorscript.jit.seals import for_reading
from tensorscript.passes.manager import PassManager
from tensorscript.passes.module.expose_layers import ExposeLayers
from tensorscript.passes.module.split_by_config import SplitByConfig
from tensorscript.passes.module.weight_uses import matrix_uses
from tensorscript.quantization.conversion import Model, in_eval_mode, require_compiled
from tensorscript.transforming import program_of

Floats: TypeAlias = NDArray[np.float32]
_STRETCHES = (-0.5, 0.0, 0.5)
"""For 4 bits: how far beyond the lowest code a group's largest element is tried."""
_ELEMENTS_AT_ONCE = 1 << 16
"""So many are rounded together, and stay in the cache meanwhile."""


class _Codes(NamedTuple):
    codes: Tensor
    scales: Tensor
    coding: Coding


def _as_bfloat16(scales: Floats) -> Floats:
    return ((scales.view(np.uint32) + 0x8000) & 0xFFFF0000).view(np.float32)


def _nearest_codes(groups: Floats, scales: Floats, bits: int) -> Floats:
    limit = 1 << bits - 1
    codes: Floats = np.rint(groups / np.where(scales == 0, 1, scales)).clip(-limit, limit - 1)
    return codes


def _round_to_8_bits(groups: Floats, extremes: Floats) -> tuple[Floats, Floats]:
    scales = _as_bfloat16(extremes / np.float32(-127.5))
    return _nearest_codes(groups, scales, 8), scales


def _round_to_4_bits(groups: Floats, extremes: Floats) -> tuple[Floats, Floats]:
    """The best of some roundings, each with the scale that then fits it best.

    An error counts by the square of its element. Counting all alike gives a smaller error and yet a worse model.
    """
    shares = (groups / np.where(extremes == 0, 1, extremes)).astype(np.float32, copy=False)
    importance = np.square(shares)
    best, best_scales, least = shares, extremes, np.full_like(extremes, np.inf)
    for stretch in _STRETCHES:
        codes = _nearest_codes(shares, np.array(1 / (-8 - stretch), np.float32), 4)
        weighted = importance * codes
        scales = np.vecdot(weighted, shares)[..., None] / np.vecdot(weighted, codes)[..., None].clip(1)
        error = np.vecdot(importance, np.square(codes * scales - shares))[..., None]
        best, best_scales = np.where(error < least, codes, best), np.where(error < least, scales, best_scales)
        least = np.minimum(error, least)
    return best, _as_bfloat16(best_scales * extremes)


_ROUNDINGS = {8: _round_to_8_bits, 4: _round_to_4_bits}
"""For groups along the last dimension. The largest element takes the lowest code, which has no positive twin."""


def _encoded(weight: Tensor, is_transposed: bool, bits: int, group_size: int, name: str) -> _Codes:
    source = for_reading(weight).detach() if is_torch_tensor(weight) else weight
    matrix = source.T if is_transposed else source
    (rows, depth), groups = matrix.shape, -(-matrix.shape[1] // group_size)
    codes, scales = np.empty((rows, groups, group_size * bits // 8), np.int8), np.empty((rows, groups), np.int16)
    for start in range(0, rows, count := max(_ELEMENTS_AT_ONCE // depth, 1)):
        part = matrix[start : start + count]
        elements = np.asarray(part.float() if is_torch_tensor(part) else part, np.float32)
        if not np.isfinite(elements).all():
            raise ValueError(f"'{name}' holds NaN or infinity")
        padded = np.pad(elements, ((0, 0), (0, -depth % group_size))).reshape(-1, groups, group_size)
        extremes = np.take_along_axis(padded, np.abs(padded).argmax(-1, keepdims=True), -1)
        rounded, steps = _ROUNDINGS[bits](padded, extremes)
        found = rounded.astype(np.int8)
        codes[start : start + count] = found if bits == 8 else found[..., ::2] & 15 | found[..., 1::2] << 4
        scales[start : start + count] = steps[..., 0].view(np.int32) >> 16
    parts = [codes if bits == 8 else codes.view(np.uint8), scales]
    if is_torch_tensor(weight):
        parts = list(map(sys.modules["torch"].from_numpy, parts))
    return _Codes(parts[0], parts[1], Coding(depth, tensor_info(weight).dtype.name, is_transposed))


def _used_matrices(model: CompiledModule) -> dict[int, bool]:
    """By the id of each weight that is to be coded, whether its groups run along its first dimension."""
    program = program_of(model)
    with compiling, without_collection():
        PassManager().run([SplitByConfig(("=dynamic/per_channel",)), ExposeLayers()], program.module)
    found: dict[int, bool] = {}
    for instance, slot, is_transposed in matrix_uses(program.module):
        weight = getattr(program.snapshot.objects[instance], slot)
        if weight.ndim == 2 and 0 not in weight.shape and tensor_info(weight).dtype in CODED_DTYPES:
            # The rows of a table can be looked up whichever way its groups run.
            found[id(weight)] = is_transposed or found.get(id(weight), False)
    return found


def _shrinks(weight: Tensor, is_transposed: bool, bits: int, group_size: int) -> bool:
    depth = weight.shape[0 if is_transposed else 1]
    return bool(-(-depth // group_size) * (group_size * bits // 8 + 2) < depth * weight.itemsize)


def quantize_weights(model: Model, bits: int = 8, group_size: int = 32) -> Model:
    """A frozen copy in eval mode, whose linear layers, embeddings and other multiplied matrices have 8 or 4 bits.

    Each `group_size` weights share a scale. It needs no calibration, and keeps the model's dtype.
    """
    require_compiled(model)
    if type(bits) is not int or bits not in _ROUNDINGS:
        raise ValueError(f"bits must be 8 or 4, not {bits!r}")
    if type(group_size) is not int or group_size % SMALLEST_GROUP or not 0 < group_size <= LARGEST_GROUP:
        raise ValueError(f"group_size must be a multiple of {SMALLEST_GROUP} up to {LARGEST_GROUP}, not {group_size!r}")
    matrices, coded = _used_matrices(model), dict[int, _Codes]()
    # Until it is frozen, the copy shares all tensors with the model.
    tables = [vars(module)[table] for module in modules_in(model) for table in TENSOR_SLOTS.values()]
    twin = unfrozen_copy(model, {id(tensor): tensor for table in tables for tensor in table.values()})
    for path, module in twin.named_modules():
        own = vars(module)
        for table, name, weight in [(own[t], name, w) for t in TENSOR_SLOTS.values() for name, w in own[t].items()]:
            if id(weight) not in matrices or not _shrinks(weight, matrices[id(weight)], bits, group_size):
                continue
            if id(weight) not in coded:
                coded[id(weight)] = _encoded(
                    weight, matrices[id(weight)], bits, group_size, f"{path}.{name}".lstrip(".")
                )
            del table[name]
            codes, scales, coding = coded[id(weight)]
            own["_buffers"].update({name + CODES: codes, name + SCALES: scales})
            own[name + CODING] = tuple(coding)
    return frozen_copy(in_eval_mode(twin), ())
