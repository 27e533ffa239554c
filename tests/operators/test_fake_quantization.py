import torch
from oracle import agrees


def test_per_tensor():
    x = torch.cat([torch.arange(-400, 400) * 0.05, torch.tensor([torch.nan, torch.inf, -torch.inf])])
    agrees(
        torch.fake_quantize_per_tensor_affine,
        (x, 0.5, 3, -8, 7),
        (x[5:], 0.1, 1, -128, 127),  # sizes and numbers that change are compiled as unknown
        (x.double(), 0.1, 0, 0, 255),
        (x.half(), 0.3, 1, 0, 15),
        (x, 0.5, 9, -8, 7),  # eager raises, and so must this
        (x[:9].long(), 1.0, 0, 0, 1),
    )


def test_per_channel():
    x, scale, zero_point = torch.randn(4, 3, 50), torch.tensor([0.1, 0.02, 0.5]), torch.tensor([0, 7, -3]).int()
    x[0, 0, 0] = torch.nan
    calls = [(each, scale, zero_point, 1, -8, 7) for each in (x, x[1:], x.half(), x[:, :2])]
    agrees(torch.fake_quantize_per_channel_affine, *calls)
