# RUN: tsopt %s | filecheck %s

import torch
from torch import nn


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 2)
        self.register_buffer("shift", torch.zeros(2))

    def forward(self, x):
        return torch.relu(self.linear(x) + self.shift)


# CHECK-DAG: module.class @Block, "examples:Block", ["torch.nn.modules.module:Module"]
# CHECK-DAG: module.slot "linear", "submodule", !module.object<@Linear>
# CHECK-DAG: module.slot "shift", "buffer",
# CHECK-DAG: module.slot "weight", "parameter",
# CHECK-DAG: module.call_method "__call__" (
# CHECK-DAG: aten.relu(
# CHECK-DAG: aten.linear(
examples = [(Block(), torch.zeros(1, 4))]
