import numpy as np
import pytest
import torch
from oracle import agrees
from torch.autograd import Variable


def constructors(x):
    return (
        Variable(x, requires_grad=False) + Variable(x.data),
        torch.Tensor([[1, 2]]),
        torch.Tensor(x.size(0), 2).fill_(1),
        torch.FloatTensor(x.size()).zero_(),
        torch.LongTensor([x.size(1), 2]),
        torch.BoolTensor(),
        x.new(x.shape[1:]).fill_(2),
        x.new((1, 2)),
        x.data.new().resize_as_(x).copy_(x),
    )


def types(x):
    constructor = torch.cuda.FloatTensor if x.is_cuda else torch.FloatTensor
    return (
        x.type(),
        x.type(torch.LongTensor),
        x.long().type(x.type()),
        x.double().type(constructor),
        x.type(torch.bool),
        [isinstance(x, torch.FloatTensor), isinstance(x, (torch.LongTensor, int)), isinstance(x, Variable)],
        [torch.is_tensor(x), torch.is_tensor([x]), torch.is_tensor(np.float32)],
        [torch.finfo(x.dtype).eps, torch.finfo(torch.half).min, torch.finfo().tiny, torch.iinfo(torch.int8).max],
    )


def special_methods(x):
    return x.__add__(1), x.__rsub__(2), x.__getitem__(0), x.__len__(), x.clone().__imul__(x), torch.Tensor.__neg__(x)


def leading_factors(x):
    square = x @ x.t()
    return torch.add(x, 2, x), x.addcdiv(2, x, x), torch.addmm(3, square, 2, x, x.t()), square.addmm_(1, -2, x, x.t())


def retired(x):
    return torch.range(0, len(x)), torch.where((x > 0).byte(), x, -x), torch.nn.Parameter(x, requires_grad=False) * 2


def reluctant(x):
    return (
        torch.nn.functional.embedding_bag(x, (x[:2] > 0).long()),
        torch.nn.functional.triplet_margin_with_distance_loss(x, x.flip(0), -x, swap=True),
        torch.addr(x > 1, x[:, 0] > 0, x[0] > 0),
    )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("program", [constructors, types, special_methods, leading_factors, retired, reluctant])
def test_spellings(program):
    agrees(program, (torch.randn(3, 4),), (torch.randn(5, 7),))
