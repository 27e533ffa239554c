"""What the tests of quantization share."""

import torch

import tensorscript as ts

q = ts.quantization


def snr(got, want):
    got, want = got.detach(), want.detach()
    return float(20 * torch.log10(want.norm() / (got - want).norm()))


def calibrated(model, *arguments, configs=None):
    prepared = q.prepare_jit(ts.script(model.eval()), configs or {"": q.default_per_channel_qconfig})
    prepared(*arguments)
    return prepared


def with_statistics(model):
    """Batch norms that do something."""
    for norm in model.modules():
        if isinstance(norm, torch.nn.modules.batchnorm._BatchNorm) and norm.track_running_stats:
            norm.running_mean.normal_(0, 0.2)
            norm.running_var.uniform_(0.5, 2)
            for parameter in norm.parameters():
                parameter.data.normal_()
    return model.eval()


def int8_layers(model):
    return [name.removesuffix("_int8") for name in model.state_dict() if name.endswith("_int8")]
