"""Whole runs of training: the example, and on two processes."""

import runpy
from pathlib import Path

import torch
from oracle import assert_close, run_script

EXAMPLE = Path(__file__).parents[2] / "examples" / "train.py"


def test_the_example_learns_and_follows_eager():
    names = runpy.run_path(str(EXAMPLE), run_name="__main__")
    torch.manual_seed(0)
    assert_close(names["losses"][:20], names["train"](names["Equilibrium"](), 20), tolerance=1e-3)
    assert names["losses"][-1] < names["losses"][0] / 20


ON_TWO_PROCESSES = """
    import copy, datetime, sys
    import torch, torch.distributed as dist
    from torch import nn
    import tensorscript as ts

    class Routed(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.norm = nn.Linear(4, 6, bias=False), nn.BatchNorm1d(6)
            self.left, self.right = nn.Linear(6, 1), nn.Linear(6, 1)

        def forward(self, x):
            y = self.norm(self.first(x)).tanh()
            return self.left(y) if x[0, 0] > 0 else self.right(y)

    def train(model, rank, signs, **options):
        '''`signs` has, for each step, the branch that each process takes.'''
        parallel, seen = nn.parallel.DistributedDataParallel(model, **options), []
        optimizer = torch.optim.SGD(parallel.parameters(), lr=0.1, momentum=0.9)
        numbers = torch.Generator().manual_seed(rank)
        for sign in signs:
            x = torch.randn(8, 4, generator=numbers)
            x[0, 0] = sign[rank]
            optimizer.zero_grad()
            (parallel(x) - 3 * x[:, 1:2]).square().mean().backward()
            norm = nn.utils.clip_grad_norm_(parallel.parameters(), 0.5)
            optimizer.step()
            gradients = {name: weight.grad for name, weight in model.named_parameters()}
            seen.append(copy.deepcopy({"norm": norm, "gradients": gradients, "state": dict(model.state_dict())}))
        return seen

    def work(rank, folder):
        timeout = datetime.timedelta(seconds=120)
        dist.init_process_group("gloo", f"file://{folder}/meeting", timeout, world_size=2, rank=rank)
        found = {}
        for name, compile in (("eager", lambda model: model), ("compiled", ts.script)):
            # The processes start apart, so the first one's weights have to reach the other's compiled code.
            torch.manual_seed(rank)
            plain, routed = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 1)), Routed()
            signs = [(1, 1), (1, -1), (-1, -1), (-1, 1)]
            found[name] = [
                train(compile(plain), rank, signs, gradient_as_bucket_view=True),
                train(compile(routed), rank, signs, find_unused_parameters=True),
            ]
        torch.save(found, f"{folder}/{rank}.pt")
        dist.destroy_process_group()

    if __name__ == "__main__":
        torch.multiprocessing.start_processes(work, (sys.argv[1],), nprocs=2, start_method="fork")
"""


def test_distributed_data_parallel_follows_eager(tmp_path):
    run_script(tmp_path, ON_TWO_PROCESSES, tmp_path, environment={"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"})
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    for found in (first, second):
        assert_close(found["compiled"], found["eager"])
    for ours, others in zip(first["compiled"], second["compiled"]):
        assert_close(ours[-1]["gradients"], others[-1]["gradients"], tolerance=0)
    start = first["compiled"][1][0]
    assert start["gradients"]["right.weight"] is None and start["norm"] > 0.5
