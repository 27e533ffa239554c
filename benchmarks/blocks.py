"""How the time to the first result grows with the number of equal blocks, with no cache of machine code."""

import os
import time

import torch
from engines import check_result, cpu_name

import tensorscript as ts


class Block(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.linear = torch.nn.Linear(16, 16)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + 0.01 * torch.tanh(self.linear(x))


def compile_seconds(blocks: int) -> tuple[float, float]:
    """The time of `script`, and the time until the first call has returned."""
    model, x = torch.nn.Sequential(*(Block() for _ in range(blocks))).eval(), torch.randn(4, 16)
    began = time.perf_counter()
    compiled = ts.script(model)
    scripted = time.perf_counter()
    result = compiled(x)
    ended = time.perf_counter()
    check_result(result, model(x))
    return scripted - began, ended - began


def main() -> None:
    os.environ["TENSORSCRIPT_CACHE_DIR"] = ""
    torch.set_grad_enabled(False)
    compile_seconds(1)  # The first compile of a process also builds the runtime.
    few, many = compile_seconds(100), compile_seconds(1000)
    print(f"{cpu_name()}; seconds\n\n| | 100 blocks | 1,000 blocks | Ratio |\n|---|--:|--:|--:|")
    for title, small, large in zip(("script", "first result"), few, many):
        print(f"| {title} | {small:.2f} | {large:.2f} | {large / small:.1f}x |")


if __name__ == "__main__":
    main()
