"""The operators of torchvision."""

import pytest
import torch
from oracle import agrees

ops = pytest.importorskip("torchvision.ops")


def boxes(count):
    corners = torch.rand(count, 2) * 12 - 2
    return torch.cat([corners, corners + torch.rand(count, 2) * 8], 1)


def test_nms():
    def best(boxes, scores):
        return ops.nms(boxes, scores, 0.2)

    agrees(best, *[(boxes(count), torch.rand(count).mul(8).round()) for count in (30, 70, 0)])


@pytest.mark.parametrize(("ratio", "aligned"), [(2, False), (-1, True)])
def test_roi_align(ratio, aligned):
    def pool(x, first, second):
        return ops.roi_align(x, [first, second], (3, 2), 0.8, ratio, aligned)

    agrees(pool, *[(torch.randn(2, 5, 7, 9), boxes(count), boxes(2 * count)) for count in (3, 5, 0)])


def rank_depends_on_the_data(x):
    boxes = x[x[:, 0] > 0]
    if len(boxes):
        boxes = boxes[:, boxes[0] > 0].unsqueeze(2)
    return boxes[:, 1:] + 1


def test_sizes_found_on_one_path_are_read_again_where_the_paths_meet():
    agrees(rank_depends_on_the_data, (torch.tensor([[1.0, -2.0, 3.0], [-1.0, 1.0, 1.0]]),), (-torch.ones(2, 3),))


def test_roi_pool():
    def pool(x, rois):
        return torch.ops.torchvision.roi_pool(x, rois, 0.8, 3, 2)

    agrees(pool, (torch.randn(2, 3, 7, 9), torch.cat([torch.tensor([[0.0], [1], [1], [0]]), boxes(4)], 1)))


def test_deformable_convolution():
    layer = ops.DeformConv2d(4, 6, (3, 2), stride=(1, 2), padding=1, groups=2)
    agrees(layer, (torch.randn(2, 4, 5, 6), torch.randn(2, 24, 5, 4) * 2, torch.rand(2, 12, 5, 4)))


def compiles_of(function):
    return function._tensorscript_engine.entry(None).compiles


def per_image(scores, groups):
    return list(scores.split([len(group) for group in groups]))


def test_a_split_by_a_list_of_any_length_is_compiled_once():
    calls = [(torch.randn(2 * count, 3), [torch.ones(2)] * count) for count in (2, 3, 4, 5, 6)]
    compiled = agrees(per_image, *calls, (torch.randn(5, 3), [torch.ones(2)] * 2))
    assert compiles_of(compiled) == 2


def decoded(codes):
    count = int((codes[:, 0] > 0).sum())
    boxes = codes.reshape(len(codes), -1, 2) if count > 0 else codes
    return torch.stack([boxes, -boxes], boxes.dim())


def test_a_rank_that_is_one_of_two_is_compiled_once():
    assert compiles_of(agrees(decoded, (torch.ones(3, 4),), (-torch.ones(3, 4),))) == 1


def pasted(mask, box):
    return mask[max(box[0], 0) : min(box[2], 5), max(box[1], 0) : min(box[3], 5)]


def test_bounds_that_are_a_tensor_or_an_int():
    agrees(pasted, *[(torch.randn(6, 6), torch.tensor(box)) for box in ([-1, 2, 3, 9], [1, -2, 9, 4])])
