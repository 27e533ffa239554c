"""Scores a data set in batches on Dask. It needs the `distributed` extra.

python examples/score_on_dask.py [address of a scheduler]
"""

import sys
from collections.abc import Callable
from typing import Any

import dask
import numpy as np
from distributed import Client, LocalCluster, as_completed

import tensorscript as ts


def score(
    client: Client, model: Any, rows: np.ndarray, batch_size: int, on_progress: Callable[[int], object]
) -> np.ndarray:
    # As a task of its own the model reaches each worker once, and the scheduler can make it again if a worker dies.
    shared = dask.delayed(model, traverse=False)
    batches = [rows[start : start + batch_size] for start in range(0, len(rows), batch_size)]
    futures = client.compute([dask.delayed(apply)(shared, batch) for batch in batches])
    for done, _ in enumerate(as_completed(futures), 1):
        on_progress(done)
    return np.concatenate(client.gather(futures))


def apply(model: Any, batch: np.ndarray) -> np.ndarray:
    return model(batch)


def local_cluster() -> LocalCluster:
    """Two processes with one thread each, so that they do not compete for cores."""
    threads = {"TENSORSCRIPT_NUM_THREADS": "1"}
    return LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, env=threads)


if __name__ == "__main__":
    from torch import nn

    network = nn.Sequential(nn.Linear(64, 512), nn.ReLU(), nn.Linear(512, 10), nn.Softmax(1))
    data = np.random.default_rng(0).standard_normal((20_000, 64), np.float32)
    with Client(sys.argv[1] if sys.argv[1:] else local_cluster()) as client:
        compiled = ts.freeze(ts.script(network.eval()))
        scores = score(client, compiled, data, 1000, lambda done: print(f"{done} batches", end="\r"))
    print(f"scored {len(scores)} rows")
