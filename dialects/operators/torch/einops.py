"""The functions of the einops package, whose own source keeps caches and looks up backends."""

from __future__ import annotations

import re
import string
from collections.abc import Mapping, Sequence

from tensorscript.dialects.formula import Size, plain, product
from tensorscript.dialects.operators.core import (
    Tensor,
    Unchecked,
    Unsupported,
    call,
    call_for_tuple,
    likely,
    operator,
    require,
)
from tensorscript.dialects.operators.core.arguments import convert
from tensorscript.dialects.operators.torch.properties import torch_size
from tensorscript.dialects.terms import Record

Groups = list[list[str]]
"""For each dimension, the axes that it is made of."""
_REDUCTIONS = {"min": "amin", "max": "amax", **{name: name for name in ("sum", "mean", "prod", "any", "all")}}


def _groups(side: str, unnamed: Sequence[str], lengths: dict[str, Size]) -> Groups:
    """`unnamed` are the axes that an ellipsis stands for. A number becomes a new axis, added to `lengths`."""

    def axes(word: str) -> Sequence[str]:
        if word.isdecimal() and word != "1":
            lengths[name := f"{len(lengths)}#"] = int(word)
            return [name]
        require(word in ("1", "...") or word.isidentifier(), f"Invalid axis identifier: {word}")
        if word == "1":
            return []
        return unnamed if word == "..." else [word]

    groups: Groups = []
    for inner, word in re.findall(r"\(([^()]*)\)|([^\s()]+|\S)", side):
        found = [axis for part in (word or inner).split() for axis in axes(part)]
        groups += [[axis] for axis in found] if word == "..." else [found]
    listed = [axis for group in groups for axis in group]
    require(len(set(listed)) == len(listed), f"Indexing expression contains duplicate dimension: {side}")
    return groups


def _infer_lengths(tensor: Tensor, groups: Groups, lengths: dict[str, Size]) -> None:
    require(len(groups) == tensor.rank, f"Wrong shape: expected {len(groups)} dims. Received {tensor.rank}-dim tensor.")
    for group, whole in zip(groups, tensor.shape):
        unknown = [axis for axis in group if axis not in lengths]
        require(len(unknown) < 2, f"Could not infer sizes for {', '.join(unknown)}")
        known = product([lengths[axis] for axis in group if axis in lengths])
        require(whole % known == 0 if unknown else whole == known, f"Shape mismatch: {whole} is not made of {known}")
        lengths.update(dict.fromkeys(unknown, plain(whole // known)))


def _transform(given: Tensor | Sequence[Tensor], pattern: str, how: str, options: Mapping[str, Size]) -> Tensor:
    tensor = given if isinstance(given, Tensor) else call("stack", given)
    if tensor.flavor != "torch":
        raise Unsupported("einops is supported on torch's tensors only")
    require(pattern.count("->") == 1, f"the pattern '{pattern}' must have one '->'")
    left, right = pattern.split("->")
    require("..." in left or "..." not in right, f"Ellipsis found in right side, but not left side of {pattern}")
    unnamed = [f"...{d}" for d in range(tensor.rank - len(_groups(left, [], {})))]
    lengths = {name: convert(value, Size) for name, value in options.items()}
    before, after = _groups(left, unnamed, lengths), _groups(right, unnamed, lengths)
    old, new = ([axis for group in groups for axis in group] for groups in (before, after))
    removed, added = [axis for axis in old if axis not in new], [axis for axis in new if axis not in old]
    require({*options} <= {*old, *new}, f"an axis that is given a length is not used in {pattern}")
    require(how in _REDUCTIONS or not removed, f"Identifiers only on the left side of {pattern}")
    require(all(how == "repeat" and axis in lengths for axis in added), f"Axes of unknown size in {pattern}")
    _infer_lengths(tensor, before, lengths)
    kept = [axis for axis in new if axis in old]
    result = tensor.reshape([lengths[axis] for axis in old]).permute([old.index(axis) for axis in kept + removed])
    if how == "prod":
        result = result.flatten(len(kept)).prod(-1) if removed else result
    elif removed:
        result = call(_REDUCTIONS[how], result, list(range(len(kept), len(old))))
    for axis in added:
        result = result.unsqueeze(new.index(axis))
    spread = result.expand([lengths[axis] for axis in new])
    return spread.reshape([product([lengths[axis] for axis in group]) for group in after])


@operator("einops.rearrange")
def rearrange(tensor: Tensor | Sequence[Tensor], pattern: str, **axes_lengths: Unchecked[Size]) -> Tensor:
    return _transform(tensor, pattern, "rearrange", axes_lengths)


@operator("einops.repeat")
def repeat(tensor: Tensor | Sequence[Tensor], pattern: str, **axes_lengths: Unchecked[Size]) -> Tensor:
    return _transform(tensor, pattern, "repeat", axes_lengths)


@operator("einops.reduce")
def reduce(
    tensor: Tensor | Sequence[Tensor], pattern: str, reduction: Unchecked[str], **axes_lengths: Unchecked[Size]
) -> Tensor:
    if reduction not in _REDUCTIONS:
        raise Unsupported(f"the reduction must be one of {', '.join(_REDUCTIONS)}")
    return _transform(tensor, pattern, reduction, axes_lengths)


@operator("einops.einsum")
def einsum(*tensors_and_pattern: Tensor | str) -> Tensor:
    *tensors, pattern = tensors_and_pattern
    require(isinstance(pattern, str) and "->" in pattern, "the last argument must be a pattern with '->'", "ValueError")
    letters = dict(zip(dict.fromkeys(re.findall(r"\w+", str(pattern))), string.ascii_letters))
    return call("einsum", re.sub(r"\w+", lambda word: letters[word[0]], str(pattern)), *tensors)


def _around_star(pattern: str) -> tuple[int, int]:
    axes = pattern.split()
    require(axes.count("*") == 1 and len(set(axes)) == len(axes), f"'{pattern}' needs one * and no axis twice")
    return axes.index("*"), len(axes) - 1 - axes.index("*")


@operator("einops.pack")
def pack(tensors: Sequence[Tensor], pattern: str) -> tuple[Tensor, list[Record]]:
    before, after = _around_star(pattern)
    require(all(part.rank >= before + after for part in tensors), f"a tensor has too few dimensions for '{pattern}'")
    flat = [part.reshape([*part.shape[:before], -1, *part.shape[part.rank - after :]]) for part in tensors]
    shapes = [torch_size(part.shape[before : part.rank - after]) for part in tensors]
    return call("cat", flat, before), shapes


@operator("einops.unpack")
def unpack(tensor: Tensor, packed_shapes: Sequence[Sequence[Size]], pattern: str) -> list[Tensor]:
    before, after = _around_star(pattern)
    require(tensor.rank == before + after + 1, f"unpack(..., '{pattern}') received input of the wrong rank")
    is_open = [any(not likely(n != -1) for n in shape) for shape in packed_shapes]
    require(sum(is_open) < 2, "only one of the packed shapes can be inferred")
    rest = tensor.shape[before] - sum(product(shape) for shape, opened in zip(packed_shapes, is_open) if not opened)
    sizes = [rest if opened else product(shape) for shape, opened in zip(packed_shapes, is_open)]
    parts = call_for_tuple("tensor.split", tensor, sizes, before)
    return [
        part.reshape([*part.shape[:before], *shape, *part.shape[before + 1 :]])
        for part, shape in zip(parts, packed_shapes)
    ]
