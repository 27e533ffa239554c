"""The `forward` methods of torch's attention layers, which have a fast path for inference.

That path does not give what the ordinary one gives: it has zeros at padded positions, NaN where every key is hidden,
and takes any mask for one of bools. These methods run the ordinary submodules, so that hooks and quantization still
see them, and give the fast path's results under the conditions on which eager takes it.
"""

from __future__ import annotations

import math
import sys
from typing import Any

from tensorscript.frontend.standins.protocols import (
    Attention,
    Encoder,
    EncoderLayer,
    Function,
    Tensor,
)

# The frontend cannot import torch. `stand_in_for` supplies it once the user has imported it.
torch: Any = None
_WEIGHTS = ("weight", "bias", "in_proj_weight", "in_proj_bias")
_HOOKS = ("_forward_hooks", "_forward_pre_hooks")


def _allows_fast_path(input: Tensor, modules: tuple[object, ...]) -> bool:
    if not torch.backends.mha._is_fastpath_enabled or input.dim() != 3:
        return False
    if not torch.is_grad_enabled():
        return True
    weights = [getattr(module, name, None) for module in modules for name in _WEIGHTS]
    return not any(tensor is not None and tensor.requires_grad for tensor in [input, *weights])


def _parts(layer: EncoderLayer) -> tuple[object, ...]:
    return layer.self_attn, layer.self_attn.out_proj, layer.norm1, layer.norm2, layer.linear1, layer.linear2


def _additive(mask: Tensor | None, name: str, input: Tensor) -> Tensor | None:
    additive: Tensor | None = torch.nn.functional._canonical_mask(mask, name, None, "", input.dtype, check_other=False)
    return additive


def _attention_is_fast(self: Attention, query: Tensor, key: Tensor, value: Tensor) -> bool:
    if self.training or not self.batch_first or self.num_heads % 2 or not self._qkv_same_embed_dim:
        return False
    if self.in_proj_bias is None or self.bias_k is not None or self.bias_v is not None or self.add_zero_attn:
        return False
    return _allows_fast_path(query, (self, self.out_proj)) and query is key and key is value


def _sees_no_key(query: Tensor, attn_mask: Tensor | None, key_padding_mask: Tensor | None) -> Tensor:
    """For each query, whether the masks of bools hide every key from one of its heads."""
    hidden = query.new_zeros((1, 1, 1, 1)).bool()
    if attn_mask is not None:
        hidden = attn_mask.unflatten(0, (len(query), -1)) if attn_mask.dim() == 3 else attn_mask[None, None]
    if key_padding_mask is not None:
        hidden = hidden | key_padding_mask[:, None, None]
    return hidden.all(-1).any(1).unsqueeze(-1)


def attention(
    self: Attention,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    key_padding_mask: Tensor | None = None,
    need_weights: bool = True,
    attn_mask: Tensor | None = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
) -> tuple[Tensor, Tensor | None]:
    masks = [mask for mask in (attn_mask, key_padding_mask) if mask is not None]
    is_fast = not any(mask.is_floating_point() for mask in masks) and _attention_is_fast(self, query, key, value)
    swaps = self.batch_first and query.dim() == 3
    q, k, v = query, key, value
    if swaps:
        # The projection is one product for inputs that are one tensor.
        q = query.transpose(0, 1)
        k = q if key is query else key.transpose(0, 1)
        v = k if value is key else value.transpose(0, 1)
    output, weights = torch.nn.functional.multi_head_attention_forward(
        q,
        k,
        v,
        self.embed_dim,
        self.num_heads,
        self.in_proj_weight,
        self.in_proj_bias,
        self.bias_k,
        self.bias_v,
        self.add_zero_attn,
        self.dropout,
        self.out_proj.weight,
        self.out_proj.bias,
        training=self.training,
        key_padding_mask=key_padding_mask,
        need_weights=need_weights,
        attn_mask=attn_mask,
        use_separate_proj_weight=not self._qkv_same_embed_dim,
        q_proj_weight=self.q_proj_weight,
        k_proj_weight=self.k_proj_weight,
        v_proj_weight=self.v_proj_weight,
        average_attn_weights=average_attn_weights,
        is_causal=is_causal and not is_fast,
    )
    if swaps:
        output = output.transpose(0, 1)
    if not is_fast:
        return output, weights
    if masks:
        output = output.masked_fill(_sees_no_key(query, attn_mask, key_padding_mask), math.nan)
    return output.contiguous(), weights


