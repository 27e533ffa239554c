"""Calls that have a plain meaning, and that eager rejects all the same.

They are checked where a program calls an operator. One operator may use another in these ways.
"""

from __future__ import annotations

import typing
from collections.abc import Mapping, Sequence

from tensorscript.dialects import dtypes
from tensorscript.dialects.dtypes import BOOL, DType
from tensorscript.dialects.formula import Expr, all_of, as_expr
from tensorscript.dialects.operators.core.arguments import Mismatch, members_of, type_name
from tensorscript.dialects.operators.core.checks import NoKernel
from tensorscript.dialects.operators.core.promotion import category, dtype_of
from tensorscript.dialects.operators.core.stage import likely, require, stage
from tensorscript.dialects.operators.core.tensor import Tensor

_TESTED_FOR_TRUTH = {
    *("inplace", "size_average", "reduce", "return_indices", "recompute_scale_factor", "antialias", "center"),
    "include_last_offset",
}
"""Flags that torch reads in Python, where any value will do."""
_SYMBOLIC_INTS = {"groups", "n", "num_classes", "output_size"}
"""Parameters that torch takes from whatever has `__index__`, as it does sizes and the items of a list."""
_WITHOUT_GRADIENT = {"start", "end", "scale", "zero_point"}
"""Numbers for which `linspace` and fake quantization take any tensor, and give it no gradient."""
_NEED_A_DIM = {"sum", "mean", "prod", "max", "min"}
"""Their form for a whole tensor has no `keepdim`."""


def check_spelling(operator: str, arguments: Mapping[str, object], hints: Mapping[str, object]) -> None:
    """Raise `Mismatch` where torch's parser would not convert an argument as `convert` does."""
    if operator in _NEED_A_DIM and "keepdim" in arguments and "dim" not in arguments:
        raise Mismatch("'keepdim' needs a 'dim'")
    for name, given in arguments.items():
        members = members_of(hints[name])
        value = given
        while isinstance(value, tuple | list) and value:
            # Of a list, torch looks at the type of the first item alone.
            value = value[0]
        if not _is_parsed(name, value, members, is_item=value is not given):
            kind = "a tensor with dimensions" if isinstance(value, Tensor) and value.rank else type_name(value)
            raise Mismatch(f"argument '{name}' cannot be {kind}")


def check_gradients(given: Mapping[str, object], converted: Mapping[str, object]) -> None:
    """A tensor that requires grad cannot stand for a number, which has none."""
    for name, value in given.items():
        if not isinstance(value, Tensor) or isinstance(converted[name], Tensor) or name in _WITHOUT_GRADIENT:
            continue
        if stage().is_recording():
            message = f"argument '{name}' must be a number, not a tensor that requires grad"
            require(~as_expr(stage().requires_grad(value)), message, "TypeError")


def _is_parsed(name: str, value: object, members: Sequence[object], is_item: bool) -> bool:
    lists = [members_of(typing.get_args(member)[0]) for member in members if typing.get_origin(member) is Sequence]
    accepted = {*members, *(member for items in lists for member in items)}
    if type_name(value) == "bool":
        return int not in accepted or bool in accepted or float in accepted
    if bool in accepted and int not in accepted and isinstance(value, int | Expr | Tensor):
        return name in _TESTED_FOR_TRUTH or Tensor in accepted
    if not isinstance(value, Tensor) or not value.rank or Tensor in accepted or is_item or lists:
        return True
    return float not in accepted and (int not in accepted or Expr in accepted or name in _SYMBOLIC_INTS)


_HALVES = (dtypes.FLOAT16, dtypes.BFLOAT16)
_WIDE_UNSIGNED = (dtypes.UINT16, dtypes.UINT32, dtypes.UINT64)
_NARROW_INTEGERS = (dtypes.UINT8, dtypes.INT8, dtypes.INT16, dtypes.INT32)
_INTEGERS = (*_NARROW_INTEGERS, dtypes.INT64, *_WIDE_UNSIGNED)
_WITHOUT_KERNEL: dict[tuple[DType, ...], str] = {
    (BOOL, *_WIDE_UNSIGNED): """
        bucketize hinge_embedding_loss searchsorted
    """,
    (BOOL, *_NARROW_INTEGERS, *_WIDE_UNSIGNED): """
        avg_pool1d avg_pool2d avg_pool3d conv_transpose1d conv_transpose2d conv_transpose3d
    """,
    (BOOL, *_INTEGERS): """
        fractional_max_pool2d fractional_max_pool3d linalg_pinv max_unpool1d max_unpool2d max_unpool3d pinverse polar
        soft_margin_loss
    """,
    _INTEGERS: "functional.unfold",
    _HALVES: """
        avg_pool3d ctc_loss linalg_pinv linalg_vander multi_margin_loss multilabel_margin_loss pdist pinverse
        special_erfcx special_log_ndtr special_modified_bessel_i0 special_modified_bessel_i1 special_ndtri
        special_spherical_bessel_j0
    """,
    _WIDE_UNSIGNED: """
        abs add addbmm addcmul addmm addmv addr amax amin aminmax argwhere baddbmm bilinear bincount bitwise_left_shift
        bitwise_not bitwise_right_shift bmm channel_shuffle clamp clamp_max clamp_min cross cummax cummin
        cumulative_trapezoid diff dot floor_divide fmax fmin fmod gcd ge gt heaviside index_add index_copy index_fill
        index_put inner kthvalue lcm le linalg_cross linalg_multi_dot linear logical_and logical_not logical_or
        logical_xor lt masked_fill masked_scatter masked_select matmul max max_pool1d max_pool2d max_pool3d maximum
        median min minimum mm mode mv nanmedian neg nonzero nonzero_static pixel_shuffle pixel_unshuffle put relu relu6
        remainder rsub sign square sub take tensordot topk trace trapezoid tril triu vdot
    """,
}
"""What torch has no CPU kernel for, beside the dtypes that an operator's own definition rejects."""


def _table() -> dict[str, set[DType]]:
    table: dict[str, set[DType]] = {}
    for missing, names in _WITHOUT_KERNEL.items():
        for name in names.split():
            table.setdefault(name, set()).update(missing)
    return table


_MISSING_DTYPES = _table()


def check_kernel(operator: str, arguments: Mapping[str, object]) -> None:
    """Raise if torch lacks the dtype of the first operand, and no other operand promotes it."""
    name = operator.removesuffix("_")
    missing = _MISSING_DTYPES.get(name) or _MISSING_DTYPES.get(name.rpartition(".")[2], set())
    tensors = [value for value in arguments.values() if isinstance(value, Tensor)]
    if not tensors or (dtype := tensors[0].dtype) not in missing:
        return
    # Many of eager's operators have a shortcut for a 0-d or empty operand, which needs no kernel.
    needs_kernel = tensors[0].rank > 0 and likely(all_of(tensor.count > 0 for tensor in tensors))
    if needs_kernel and not any(_promotes(value, dtype) for value in arguments.values()):
        raise NoKernel(name.rpartition(".")[2], dtype, None)


def _promotes(value: object, dtype: DType) -> bool:
    """Whether this operand would make a result of `dtype` one of another. Masks and positions leave it as it is."""
    if isinstance(value, Tensor) and value.dtype not in (BOOL, dtypes.INT64):
        return value.dtype is not dtype
    return isinstance(value, Tensor | Expr | int | float) and category(dtype_of(value)) > category(dtype)
