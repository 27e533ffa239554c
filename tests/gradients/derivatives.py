"""Compares the derivatives of a compiled program with eager's."""

import copy

import torch
from oracle import assert_close
from torch.utils._pytree import tree_leaves, tree_map_only

import tensorscript as ts


def leaf(*shape):
    return torch.randn(*shape, dtype=torch.float64, requires_grad=True)


def derivatives(program, arguments, order):
    """The results, and then for each order the gradients of a curved function of the last."""
    arguments = tree_map_only(torch.Tensor, lambda x: x.detach().clone().requires_grad_(x.requires_grad), arguments)
    given = [*tree_leaves(arguments), *getattr(program, "parameters", list)()]
    inputs = [x for x in given if torch.is_tensor(x) and x.requires_grad]
    found = [program(*arguments)]
    for step in range(order):
        outputs = [y for y in tree_leaves(found[-1]) if torch.is_tensor(y) and y.requires_grad]
        loss = sum((y * torch.arange(1, y.numel() + 1).view(y.shape).cos()).sin().sum() for y in outputs)
        is_last = step == order - 1
        # Whether a higher derivative is None or zero depends on how each operator is put together.
        options = {"allow_unused": True, "materialize_grads": order > 1}
        found.append(torch.autograd.grad(loss, inputs, create_graph=not is_last, **options))
    return found


def same_derivatives(program, *calls, orders=(1, 2), compile=ts.script):
    eager, compiled = copy.deepcopy(program), compile(program)
    with torch.enable_grad():
        for arguments in calls:
            for order in orders:
                assert_close(derivatives(compiled, arguments, order), derivatives(eager, arguments, order), 1e-8)
    return compiled
