"""The time to a first result, and the memory that a model adds. Each figure comes from a new process."""

import argparse
import gc
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from engines import ENGINES, check_result, cpu_name, memory_status, onnx_bytes, onnx_session
from models import NETWORKS, make

RUNS = [
    ("tensorscript", "empty"),
    ("tensorscript", "warm"),
    ("torchscript", ""),
    ("onnxruntime", "exported file"),
    ("inductor", "empty"),
]


def resident_mebibytes() -> list[float]:
    """All pages, and those that belong to no file."""
    gc.collect()
    return [memory_status(field) for field in ("VmRSS", "RssAnon")]


def measure(network: str, engine: str, exported: str) -> None:
    model, arguments = make(network)
    want, before, start = model(*arguments), resident_mebibytes(), time.perf_counter()
    call = onnx_session(exported, arguments) if engine == "onnxruntime" else ENGINES[engine](model, arguments)
    got = call()
    seconds = time.perf_counter() - start
    check_result(got, want)
    call()
    print(f"{seconds:.2f} | " + " | ".join(f"{now - then:.0f}" for now, then in zip(resident_mebibytes(), before)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("network", nargs="?", default="resnet50", choices=NETWORKS)
    parser.add_argument("--child", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    torch.set_grad_enabled(False)
    if options.child:
        return measure(options.network, *options.child)
    with tempfile.TemporaryDirectory() as folder:
        exported = Path(folder, "model.onnx")
        exported.write_bytes(onnx_bytes(*make(options.network)))
        caches = {"TENSORSCRIPT_CACHE_DIR": f"{folder}/ours", "TORCHINDUCTOR_CACHE_DIR": f"{folder}/inductor"}
        print(f"{cpu_name()}\n")
        print("| Engine | Cache | Seconds to the first result | MiB added | Of these, not backed by a file |")
        print("|---|---|--:|--:|--:|")
        for engine, cache in RUNS:
            print(f"| {engine} | {cache} | ", end="", flush=True)
            command = [sys.executable, __file__, options.network, "--child", engine, str(exported)]
            print(subprocess.check_output(command, env=os.environ | caches, text=True).strip(), "|")
    return None


if __name__ == "__main__":
    main()
