"""In inference eager's attention layers take a path with results of its own. Compiled code gives those where it does."""

import pytest
import torch
from oracle import agrees, assert_close
from torch import nn

import tensorscript as ts

X = torch.randn(2, 3, 4, generator=torch.manual_seed(0))
TRAILING, SCATTERED = torch.tensor([[0, 0, 1], [0, 1, 1]]).bool(), torch.tensor([[1, 0, 0], [0, 0, 1]]).bool()
ONE_EMPTY, CAUSAL = torch.tensor([[0, 0, 1], [1, 1, 1]]).bool(), torch.ones(3, 3).triu(1).bool()
pytestmark = pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")


def layer():
    return nn.TransformerEncoderLayer(4, 2, 8, batch_first=True).eval()


def encoder(**options):
    return nn.TransformerEncoder(layer(), 1, **options).eval()


def test_padded_positions_are_zero_if_all_padding_comes_last():
    calls = [(X, None, padding) for padding in (TRAILING, SCATTERED, ONE_EMPTY, TRAILING | True)]
    agrees(encoder(), *calls, (X.masked_fill(TRAILING[..., None], torch.nan), None, TRAILING), (X, CAUSAL, TRAILING))


@pytest.mark.parametrize("options", [{"enable_nested_tensor": False}, {"mask_check": False}, {"norm": nn.LayerNorm(4)}])
def test_options_of_the_encoder(options):
    agrees(encoder(**options), *[(X, None, padding) for padding in (TRAILING, SCATTERED)])


def test_the_conditions_are_checked_in_each_call():
    model = encoder()
    compiled = ts.script(model)

    def has_zeros():
        got = compiled(X, None, TRAILING)
        assert_close(got, model(X, None, TRAILING))
        return not got[TRAILING].any()

    assert not has_zeros()
    model.requires_grad_(False)
    assert has_zeros()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        assert not has_zeros()
    finally:
        torch.backends.mha.set_fastpath_enabled(True)


def test_masks_of_a_layer():
    agrees(layer(), (X, None, ONE_EMPTY), (X, CAUSAL * -0.5), (X, None, None, True))


def test_a_hook_keeps_a_layer_from_its_fast_path():
    hooked = layer()
    hooked.linear1.register_forward_hook(lambda module, inputs, output: output * 2)
    agrees(hooked, (X, CAUSAL * -0.5))


class SelfAttention(nn.Module):
    def __init__(self):
        super().__init__()
        self.heads = nn.MultiheadAttention(4, 2, batch_first=True)

    def forward(self, x, padding, mask):
        return self.heads(x, x, x, padding, need_weights=False, attn_mask=mask)[0].view(-1)


def test_a_query_that_sees_no_key():
    agrees(SelfAttention().eval(), (X, ONE_EMPTY, None), (X, SCATTERED, CAUSAL.expand(4, 3, 3)))


def test_a_patch_of_torchs_attention_is_seen(monkeypatch):
    model = nn.MultiheadAttention(4, 2).eval()
    compiled = agrees(model, (X, X, X))
    monkeypatch.setattr(nn.functional, "multi_head_attention_forward", lambda query, *_, **__: (query * 2, None))
    assert_close(compiled(X, X, X), model(X, X, X))
