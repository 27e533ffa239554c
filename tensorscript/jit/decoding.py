"""What Python gets when it asks a module for a weight that is kept as codes."""

from __future__ import annotations

import sys

import numpy as np

from tensorscript.frontend.coded_weights import CODES, CODING, SCALES, Coding, decoded
from tensorscript.jit.bridge import bfloat16_of_arrays
from tensorscript.jit.objects import TensorOrArray, is_torch_tensor
from tensorscript.jit.seals import for_reading


def decoded_weight(module: object, name: str) -> TensorOrArray:
    """A new tensor, so writing to it changes nothing."""
    own = vars(module)
    parts, coding = [own["_buffers"][name + ending] for ending in (CODES, SCALES)], Coding(*own[name + CODING])
    if not is_torch_tensor(parts[0]):
        return decoded(parts[0], parts[1], coding).astype(
            bfloat16_of_arrays() if coding.dtype == "bfloat16" else coding.dtype
        )
    codes, scales = (np.asarray(for_reading(part)) for part in parts)
    torch = sys.modules["torch"]
    return torch.from_numpy(decoded(codes, scales, coding)).to(getattr(torch, coding.dtype))
