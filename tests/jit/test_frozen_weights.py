"""A frozen module follows whatever Python does to its weights, for every size that it has code for."""

import gc
import threading
import warnings

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from oracle import agrees, assert_close, frozen, run_script
from torch import nn

from tensorscript.jit.frozen import FROZEN
from tensorscript.jit.seals import MOST_BREAKS

X = torch.linspace(-1, 1, 8 * 32).view(8, 32)
CHANGES = {
    "in place": lambda m: m.weight.mul_(2),
    "through data": lambda m: m.weight.data.mul_(2),
    "through the state dict": lambda m: m.state_dict()["bias"].add_(1),
    "through numpy": lambda m: np.negative(m.weight.numpy(), out=m.weight.numpy()),
    "through dlpack": lambda m: np.from_dlpack(m.bias).fill(3),
    "new data": lambda m: setattr(m.weight, "data", torch.randn(32, 32)),
    "another view": lambda m: setattr(m.weight, "data", m.weight.data.t()),
    "swapped": lambda m: torch.utils.swap_tensors(m.bias, nn.Parameter(torch.randn(32), False)),
    "moved": lambda m: m.share_memory(),
}


def served(bias=True):
    model = frozen(nn.Linear(32, 32, bias).eval())
    model(X), model(X[:1])
    return model


def assert_follows(model):
    for x in (X, X[:1]):
        assert_close(model(x), F.linear(x, model.weight, model.bias))


def is_constant(model):
    return vars(model)[FROZEN].weights.is_constant(model.weight)


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_change_is_seen(change):
    model = served()
    for _ in range(2):
        change(model)
        assert_follows(model)


def test_a_weight_is_no_constant_while_an_array_can_write_to_it():
    model = served()
    array = model.weight.numpy()
    for _ in range(2):
        array += 1
        assert_follows(model)
    assert not is_constant(model)
    del array
    assert_follows(model)
    assert is_constant(model)


def test_reading_a_weight_costs_nothing_and_one_that_keeps_changing_is_given_up():
    model = served()
    variants = model._tensorscript_call.variants()
    held = model.state_dict()
    repr(held), model.weight.sum(), model.weight.tolist(), model(X)
    assert model._tensorscript_call.variants() == variants
    del held
    for _ in range(6):
        model.weight.add_(1)
        assert_follows(model)
    assert not is_constant(model)


def test_a_weight_outlives_its_module():
    model = served()
    weight, before = model.weight, model.weight.clone()
    del model
    gc.collect()
    assert torch.equal(weight, before) and torch.equal(weight.add_(1), before + 1)


def test_each_call_sees_the_old_weights_or_the_new_while_they_are_loaded():
    def filled(value):
        model = nn.Sequential(nn.Linear(512, 512), nn.Linear(512, 512, bias=False)).eval()
        for parameter in model.parameters():
            nn.init.constant_(parameter, value)
        return model

    models, x = [filled(1), filled(2)], torch.ones(2, 512)
    wanted = [model(x)[0, 0].item() for model in models]
    compiled, done, seen = frozen(models[0]), threading.Event(), set()

    def serve():
        while not done.is_set():
            seen.update(compiled(x).unique().tolist())

    (server := threading.Thread(target=serve)).start()
    try:
        for turn in range(1, 13):
            compiled.load_state_dict(models[turn % 2].state_dict())
            assert compiled(x).unique().tolist() == [wanted[turn % 2]]
    finally:
        done.set()
        server.join()
    assert seen <= set(wanted) and is_constant(compiled[0])


