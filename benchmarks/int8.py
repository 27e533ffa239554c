"""Times int8 networks beside our float32 and ONNX Runtime's static int8, in one run."""

import argparse
import logging
import os
import tempfile
from pathlib import Path
from typing import Any

import onnx
import torch
from engines import Call, check_result, cpu_name, onnx_bytes, onnx_session, time_together
from models import make
from onnxruntime import quantization as ort
from onnxruntime.quantization.shape_inference import quant_pre_process

import tensorscript as ts

Batches = list[tuple[Any, ...]]
DYNAMIC = ("encoder", "lstm")
logging.disable(logging.WARNING)


class Reader(ort.CalibrationDataReader):
    def __init__(self, names: list[str], batches: Batches) -> None:
        self.feeds = ({name: value.numpy() for name, value in zip(names, batch)} for batch in batches)

    def get_next(self) -> Any:
        return next(self.feeds, None)


def onnx_int8(model: torch.nn.Module, batches: Batches, is_dynamic: bool = False, **options: Any) -> bytes:
    """Unsigned activations, and signed weights by channel."""
    options |= {"per_channel": True, "weight_type": ort.QuantType.QInt8}
    with tempfile.TemporaryDirectory() as folder:
        source, ready, result = (Path(folder, name) for name in ("float.onnx", "ready.onnx", "int8.onnx"))
        source.write_bytes(onnx_bytes(model, batches[0]))
        quant_pre_process(source, ready, skip_symbolic_shape=True)
        if is_dynamic:
            ort.quantize_dynamic(ready, result, op_types_to_quantize=["MatMul", "LSTM"], **options)
        else:
            reader = Reader([place.name for place in onnx.load(ready).graph.input], batches)
            ort.quantize_static(ready, result, reader, activation_type=ort.QuantType.QUInt8, **options)
        return result.read_bytes()


def snr(got: Any, want: torch.Tensor) -> float:
    return float(20 * torch.log10(want.norm() / (torch.as_tensor(got) - want).norm()))


def calls_for(name: str) -> dict[str, Call]:
    model, arguments = make(name)
    quantization, compiled = ts.quantization, ts.script(model)
    if name in DYNAMIC:
        int8 = quantization.quantize_dynamic_jit(compiled, {"": quantization.per_channel_dynamic_qconfig})
    else:
        configs = {"": quantization.default_per_channel_qconfig}
        int8 = quantization.quantize_jit(compiled, configs, lambda prepared: prepared(*arguments), [])
    frozen, want = ts.freeze(compiled), model(*arguments)
    calls = {
        "int8": lambda: int8(*arguments),
        "float32": lambda: frozen(*arguments),
        "onnxruntime int8": onnx_session(onnx_int8(model, [arguments], name in DYNAMIC), arguments),
    }
    check_result(calls["float32"](), want)
    # Random weights amplify rounding, so the peer says how close int8 can be. The limit on pairs may cost one bit.
    ours, theirs = (snr(calls[engine](), want) for engine in ("int8", "onnxruntime int8"))
    assert ours > theirs - 6, f"{name} has {ours:.1f} dB in int8, and {theirs:.1f} dB in ONNX Runtime"
    return calls


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=["resnet18", "resnet50", "googlenet", "mobilenet_v2", *DYNAMIC])
    workloads = parser.parse_args().workloads
    torch.set_grad_enabled(False)
    print(f"{cpu_name()}; code for {os.environ.get('TENSORSCRIPT_CPU', 'native')}; milliseconds\n")
    print("| Workload | int8 | float32 | ONNX Runtime int8 | over float32 | over ONNX Runtime |")
    print("|---|--:|--:|--:|--:|--:|")
    for name in workloads:
        ours, *others = time_together(calls_for(name)).values()
        cells = [f"{1000 * time:.3g}" for time in (ours, *others)] + [f"{time / ours:.2f}x" for time in others]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
