import os
import pickle
import runpy
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from distributed import Client
from oracle import assert_close, frozen, run_script
from torch import nn

import tensorscript as ts
from tensorscript import settings
from tensorscript.jit.compilation import Compilation

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "score_on_dask.py"))


@torch.no_grad()
def test_every_row_is_scored_though_a_worker_dies():
    model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 3)).eval()
    rows = np.random.default_rng(0).standard_normal((3003, 16), np.float32)
    with EXAMPLE["local_cluster"]() as cluster, Client(cluster) as client:
        processes = {nanny.worker_address: nanny.pid for nanny in cluster.workers.values()}

        def end_a_worker(done):
            if done == 20:
                # The one that holds the most results, all of which are lost with it.
                held = client.has_what()
                os.kill(processes.pop(max(held, key=lambda address: len(held[address]))), signal.SIGKILL)

        scores = EXAMPLE["score"](client, frozen(model), rows, 30, end_a_worker)
        scattered = client.scatter(frozen(model))
        again = client.submit(EXAMPLE["apply"], scattered, rows[:30]).result(timeout=120)
    assert len(processes) == 1
    assert_close(again, scores[:30])
    assert_close(scores, model(torch.from_numpy(rows)).numpy())


def test_a_process_compiles_a_model_once_however_many_copies_arrive(monkeypatch):
    compiles, run = [], Compilation.run
    monkeypatch.setenv("TENSORSCRIPT_CACHE_DIR", "")
    monkeypatch.setattr(Compilation, "run", lambda compilation: compiles.append(1) or run(compilation))
    model, x = nn.Sequential(nn.Linear(7, 13), nn.Softsign()).eval(), torch.randn(3, 7)
    message = pickle.dumps(frozen(model))
    copies = [pickle.loads(message) for _ in range(4)]
    assert_close([each(x) for each in copies], [model(x)] * 4)
    assert len(compiles) == 1
    copies[0].train()
    assert not copies[1].training


@ts.script
def decorated(x):
    return x + 1


def plain(x):
    return x * 2


def test_compiled_functions_pickle():
    assert pickle.loads(pickle.dumps(decorated)) is decorated
    twin = pickle.loads(pickle.dumps(ts.script(plain)))
    assert isinstance(twin, ts.ScriptFunction) and twin(4) == 8


def test_dask_may_be_imported_after_scripting(tmp_path):
    source = """
        import torch, tensorscript as ts
        model = ts.script(torch.nn.Linear(2, 2))
        from distributed.protocol import deserialize, serialize
        print(torch.equal(deserialize(*serialize(model)).weight, model.weight))
        print(serialize(torch.nn.Linear(2, 2))[0]["serializer"])
    """
    assert run_script(tmp_path, source).split() == ["True", "dask"]


@pytest.mark.parametrize(("own", "openmp", "count"), [("", "3", 3), ("", " 5,2", 5), ("2", "3", 2), ("", "0", 7)])
def test_threads_follow_openmps_variable_where_ours_is_unset(own, openmp, count, monkeypatch):
    monkeypatch.setenv("TENSORSCRIPT_NUM_THREADS", own)
    monkeypatch.setenv("OMP_NUM_THREADS", openmp)
    monkeypatch.setattr(settings, "_count", None)
    monkeypatch.setattr(settings, "_usable_cores", lambda: 7)
    assert ts.get_num_threads() == count