def _layer_is_fast(self: EncoderLayer, src: Tensor) -> bool:
    heads = self.self_attn
    if self.training or not heads.batch_first or heads.in_proj_bias is None or not heads._qkv_same_embed_dim:
        return False
    if not self.activation_relu_or_gelu or self.norm1.eps != self.norm2.eps or heads.num_heads % 2:
        return False
    has_hooks = any(getattr(module, name, None) for module in self.modules() for name in _HOOKS)
    return not has_hooks and _allows_fast_path(src, _parts(self))


def encoder_layer(
    self: EncoderLayer,
    src: Tensor,
    src_mask: Tensor | None = None,
    src_key_padding_mask: Tensor | None = None,
    is_causal: bool = False,
) -> Tensor:
    mask = _additive(src_mask, "src_mask", src)
    padding = _additive(src_key_padding_mask, "src_key_padding_mask", src)
    if (mask is not None or padding is not None or is_causal) and _layer_is_fast(self, src):
        mask = None if mask is None else mask != 0
        padding = None if padding is None else padding != 0
        is_causal = False
    if self.norm_first:
        x = src + self._sa_block(self.norm1(src), mask, padding, is_causal=is_causal)
        return x + self._ff_block(self.norm2(x))
    x = self.norm1(src + self._sa_block(src, mask, padding, is_causal=is_causal))
    return self.norm2(x + self._ff_block(x))


def _dropped_positions(self: Encoder, padding: Tensor) -> tuple[Tensor, Tensor]:
    """The positions that eager leaves out of its nested tensor, and the mask that hides just what eager hides."""
    is_kept = padding == 0
    dropped = is_kept.new_ones(is_kept.shape).cumsum(1) > is_kept.sum(1, keepdim=True)
    if getattr(self, "mask_check", True):
        # Unless all padding comes last, eager makes no nested tensor.
        dropped = dropped & (dropped != is_kept).all()
    else:
        padding = padding.new_zeros(padding.shape)
    if dropped.numel() > 0 and dropped.all():
        raise RuntimeError("to_padded_tensor: at least one constituent tensor should have non-zero numel")
    return dropped.unsqueeze(-1), padding.masked_fill(dropped, -math.inf)


def encoder(
    self: Encoder,
    src: Tensor,
    mask: Tensor | None = None,
    src_key_padding_mask: Tensor | None = None,
    is_causal: bool | None = None,
) -> Tensor:
    mask = _additive(mask, "mask", src)
    padding = _additive(src_key_padding_mask, "src_key_padding_mask", src)
    first, output, dropped = self.layers[0], src, None
    may_nest = mask is None and getattr(self, "use_nested_tensor", False) and not first.training
    if padding is not None and may_nest and _allows_fast_path(src, _parts(first)):
        dropped, padding = _dropped_positions(self, padding)
        # A mask would not hide a NaN.
        output = src.masked_fill(dropped, 0)
    length = torch.nn.modules.transformer._get_seq_len(src, first.self_attn.batch_first)
    is_causal = torch.nn.modules.transformer._detect_is_causal_mask(mask, is_causal, length)
    for layer in self.layers:
        output = layer(output, src_mask=mask, is_causal=is_causal, src_key_padding_mask=padding)
    if dropped is not None:
        output = output.masked_fill(dropped, 0)
    return output if self.norm is None else self.norm(output)


_METHODS: dict[str, Function] = {
    "torch.nn.modules.activation.MultiheadAttention.forward": attention,
    "torch.nn.modules.transformer.TransformerEncoderLayer.forward": encoder_layer,
    "torch.nn.modules.transformer.TransformerEncoder.forward": encoder,
}


def stand_in_for(name: str) -> Function | None:
    """What is compiled in place of the method with this qualified name, if anything is."""
    global torch
    if name in _METHODS:
        torch = sys.modules["torch"]
    return _METHODS.get(name)
