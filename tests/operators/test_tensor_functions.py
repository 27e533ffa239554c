"""Functions and methods of tensors, several to a program. The second call of each makes the sizes dynamic."""

import math

import pytest
import torch
import torch.nn.functional as F
from oracle import agrees

import tensorscript as ts


def sorting(x):
    x = torch.where(x > 1.2, math.nan, x)
    ties = x.nan_to_num().round()
    return (
        x.sort().values,
        ties.sort(dim=0, descending=True, stable=True),
        x.nan_to_num(posinf=9.0).abs().topk(2, largest=False).values,
        ties.long().argsort(stable=True),
        x.kthvalue(2, 0).values,
        torch.unique(ties, return_inverse=True, return_counts=True),
        torch.unique(ties > 0, dim=0),
        ties.unique_consecutive(return_counts=True),
        torch.bucketize(x, torch.tensor([-1.0, 0.0, 1.0])),
    )


def scans(x):
    return x.cumsum(0), (x > 0).cumsum(-1), x.cumprod(1), x.logcumsumexp(0), x.cummin(1), x.diff(), torch.trapz(x)


def rearranging(x):
    return (
        x.flip(0, 1),
        x.roll((1, -2), (0, 1)),
        x.repeat(2, 1, 2),
        x.tile(2),
        x.repeat_interleave(2, 1),
        x[0].repeat_interleave((x[1] > 0).long() * 2),
        torch.meshgrid(x[0], x[:, 0], indexing="xy"),
        x.unfold(1, 2, 2),
        x.as_strided((2, 2), (1, 2)),
        x.tensor_split(3, 1),
        torch.vstack([x, x[0]]),
    )


def scattering(x):
    rows = (x > 0).long()
    y = x.clone()
    y.index_put_((rows[0],), x[1], accumulate=True)
    return (
        y,
        x.scatter(0, rows[:1], 2.0),
        x.scatter_add(0, rows, x),
        x.scatter_reduce(0, rows, x, "mean", include_self=False),
        x.index_add(0, rows[:, 0], x, alpha=2),
        x.masked_select(x > 0),
        x.masked_scatter(x > 0, -x),
        F.one_hot(rows, 3),
        rows.flatten().bincount(),
    )


def matrices(x):
    return (
        x.triu(1),
        x.tril(),
        x.diagonal(-1),
        x[0].diag(1),
        torch.eye(x.size(0)),
        torch.outer(x[0], x[1]),
        torch.einsum("ij,kj->ik", x, x),
        torch.einsum("...j,kj,kl", x, x, x),
        torch.einsum("ii->i", x[:3, :3]),
        torch.linspace(-1, 1, x.size(1)),
    )


def statistics(x):
    return x.norm(), x.norm(1, 0), torch.linalg.norm(x, 1), x.var(False), x.std(1, keepdim=True), x.logsumexp(0)


def elementwise(x):
    return x.log().isnan(), (1 / x.round()).isinf(), x.sign(), +x, x.lerp(x[0], 0.7), x.addcmul(x, x, value=2)


def quantiles(x):
    holes = torch.where(x > 1, math.nan, x)
    return holes.median(1), holes.nanmedian(), x.round().mode(0), x.quantile(0.3, 1), x.histc(4), x.cov()


def solving(x):
    square = x @ x.T + torch.eye(len(x))
    return square.inverse(), square.flip(0).det(), torch.linalg.solve(square, x), torch.linalg.cholesky(square)


def special(x):
    return x.digamma(), x.tanh().erfinv(), (x * 20).i0().log(), torch.special.log_ndtr(x), torch.hann_window(len(x))


def norms_of_batches(x):
    return torch.linalg.matrix_norm(x.expand(2, -1, -1), 1), torch.linalg.vector_norm(x, -math.inf, -1)


def singular_values(x):
    return torch.linalg.svdvals(x.T), torch.linalg.pinv(x), torch.linalg.matrix_rank(x.T @ x), x.norm("nuc")


