"""Compiles a small member of each family of torchvision and of timm, unmodified, and compares it with eager.

The verdicts are those of `sweep.py`. The weights are random, and scaled so that the input decides the result.
"""

import argparse
import fnmatch
import pickle
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import sweep
import torch
import torch.nn.functional as F
import torchvision
from oracle import assert_close, run_script
from torch import nn
from torch.utils._pytree import tree_map_only

import tensorscript as ts

TOLERANCE = 2e-3
WEIGHTED = (nn.Linear, nn.modules.conv._ConvNd)


def pictures(*shape):
    """Smooth, since noise alone averages to the same features every time."""
    coarse = F.interpolate(torch.rand(*shape[:2], *[3] * len(shape[2:])), shape[2:])
    return torch.lerp(coarse, torch.rand(shape), 0.25)


def images(side=64):
    return lambda count: (pictures(count, 3, side, side),)


def clips(frames, side):
    return lambda count: (pictures(count, 3, frames, side, side),)


def scenes(count):
    return (list(pictures(count, 3, 96, 128)),)


def pairs(count):
    return pictures(count, 3, 128, 128), pictures(count, 3, 128, 128), 2


def small_mvit():
    """The published sizes take only clips of 16x224x224."""
    from torchvision.models.video.mvit import MSBlockConfig, MViT

    blocks = [
        MSBlockConfig(heads, before, after, [3, 3, 3], [3, 3, 3], [1, step, step], [1, 2, 2])
        for heads, before, after, step in [(1, 32, 32, 1), (2, 32, 64, 2), (2, 64, 64, 1)]
    ]
    return MViT((32, 32), 4, blocks, True, False, True, True, num_classes=10)


BARE = {"weights_backbone": None, "num_classes": 4}
DENSE = {**BARE, "min_size": 192, "max_size": 256, "detections_per_img": 8, "topk_candidates": 20}
REGIONS = {**BARE, "min_size": 192, "max_size": 256, "rpn_post_nms_top_n_test": 12, "box_detections_per_img": 4}
CLASSIFIERS = """alexnet vgg11_bn squeezenet1_1 resnet18 resnext50_32x4d wide_resnet50_2 densenet121 shufflenet_v2_x0_5
mnasnet0_5 mobilenet_v2 mobilenet_v3_small regnet_y_400mf efficientnet_b0 efficientnet_v2_s convnext_tiny swin_t
swin_v2_t""".split()
TORCHVISION = {
    **{name: (images(), {}) for name in CLASSIFIERS},
    "googlenet": (images(), {"init_weights": False}),
    "inception_v3": (images(107), {"init_weights": False}),
    "vit_b_32": (images(), {"image_size": 64}),
    "maxvit_t": (images(), {"input_size": (64, 64)}),
    **{
        name: (images(), BARE) for name in ("fcn_resnet50", "deeplabv3_mobilenet_v3_large", "lraspp_mobilenet_v3_large")
    },
    **{name: (scenes, REGIONS) for name in ("fasterrcnn_mobilenet_v3_large_fpn", "maskrcnn_resnet50_fpn")},
    "keypointrcnn_resnet50_fpn": (scenes, REGIONS),
    **{name: (scenes, DENSE) for name in ("retinanet_resnet50_fpn", "fcos_resnet50_fpn")},
    **{name: (scenes, {**BARE, "detections_per_img": 8}) for name in ("ssd300_vgg16", "ssdlite320_mobilenet_v3_large")},
    **{name: (clips(4, 32), {}) for name in ("r3d_18", "mc3_18", "r2plus1d_18", "swin3d_t")},
    "s3d": (clips(16, 64), {}),
    "mvit": (clips(4, 32), {}),
    "raft_small": (pairs, {}),
}
TIMM = {
    **dict.fromkeys(
        """ghostnet_050 repvgg_a0 res2net50_48w_2s resnest14d skresnet18 dla34 dpn48b hrnet_w18_small mixnet_s nf_regnet_b0
        tresnet_m xception41 focalnet_tiny_srf poolformer_s12 edgenext_xx_small mobilevit_xxs efficientvit_b0 pvt_v2_b0
        fastvit_t8 starnet_s050""".split(),
        (images(), {}),
    ),
    **dict.fromkeys(
        """deit_tiny_distilled_patch16_224 cait_xxs24_224 xcit_nano_12_p16_224 eva02_tiny_patch14_224 gmlp_ti16_224
        pit_ti_224 coat_lite_tiny""".split(),
        (images(112), {"img_size": 112}),
    ),
    **dict.fromkeys("levit_128s sequencer2d_s convit_tiny hiera_tiny_224 twins_svt_small".split(), (images(224), {})),
    "halonet26t": (images(256), {}),
}
MODELS = {
    f"{library}.{name}": entry
    for library, entries in {"torchvision": TORCHVISION, "timm": TIMM}.items()
    for name, entry in entries.items()
}


