# RUN: tsopt %s | tee %t | filecheck %s --check-prefix MODULE && \
# RUN:   tsopt %t -p lower-to-aten | filecheck %s --check-prefix ATEN
# A call through an interface is inlined where the instance is known, and a branch on the class where it is not.

import torch
from torch import nn

import tensorscript as ts


@ts.interface
class Stage(nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor: ...


class Host(nn.Module):
    first: Stage
    second: Stage

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Tanh(), nn.Sigmoid()

    def forward(self, x):
        x = self.first.forward(x)
        chosen: Stage = self.first if x[0] > 0 else self.second
        return chosen.forward(x)


examples = [(Host(), torch.ones(2))]

# MODULE:      %[[FIRST:\w+]] = module.get_attr "first" (%self) : !module.interface<@Stage>
# MODULE-NEXT: module.call_interface "forward" (%[[FIRST]], %x)
# MODULE:      %chosen = module.conform
# MODULE-NEXT: module.call_interface "forward" (%chosen,

# ATEN-NOT:  cf.cond_br
# ATEN:      aten.compute "tanh"
# ATEN:      rt.tag
# ATEN:      cf.cond_br
# ATEN-DAG:  aten.compute "tanh"
# ATEN-DAG:  aten.compute "sigmoid"
