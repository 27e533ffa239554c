"""The fast path of `TransformerEncoder` packs its input into a nested tensor, and pads the result with zeros.

Here the tensor stays whole, and the layers get the padding as a mask:

    packed = torch._nested_tensor_from_mask(src, valid, False)    padding = padding_mask(src, valid); packed = src
    output, mask_for_layers = packed, None                        output, mask_for_layers = packed, padding
    ...                                                           ...
    torch.to_padded_tensor(output, 0., sizes)                     padded(output, padding, 0., sizes)

Any other use of a nested tensor is refused where it is reached.
"""

from __future__ import annotations

import ast
import copy
from itertools import pairwise

from tensorscript.frontend.torchscript.code import dotted

_PACKING = "_nested_tensor_from_mask"
_PADDING = "padding mask"
"""No variable of an archive can have this name."""


def _padding() -> ast.Name:
    return ast.Name(_PADDING, ast.Load())


def _assign_padding(value: ast.expr, at: ast.stmt) -> ast.stmt:
    return ast.copy_location(ast.Assign([ast.Name(_PADDING, ast.Store())], value), at)


def _standin(name: str) -> ast.expr:
    return ast.Attribute(ast.Name("torch", ast.Load()), name, ast.Load())


def _unpack(block: list[ast.stmt]) -> bool:
    """Rewrite the first two lines of the example, if this block has them."""
    for position, (first, second) in enumerate(pairwise(block)):
        match first, second:
            case (
                ast.Assign(value=ast.Call(callee, [source, valid, *_])) as packing,
                ast.Assign(value=ast.Tuple(items)),
            ) if dotted(callee) == f"torch.{_PACKING}":
                masks = [i for i, item in enumerate(items) if isinstance(item, ast.Constant) and item.value is None]
                if len(masks) == 1:
                    packing.value, items[masks[0]] = source, _padding()
                    mask = ast.Call(_standin("padding_mask"), [source, valid], [])
                    block.insert(position, _assign_padding(mask, first))
                    return True
    return False


def without_nested_tensors(definition: ast.FunctionDef) -> ast.FunctionDef:
    if not any(isinstance(node, ast.Attribute) and node.attr == _PACKING for node in ast.walk(definition)):
        return definition
    rewritten = copy.deepcopy(definition)
    branches = [node.body for node in ast.walk(rewritten) if isinstance(node, ast.If)]
    if not [block for block in branches if _unpack(block)]:
        return definition
    for node in ast.walk(rewritten):
        if isinstance(node, ast.Call) and dotted(node.func) == "torch.to_padded_tensor":
            node.func = _standin("padded")
            node.args.insert(1, _padding())
    rewritten.body.insert(0, _assign_padding(ast.Constant(None), definition))
    return ast.fix_missing_locations(rewritten)
