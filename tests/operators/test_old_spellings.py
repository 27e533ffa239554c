import numpy as np
import pytest
import torch
from oracle import agrees, frozen
from torch.autograd import Variable

import tensorscript as ts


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


def through_numpy(x):
    shared = x.numpy()
    shared[0] += 1
    torch.from_numpy(shared).mul_(2)
    steps = np.arange(np.float32(0.1), 2, 0.3)
    return shared.mean(0), torch.from_numpy(np.eye(2)), x.resize(x.numel()), torch.from_numpy(steps).mul(2**40).long()


def given_out(x):
    return torch.arange(3, out=torch.FloatTensor()), torch.sum(x, 0, out=torch.DoubleTensor())


def padded(x):
    pad = torch.nn.utils.rnn.pad_sequence
    return pad([x[:1], x]), pad([x, x[:2]], True, -1.0, "left")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("program", [through_numpy, given_out, padded])
def test_other_sources_of_tensors(program):
    agrees(program, (torch.randn(3, 4),), (torch.randn(5, 7),))


@pytest.mark.parametrize("function", [torch.maximum, torch.fmin, torch.atan2, torch.logical_or])
def test_a_number_is_rejected_where_eager_needs_a_tensor(function):
    agrees(lambda x: function(x, 2), (torch.ones(2),))


def test_an_out_tensor_of_another_dtype_is_refused():
    with pytest.raises(ts.CompileError, match="dtype of the result"):
        ts.script(lambda x, out: torch.mm(x, x, out=out))(torch.eye(2), torch.eye(2).double())


class Binarised(torch.nn.Linear):
    def forward(self, x):
        exact = self.weight.data
        self.weight.data = (exact - 0.1).sign() * exact.abs().mean()
        self.bias.data *= 2
        x.unsqueeze_(0)
        return super().forward(x), exact


@pytest.mark.parametrize("compile", [ts.script, frozen])
def test_the_data_of_a_parameter_and_the_shape_of_an_argument_are_replaced(compile):
    agrees(Binarised(3, 2).eval(), *[(torch.randn(3),)] * 3, compile=compile)


def test_a_change_of_shape_is_seen_through_every_name():
    def lifted(x, y):
        x.unsqueeze_(0)
        return y + 1

    x = torch.ones(2)
    agrees(lifted, (x, x.clone()), (x, x))


def test_a_returned_view_outlives_the_data_of_its_argument():
    x = torch.ones(1 << 20)
    half = ts.script(lambda x: x[::2])(x)
    x.data = torch.zeros(1)
    torch.zeros(1 << 20)
    assert half.sum() == 1 << 19


@pytest.mark.filterwarnings("ignore:.*nuclear_norm is deprecated")
def test_nuclear_norm():
    def norms(x):
        return torch.nuclear_norm(x), torch.nuclear_norm(x, True), torch.nuclear_norm(x, (1, 0), keepdim=True)

    x = torch.randn(2, 3, 4)
    agrees(norms, (x,), (x[0, 0],), (x.long(),), (x.half(),), (x * torch.nan,))
    agrees(lambda x, dim: torch.nuclear_norm(x, dim), (x, 1), (x, (1, 1)), (x, (0,)), (x, (1, 5)))
