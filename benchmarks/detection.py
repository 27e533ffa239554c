"""Mask R-CNN on one 800x800 image, with 1,000 proposals and 100 detections, beside TorchScript."""

import copy
from functools import partial
from typing import Any

import torch
import torchvision
from engines import check_result, cpu_name, time_together
from torch import Tensor, nn

import tensorscript as ts

COMPARED = 10
"""The best detections. Further down, rounding may decide between two that score alike."""


def standardize(layer: nn.Module, spread: float, _: Any, output: Tensor) -> Tensor:
    """As a hook: scale a random layer so that its results are neither all alike nor huge."""
    factor = spread / output.std()
    for parameter in layer.parameters():
        parameter.mul_(factor)
    return output * factor


def mask_rcnn(image: Tensor) -> nn.Module:
    model = torchvision.models.detection.maskrcnn_resnet50_fpn(weights_backbone=None, box_score_thresh=0.0).eval()
    for name, module in model.named_modules():
        if isinstance(module, nn.BatchNorm2d):
            module.train().momentum = 1.0
            nn.init.constant_(module.weight, 0.2 if name.endswith("bn3") else 1)
    rpn, boxes = model.rpn.head, model.roi_heads.box_predictor
    spreads = {rpn.cls_logits: 1.5, rpn.bbox_pred: 0.2, boxes.cls_score: 1.5, boxes.bbox_pred: 0.5}
    spreads[model.roi_heads.mask_predictor.mask_fcn_logits] = 2
    hooks = [
        layer.register_forward_hook(lambda layer, *rest, spread=spread: standardize(layer, spread, *rest))
        for layer, spread in spreads.items()
    ]
    model([image])
    for hook in hooks:
        hook.remove()
    return model.eval()


def main() -> None:
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    torch.set_num_threads(ts.get_num_threads())
    image = nn.functional.interpolate(torch.rand(1, 3, 25, 25), (800, 800), mode="bilinear")[0]
    model = mask_rcnn(image)
    (want,) = model([image])
    compiled = {
        "tensorscript": ts.freeze(ts.script(copy.deepcopy(model))),
        "tensorscript, not frozen": ts.script(copy.deepcopy(model)),
        "TorchScript": torch.jit.script(copy.deepcopy(model)),
        "TorchScript, frozen": torch.jit.freeze(torch.jit.script(copy.deepcopy(model))),
    }
    for module in compiled.values():
        for _ in range(2):
            _, (got,) = module([image])
        for key in ("scores", "boxes"):
            check_result(got[key][:COMPARED], want[key][:COMPARED])
        check_result(got["masks"][:COMPARED].mean((1, 2, 3)), want["masks"][:COMPARED].mean((1, 2, 3)))
    times = time_together({name: partial(module, [image]) for name, module in compiled.items()}, rounds=1)
    print(f"{cpu_name()}; {len(want['scores'])} detections\n\n| Engine | Seconds |\n|---|--:|")
    for name, seconds in times.items():
        print(f"| {name} | {seconds:.2f} |")


if __name__ == "__main__":
    main()
