"""The engines that are compared, and how they are timed. Each takes a module and gives a function that calls it."""

import io
import os
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch

import tensorscript as ts
from tensorscript.backend.systems import host_system
from tensorscript.jit.bridge import native

# What is timed must be compiled.
os.environ["TENSORSCRIPT_CALL_TORCH"] = "0"

Call = Callable[[], Any]
warnings.simplefilter("ignore")


def cpu_name() -> str:
    details = dict(line.split("\t: ", 1) for line in Path("/proc/cpuinfo").read_text().splitlines() if "\t: " in line)
    details = {key.strip(): value for key, value in details.items()}
    vectors = "AVX-512" if "avx512f" in details.get("flags", "") else "AVX2"
    return (
        f"{details.get('model name')} (family {details.get('cpu family')}, {vectors}), {ts.get_num_threads()} threads"
    )


def onnx_bytes(model: torch.nn.Module, arguments: tuple[Any, ...]) -> bytes:
    file = io.BytesIO()
    # With gradients on, attention stays off a fused path that ONNX cannot express.
    with torch.enable_grad():
        torch.onnx.export(model, arguments, file, dynamo=False, opset_version=20)
    return file.getvalue()


def onnx_session(model: bytes | str, arguments: tuple[Any, ...]) -> Call:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = ts.get_num_threads(), 3
    session = onnxruntime.InferenceSession(model, options)
    inputs = {place.name: value.numpy() for place, value in zip(session.get_inputs(), arguments)}
    return lambda: session.run(None, inputs)[0]


def openvino_request(model: torch.nn.Module, arguments: tuple[Any, ...]) -> Call:
    sys.modules["openvino_telemetry"] = None  # It would report its use over the network.
    import openvino

    core = openvino.Core()
    settings = {
        "INFERENCE_NUM_THREADS": ts.get_num_threads(),
        "INFERENCE_PRECISION_HINT": "f32",
        "ENABLE_CPU_PINNING": False,
    }
    request = core.compile_model(core.read_model(onnx_bytes(model, arguments)), "CPU", settings).create_infer_request()
    arrays = [argument.numpy() for argument in arguments]
    return lambda: request.infer(arrays, share_inputs=True, share_outputs=True)[0]


def ncnn_net(model: torch.nn.Module, arguments: tuple[Any, ...]) -> Call:
    import ncnn
    import pnnx

    net, (x,) = ncnn.Net(), arguments
    net.opt.num_threads = ts.get_num_threads()
    for option in ("fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_storage", "vulkan_compute"):
        setattr(net.opt, f"use_{option}", False)
    # It has no batches, so each image is a call.
    with tempfile.TemporaryDirectory() as folder:
        torch.jit.trace(model, x[:1] if x.ndim > 3 else x, check_trace=False).save(f"{folder}/net.pt")
        shape = ",".join(map(str, (1, *x.shape[1:]) if x.ndim > 3 else x.shape))
        command = [pnnx.EXEC_PATH, "net.pt", f"inputshape=[{shape}]", "fp16=0"]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        if net.load_param(f"{folder}/net.ncnn.param") or net.load_model(f"{folder}/net.ncnn.bin"):
            raise NotImplementedError("ncnn lacks a layer")
    inputs, shape = x.numpy() if x.ndim > 3 else [x.squeeze().numpy()], model(x).shape

    def run(array: np.ndarray) -> np.ndarray:
        with net.create_extractor() as extractor:
            extractor.input("in0", ncnn.Mat(array))
            return np.array(extractor.extract("out0")[1])

    return lambda: np.stack(list(map(run, inputs))).reshape(shape)


def inductor(model: torch.nn.Module) -> Any:
    return torch.compile(model, options={"freezing": True})


def for_haswell(model: torch.nn.Module, arguments: tuple[Any, ...]) -> Call:
    """AVX2 alone, whatever else this machine has."""
    call = partial(ts.freeze(ts.script(model)), *arguments)
    with mock.patch.dict(os.environ, TENSORSCRIPT_CPU="haswell"):
        call()
    return call


def from_pt2(model: torch.nn.Module, arguments: tuple[Any, ...]) -> Call:
    torch.export.save(torch.export.export(model, arguments), file := io.BytesIO())
    return partial(ts.freeze(ts.load(io.BytesIO(file.getvalue())).eval()), *arguments)


def wrapping(compiler: Callable[[Any], Any]) -> Callable[[Any, tuple[Any, ...]], Call]:
    return lambda model, arguments: partial(compiler(model), *arguments)


ENGINES: dict[str, Callable[[Any, tuple[Any, ...]], Call]] = {
    "tensorscript": wrapping(lambda model: ts.freeze(ts.script(model))),
    "unfrozen": wrapping(ts.script),
    "haswell": for_haswell,
    "tuned": lambda model, arguments: partial(ts.freeze(ts.script(model), tune_for=arguments), *arguments),
    "backend": wrapping(lambda model: torch.compile(model, backend="tensorscript")),
    "pt2": from_pt2,
    "eager": wrapping(lambda model: model),
    "torchscript": wrapping(lambda model: torch.jit.freeze(torch.jit.script(model))),
    "torchscript_opt": wrapping(lambda model: torch.jit.optimize_for_inference(torch.jit.script(model))),
    "inductor": wrapping(inductor),
    "onnxruntime": lambda model, arguments: onnx_session(onnx_bytes(model, arguments), arguments),
    "openvino": openvino_request,
    "ncnn": ncnn_net,
}
ON_REQUEST = ("haswell", "tuned", "backend", "pt2")
OURS, TRACING = ("tensorscript", "unfrozen", *ON_REQUEST), ("onnxruntime", "openvino", "ncnn", "pt2")


def check_result(got: Any, want: Any) -> None:
    got, want = torch.as_tensor(got), torch.as_tensor(want)
    torch.testing.assert_close(got, want, rtol=1e-3, atol=1e-3 * float(want.abs().max()))


def memory_status(field: str) -> float:
    """One of the kernel's figures for this process, in MiB."""
    status = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    return int(status[field].split()[0]) / 1024


def working_mebibytes(call: Call) -> float:
    """How far one call raises the resident memory, when no spare block is at hand."""
    native("memory.trim", 0)()
    host_system().trim_heap()
    Path("/proc/self/clear_refs").write_text("5")
    before = memory_status("VmRSS")
    call()
    return memory_status("VmHWM") - before


def time_together(calls: dict[Any, Call], rounds: int = 4, seconds: float = 0.4) -> dict[Any, float]:
    """The calls take turns, and each gets the best of its rounds' medians, in seconds."""
    best = dict.fromkeys(calls, float("inf"))
    for _ in range(rounds):
        for name, call in calls.items():
            time.sleep(0.25)  # The threads of the engine before go to sleep.
            call()
            times, deadline = [], time.perf_counter() + seconds
            while len(times) < 3 or time.perf_counter() < deadline:
                start = time.perf_counter()
                call()
                times.append(time.perf_counter() - start)
            best[name] = min(best[name], statistics.median(times))
    return best