def rarities(x):
    whole = (x * 20).long()
    return (
        whole.lcm(whole[0]),
        x.frexp(),
        torch.gradient(x, edge_order=2),
        torch.combinations(x[0]),
        torch.unravel_index(whole.abs(), (3, 9)),
        torch.scalar_tensor(1),
        x.T.sort()[0].stride(),
    )


FAMILIES = [sorting, scans, rearranging, scattering, matrices, statistics, elementwise, quantiles, solving, special]


@pytest.mark.parametrize("program", [*FAMILIES, norms_of_batches, singular_values, rarities])
def test_family(program):
    agrees(program, (torch.randn(3, 4),), (torch.randn(5, 7),))


def test_loops_stay_apart_where_the_fill_of_a_masked_load_depends_on_one():
    def program(x):
        return torch.pinverse(x)

    agrees(program, (torch.randn(2, 5, 5),))


def test_reductions_without_results():
    def program(x):
        return torch.aminmax(x, dim=0), x.sum(0), x.var(2)

    agrees(program, (torch.zeros(7, 0, 7),), (torch.zeros(5, 0, 5),))


def test_positions_are_checked():
    def program(x, index):
        return x.scatter(0, index, 1.0)

    agrees(program, *[(torch.zeros(3), torch.tensor([0, position])) for position in (2, 3, -1)])


def test_random_numbers_have_their_distributions_and_follow_the_seed():
    def program(x):
        return (
            torch.rand_like(x),
            torch.randn(x.shape),
            torch.randint(-2, 3, x.shape).float(),
            x.clone().uniform_(1, 3),
            x.clone().normal_(2, 0.5),
            torch.bernoulli(x),
            torch.multinomial(torch.tensor([1.0, 0.0, 3.0]), len(x), True).float(),
            torch.randperm(len(x)),
        )

    compiled, x = ts.script(program), torch.full((20000,), 0.3)
    state = torch.get_rng_state()
    *draws, permutation = compiled(x)
    torch.set_rng_state(state)
    assert torch.equal(compiled(x)[0], draws[0]) and not torch.equal(compiled(x)[0], draws[0])
    assert permutation.sort().values.tolist() == list(range(len(x))) != permutation.tolist()
    for ours, theirs in zip(draws, program(x)):
        torch.testing.assert_close(torch.std_mean(ours), torch.std_mean(theirs), atol=0.05, rtol=0)


def ties(x, k):
    return x.topk(k), x.topk(k, largest=False, sorted=False), x.mode(), x.kthvalue(k)


def test_equal_values_come_in_eagers_order():
    draw = torch.Generator().manual_seed(0)
    pipe = torch.cat([torch.arange(300), torch.arange(300).flip(0)]).float()
    rows = [torch.randint(values, (20, size), generator=draw).float() for values in (1, 9) for size in (4, 40, 700)]
    agrees(ties, *[(x, k) for x in (*rows, pipe.expand(2, -1).clone()) for k in (2, 4, x.shape[1] * 3 // 4)])


def test_searching_among_halves():
    agrees(lambda x: (x.mode(), torch.bucketize(x, x[0].sort().values)), (torch.randn(3, 4).half(),))


def test_long_rows_sort_stably():
    def ordered(x):
        return (
            x.sort(stable=True),
            x.sort(descending=True, stable=True),
            (x > 0).nonzero(),
            x.roll(1, -1)[:0].roll(1, 5),
        )

    floats = torch.tensor([0.0, -0.0, float("nan"), float("inf"), -1e-40, *torch.randn(95)])[
        torch.randint(100, (3, 300))
    ]
    extremes = torch.tensor([-(2**63), 2**63 - 1, -1, 0, 255, 256])[torch.randint(6, (2, 2, 200))]
    agrees(ordered, (floats,), (extremes,))
