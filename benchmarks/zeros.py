"""Times a linear layer that skips the zeros of a ReLU, beside the same layer in register tiles."""

import statistics
from functools import partial

import torch
from engines import check_result, cpu_name, time_together
from torch import nn

import tensorscript as ts

ROWS, INPUTS, OUTPUTS = 196, 512, 1024
ZERO_SHARES = (0.001, 0.25, 0.5, 0.8)


def main() -> None:
    torch.set_grad_enabled(False)
    layer = nn.Linear(INPUTS, OUTPUTS)
    # A leak of 0 gives the same numbers, but nothing tells the compiler to expect zeros.
    models = {
        name: nn.Sequential(rule, layer).eval() for name, rule in [("tiles", nn.LeakyReLU(0)), ("skip", nn.ReLU())]
    }
    compiled = {name: ts.freeze(ts.script(model)) for name, model in models.items()}
    print(f"{cpu_name()}; milliseconds\n\n| Zeros | All terms | Zeros skipped | Gain |\n|--:|--:|--:|--:|")
    for share in ZERO_SHARES:
        x = torch.randn(ROWS, INPUTS) - statistics.NormalDist().inv_cdf(share)
        for name, model in models.items():
            check_result(compiled[name](x), model(x))
        dense, sparse = time_together({name: partial(each, x) for name, each in compiled.items()}).values()
        print(f"| {share:.0%} | {1000 * dense:.3g} | {1000 * sparse:.3g} | {dense / sparse:.2f}x |", flush=True)


if __name__ == "__main__":
    main()
