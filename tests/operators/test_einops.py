import pytest
import torch
from oracle import agrees

import tensorscript as ts

einops = pytest.importorskip("einops")


def patterns(x):
    packed, shapes = einops.pack([x, x[:, 0]], "b * d")
    return (
        einops.rearrange(x, "b n (h d) -> (b h) 1 n d ()", h=2),
        einops.rearrange([x, -x], "pair ... d -> d (...) pair"),
        einops.repeat(x, "b ... d -> (b 2) ... (copies d)", copies=len(x)),
        einops.reduce(x, "b n (d 2) -> n d", "max"),
        einops.reduce(x, "b ... -> b ()", "prod"),
        einops.einsum(x, x, "batch i dim, batch j dim -> batch i j"),
        einops.unpack(packed, shapes, "b * d"),
    )


def test_patterns():
    agrees(patterns, (torch.randn(2, 3, 4),), (torch.randn(3, 2, 6),))


@pytest.mark.parametrize("pattern", ["a b -> a", "(a b) c -> a b c", "a a -> a", "a b c -> a b c", "a (b 2) -> a b"])
def test_patterns_that_do_not_fit(pattern):
    with pytest.raises(RuntimeError):
        einops.rearrange(torch.ones(2, 3), pattern)
    with pytest.raises(RuntimeError) as raised:
        ts.script(lambda x: einops.rearrange(x, pattern))(torch.ones(2, 3))
    assert not isinstance(raised.value, ts.CompileError)
