"""GFLOP/s for each layer shape of a network, beside the peak that this machine is measured to have."""

import argparse
import ctypes
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import torch
from engines import check_result, cpu_name
from models import NETWORKS, make
from xdsl.dialects.builtin import f32, i64
from xdsl.ir import Block, Region

import tensorscript as ts
from tensorscript.backend.codegen import compile_object
from tensorscript.backend.cpu import selected_cpu
from tensorscript.backend.linker import Library
from tensorscript.dialects import llvm
from tensorscript.dialects.ir.llvm_builder import LlvmBuilder, llvm_function
from tensorscript.dialects.kernel import vector_type

SUMS, TURNS = 12, 50_000_000


def peak_gflops() -> float:
    """Every thread runs a loop of nothing but independent fused multiply-adds."""
    cpu = selected_cpu()
    vector = vector_type(f32, cpu.target.lanes())
    code = LlvmBuilder(Block(arg_types=[llvm.POINTER]))
    body, memory = Region(code.block), code.block.args[0]
    places = [code.offset(memory, position, vector) for position in range(SUMS + 1)]
    factor, *start = (code.load(place, vector) for place in places)
    done, turn = code.new_block(), code.new_block(i64, *[vector] * SUMS)
    code.jump(turn, [code.constant(TURNS), *start])
    code.block = turn
    sums = [code.intrinsic("fma", (factor, factor, total), vector).results[0] for total in turn.args[1:]]
    left = code.binary("sub", turn.args[0], 1)
    code.branch(code.compare("sgt", left, 0), turn, done, [left, *sums], [])
    code.block = done
    for total, place in zip(sums, places):
        code.store(total, place)
    code.leave()
    library = Library(compile_object([llvm_function("peak", [llvm.POINTER], llvm.VOID, "external", body)], cpu))
    run, threads = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(library["peak"]), ts.get_num_threads()
    with ThreadPoolExecutor(threads) as pool:
        began = time.perf_counter()
        list(pool.map(lambda buffer: run(buffer), [ctypes.create_string_buffer(1024) for _ in range(threads)]))
        return threads * TURNS * SUMS * cpu.target.lanes() * 2 / (time.perf_counter() - began) / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("network", nargs="?", default="resnet50", choices=NETWORKS)
    model, arguments = make(parser.parse_args().network)
    torch.set_grad_enabled(False)
    compiled = ts.freeze(ts.script(model))
    check_result(compiled(*arguments), model(*arguments))
    peak = max(peak_gflops() for _ in range(3))
    shapes = defaultdict(list)
    for kernel in ts.profile(compiled, *arguments, repeat=30).kernels:
        shapes[kernel.operators.split("+")[0], kernel.shape, kernel.operations].append(kernel.seconds)
    print(f"{cpu_name()}; peak {peak:.0f} GFLOP/s\n")
    print("| Layer | Result | Count | ms | GFLOP/s | Of peak |\n|---|---|--:|--:|--:|--:|")
    for (operator, shape, operations), times in shapes.items():
        rate = operations * len(times) / sum(times) / 1e9
        sizes = "x".join(map(str, shape))
        print(f"| {operator} | {sizes} | {len(times)} | {1000 * sum(times):.3f} | {rate:.0f} | {rate / peak:.0%} |")


if __name__ == "__main__":
    main()
