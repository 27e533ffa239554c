"""Sparse matrices: as arguments, as state, made in the program, and in files."""

import copy
import io

import numpy as np
import pytest
import torch
from oracle import assert_close, frozen, run_script
from torch import nn

import tensorscript as ts

pytestmark = pytest.mark.filterwarnings("ignore")
LAYOUTS = {"coo": torch.Tensor.to_sparse, "csr": torch.Tensor.to_sparse_csr}


def thinned(rows, columns):
    return torch.randn(rows, columns) * (torch.rand(rows, columns) < 0.4)


def products(links, x):
    both = torch.addmm(x[:1], links, x, beta=2, alpha=3), torch.sparse.mm(links, x), links @ x[:, 0]
    return *both, x.T[:, :1].expand(-1, links.size(0)) @ links, links.to_dense(), links.shape, links.is_sparse


@pytest.mark.parametrize("layout", LAYOUTS)
def test_products_with_matrices_that_change(layout):
    compiled = ts.script(products)
    for dense in (thinned(5, 4), thinned(7, 6), thinned(3, 8), torch.zeros(3, 8)):
        links, x = LAYOUTS[layout](dense), torch.randn(dense.size(1), 3)
        assert_close(compiled(links, x), products(links, x))
    with pytest.raises(RuntimeError, match="inner sizes"):
        compiled(links, torch.ones(2, 3))


def built(edges, weights, x):
    links = torch.sparse_coo_tensor(edges, weights.sigmoid(), (4, 4))
    merged = links.coalesce()
    return torch.spmm(links.t(), x) * (merged @ x), merged.indices(), merged.values(), merged


def test_a_matrix_that_the_program_makes_passes_gradients_to_its_values():
    edges = torch.tensor([[3, 0, 3, 1, 2], [1, 2, 1, 1, 0]])
    inputs = torch.randn(5, requires_grad=True), torch.randn(4, 2, requires_grad=True)
    got, want = ts.script(built)(edges, *inputs), built(edges, *inputs)
    assert_close(got[:3], want[:3])
    assert got[3].is_coalesced()
    assert_close(got[3].to_dense(), want[3].to_dense())
    assert_close(*(torch.autograd.grad(each[0].square().sum(), inputs) for each in (got, want)))
    with pytest.raises(RuntimeError, match="inconsistent"):
        ts.script(built)(edges + 1, *inputs)


def test_a_learnt_matrix_gets_a_sparse_gradient_or_is_refused():
    links, x = thinned(4, 4).to_sparse().requires_grad_(), torch.randn(4, 2)
    got, want = (
        torch.autograd.grad(f(links, x).square().sum(), links)[0] for f in (ts.script(torch.sparse.mm), torch.sparse.mm)
    )
    assert got.is_sparse
    assert_close(got.to_dense(), want.to_dense())
    with pytest.raises(ts.CompileError, match="dense gradient"):
        ts.script(torch.mm)(links, x)


class Smooth(nn.Module):
    def __init__(self, layout):
        super().__init__()
        self.register_buffer("links", LAYOUTS[layout](thinned(6, 6)))
        self.mix = nn.Linear(3, 2)

    def forward(self, x):
        return torch.mm(self.links, self.mix(x)).relu()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_buffer_trains_and_its_changes_are_seen(layout):
    model, x = Smooth(layout), torch.randn(6, 3)
    compiled = ts.script(model)
    assert_close(*(torch.autograd.grad(each(x).sum(), model.mix.weight) for each in (compiled, model)))
    model.links.values().mul_(-2)
    assert_close(compiled(x), model(x))
    model.links = LAYOUTS[layout](thinned(4, 6))
    assert_close(compiled(x), model(x))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("way", ["frozen", "traced", "torchscript"])
def test_files_open_with_and_without_torch(way, layout, tmp_path):
    model, x = Smooth(layout).eval(), torch.randn(6, 3)
    make = {"frozen": frozen, "traced": lambda model: ts.trace(model, x), "torchscript": torch.jit.script}[way]
    make(model).save(str(tmp_path / "model"))
    loaded = ts.load(tmp_path / "model")
    assert loaded.links.layout == model.links.layout
    assert_close(copy.deepcopy(loaded)(x), model(x))
    np.save(tmp_path / "x.npy", x.numpy())
    source = """
        import sys, numpy as np, tensorscript as ts
        ts.save(ts.load(sys.argv[1] + "/model"), sys.argv[1] + "/again")
        np.save(sys.argv[1] + "/y.npy", ts.load(sys.argv[1] + "/again")(np.load(sys.argv[1] + "/x.npy")))
    """
    run_script(tmp_path, source, tmp_path, hide_torch=True)
    assert_close(torch.from_numpy(np.load(tmp_path / "y.npy")), model(x))


def test_a_file_whose_indices_lie_outside_the_matrix_is_refused():
    model = Smooth("coo")
    model.links._indices()[0, 0] = 99
    with pytest.raises(ts.LoadError, match="inconsistent"):
        ts.load(io.BytesIO(ts.script(model).save_to_buffer()))