def build(full_name, options):
    library, name = full_name.split(".")
    if library == "timm":
        import timm

        return timm.create_model(name, num_classes=10, **options)
    if name == "mvit":
        return small_mvit()
    if name == "maxvit_t":
        return torchvision.models.MaxVit(options["input_size"], 64, 2, [64, 128, 256, 512], [2, 2, 5, 2], 32, 0.2)
    model = torchvision.models.get_model(name, **options)
    if name == "s3d":
        model.avgpool = nn.AvgPool3d(2, 1)
    return model


def enliven(model, arguments):
    """Move every parameter off 0 and 1, and scale each layer so that its outputs for this batch vary by about 1."""
    for parameter in model.parameters():
        if parameter.min() == parameter.max():
            # Dense detectors start with a bias that suppresses every box.
            parameter.clamp_(min=-0.01).add_(torch.randn_like(parameter), alpha=0.1)
    for layer in model.modules():
        if isinstance(layer, nn.modules.batchnorm._BatchNorm):
            layer.running_mean.normal_(0, 0.1)
            layer.running_var.uniform_(0.8, 1.2)

    def rescale(layer, _, output):
        hooks.pop(layer).remove()
        spread = output.std().nan_to_num(1).clamp(min=1e-6)
        for parameter in layer.parameters(recurse=False):
            parameter /= spread
        return output / spread

    hooks = {layer: layer.register_forward_hook(rescale) for layer in model.modules() if isinstance(layer, WEIGHTED)}
    model(*arguments)
    for hook in hooks.values():
        hook.remove()


def as_in_eager(result):
    """Under `is_scripting()`, detectors add their losses, and Inception networks their auxiliary results."""
    return getattr(result, "logits", result[1] if type(result) is tuple and result[0] == {} else result)


WITHOUT_TORCH = """
import pickle, tensorscript as ts
with open(sys.argv[1] + "/arguments", "rb") as file:
    result = ts.load(sys.argv[1] + "/model.pt2")(*pickle.load(file))
with open(sys.argv[1] + "/result", "wb") as file:
    pickle.dump(result, file)
"""


class NotExported(Exception):
    """torch itself cannot make the file."""


def scripted(model):
    compiled = ts.script(model)
    return lambda *arguments: as_in_eager(compiled(*arguments))


def through_the_backend(model):
    torch._dynamo.reset()
    return torch.compile(model, backend="tensorscript")


def as_pt2_without_torch(model):
    def call(*arguments):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            try:
                torch.export.save(torch.export.export(model, arguments), folder / "model.pt2")
            except Exception as error:
                raise NotExported(str(error).partition("\n")[0]) from None
            (folder / "arguments").write_bytes(pickle.dumps(tree_map_only(torch.Tensor, torch.Tensor.numpy, arguments)))
            run_script(folder, WITHOUT_TORCH, folder, hide_torch=True)
            return tree_map_only(np.ndarray, torch.from_numpy, pickle.loads((folder / "result").read_bytes()))

    return call


WAYS = {"script": scripted, "backend": through_the_backend, "pt2": as_pt2_without_torch}


def check(name, batch_sizes=(1,), way="script"):
    """The verdict on a model, and the reason for it."""
    inputs, options = MODELS[name]
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        torch.manual_seed(0)
        model = build(name, options).eval()
        enliven(model, inputs(1))
        seconds = []
        try:
            compiled = WAYS[way](model)
            for arguments in map(inputs, batch_sizes):
                want, start = model(*arguments), time.perf_counter()
                got = compiled(*arguments)
                seconds.append(f"{time.perf_counter() - start:.0f} s")
                assert inputs is not scenes or len(want[0]["boxes"]), "eager detects nothing"
                assert_close(got, want, TOLERANCE)
        except NotExported as error:
            return "unexportable", str(error)[:200]
        except Exception as error:
            return sweep.verdict_on(error), f"{type(error).__name__}: {' '.join(str(error).split())[:600]}"
    return "passed", f"first call {', then '.join(seconds)}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="names such as 'timm.*', with shell wildcards")
    parser.add_argument("--dynamic", action="store_true", help="call with a second batch size too")
    parser.add_argument("--way", choices=WAYS, default="script", help="how the model reaches the compiler")
    options = parser.parse_args()
    torch.set_num_threads(1)
    names = [name for name in MODELS if any(fnmatch.fnmatch(name, pattern) for pattern in options.patterns)]
    return sweep.report(sweep.verdicts(check, names, (1, 2) if options.dynamic else (1,), options.way))


if __name__ == "__main__":
    sys.exit(main())
