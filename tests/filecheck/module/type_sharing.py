# RUN: tsopt %s | filecheck %s
# Equal instances share a class. A submodule that is None makes another.

import torch
from torch import nn


class Head(nn.Module):
    def __init__(self, extra):
        super().__init__()
        self.main, self.extra = nn.Tanh(), extra

    def forward(self, x):
        return self.main(x) if self.extra is None else self.extra(x)


examples = [(nn.Sequential(Head(nn.Tanh()), Head(None), Head(nn.Tanh())), torch.ones(2))]

# CHECK:      module.class @Tanh,
# CHECK:      module.class @Head,
# CHECK:        module.slot "extra", "submodule", !module.object<@Tanh>
# CHECK-NOT:  module.class @Tanh
# CHECK:      module.class @Head_1,
# CHECK-NEXT:   module.slot "main", "submodule", !module.object<@Tanh>
# CHECK:        module.slot "extra", "attribute", !prim.none
# CHECK-NOT:  module.class @Head
# CHECK:      module.instance @self.0, @Head,
# CHECK:      module.instance @self.1, @Head_1,
# CHECK:      module.instance @self.2, @Head,