class Table(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = np.ones(4, np.float32)

    def forward(self, x):
        return x * torch.from_numpy(self.table * 2)


def test_an_array_beside_frozen_weights_is_read_in_each_call():
    model = frozen(Table().eval())
    model(torch.ones(4))
    model.table[0] = 5
    assert model(torch.ones(4)).tolist() == [10, 2, 2, 2]


def test_without_torch_a_frozen_weight_is_read_only(tmp_path):
    served().save(tmp_path / "model.ts")
    source = """
        import sys, numpy as np, pytest, tensorscript as ts
        model, x = ts.load(sys.argv[1]), np.ones((1, 32), np.float32)
        model(x)
        with pytest.raises(ValueError, match="read-only"):
            model.bias[:] = 0
        model.weight = np.zeros((32, 32), np.float32)
        print(np.array_equal(model(x)[0], model.bias))
    """
    assert run_script(tmp_path, source, tmp_path / "model.ts", hide_torch=True).strip() == "True"


def test_the_code_for_every_size_shares_one_packed_copy():
    eager = nn.Linear(4096, 200).eval()
    model, counts = frozen(eager), set()
    for shape in [(20,), (1,), (600,), (3, 1)]:
        x = torch.randn(*shape, 4096)
        assert_close(model(x), eager(x))
        counts.add(len(model._tensorscript_engine.constants))
    assert len(counts) == 1


def test_saving_a_frozen_module_leaves_its_code_alone():
    model = served()
    variants = model._tensorscript_call.variants()
    model.save_to_buffer(), model(X)
    assert model._tensorscript_call.variants() == variants


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_a_load_waits_for_a_call_that_reads_weights_which_are_not_sealed(is_reentrant):
    """The handler of a warning stops a call between its two weights, and has new ones loaded."""
    model = frozen(Interruptible().eval()).share_memory()
    new = {"first": torch.full((2,), 10.0), "second": torch.full((2,), 20.0)}
    loader = threading.Thread(target=model.load_state_dict, args=(new,), daemon=True)

    def interrupt(*_):
        warnings.simplefilter("ignore")
        if is_reentrant:
            # A thread cannot wait for its own call, as in a signal handler, and must not hang.
            model.load_state_dict(new)
        else:
            loader.start()
            loader.join(0.2)

    with warnings.catch_warnings():
        warnings.simplefilter("always")
        warnings.showwarning = interrupt
        during = model(torch.zeros(2)).tolist()
        if not is_reentrant:
            loader.join()
            assert during == [3, 3]
        assert model(torch.zeros(2)).tolist() == [30, 30]


class Interruptible(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Parameter(torch.ones(2)), nn.Parameter(torch.full((2,), 2.0))

    def forward(self, x):
        total = float((x + self.first).max())
        warnings.warn(f"halfway at {total}", stacklevel=1)
        return total + self.second


def test_functional_call_reaches_a_frozen_module_and_soon_needs_no_more_code():
    eager = nn.Sequential(nn.Linear(32, 32), nn.Linear(32, 32)).eval().requires_grad_(False)
    model, compiles = frozen(eager), []
    for _ in range(MOST_BREAKS + 4):
        weights = {"1.weight": torch.randn(32, 32)}
        assert_close(model(X), eager(X))
        assert_close(torch.func.functional_call(model, weights, X), torch.func.functional_call(eager, weights, X))
        compiles.append(model._tensorscript_call.compiles)
    assert compiles[-2] == compiles[-1] and is_constant(model[0])


DIRECT_WRITES = {
    "_parameters": lambda m: m[0]._parameters.update(weight=nn.Parameter(torch.full((32,), 2.0))),
    "_buffers": lambda m: m[0]._buffers.update(running_mean=torch.ones(32)),
    "_modules": lambda m: m._modules.update({"1": nn.Tanh()}),
    "__dict__": lambda m: vars(m[0]).update(eps=3.0),
}


@pytest.mark.parametrize("write", DIRECT_WRITES.values(), ids=DIRECT_WRITES)
def test_a_write_that_goes_round_setattr_is_seen(write):
    eager = nn.Sequential(nn.BatchNorm1d(32), nn.ReLU()).eval()
    model = frozen(eager)
    model(X)
    write(eager), write(model)
    with torch.no_grad():
        assert_close(model(X), eager(X))


class Tokens(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.cell, self.head = nn.Embedding(50, 8), nn.GRUCell(8, 8), nn.Linear(8, 3)

    def forward(self, tokens):
        first = self.table(tokens)
        tokens[0] = 7
        return self.head(first), self.cell(self.table(tokens[:, 0])), self.head(self.table(tokens).flip(2))


def test_a_layer_after_an_embedding_follows_its_tokens():
    agrees(
        Tokens().eval(),
        *[(torch.randint(50, (rows, 4)),) for rows in (2, 3, 5)],
        (torch.full((2, 4), 50),),
        compile=frozen,
    )
