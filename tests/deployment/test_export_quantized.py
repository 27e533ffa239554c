import torch
from c_caller import Handle
from torch import nn

import tensorscript as ts


def test_a_quantized_module_gives_the_same_from_c(tmp_path):
    model, x = nn.Sequential(nn.Conv1d(4, 8, 3), nn.ReLU(), nn.Linear(4, 3)).eval(), torch.randn(2, 4, 6)
    configs = {"": ts.quantization.default_qconfig, "2": ts.quantization.default_dynamic_qconfig}
    converted = ts.quantization.quantize_jit(ts.script(model), configs, lambda prepared: prepared(x), [])
    ts.export_library(converted, x, tmp_path / "libnet.so", cpu="x86-64-v3")
    torch.testing.assert_close(Handle(tmp_path / "libnet.so")(x), converted(x))
