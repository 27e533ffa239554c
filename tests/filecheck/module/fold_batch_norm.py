# RUN: tsopt %s -p split-by-config,expose-layers,fold-batch-norm | filecheck %s

import torch
from torch import nn


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(4, 4, 1), nn.BatchNorm2d(4)
        self.steps = nn.Sequential(nn.Conv2d(4, 4, 1), nn.BatchNorm2d(4), nn.Tanh())

    def forward(self, x):
        folded = self.norm(self.conv(x))
        needed_again = self.conv(folded)
        return self.steps(self.norm(needed_again) + needed_again)


examples = [(Block().eval(), torch.ones(1, 4, 2, 2))]

# CHECK:      module.method "_forward_normalized"
# CHECK:        module.get_attr "training" (%norm)
# CHECK:        %[[BOTH:.*]] = aten.quant.fold_norm(
# CHECK:        %[[WEIGHT:.*]] = prim.getitem(%[[BOTH]],
# CHECK:        %[[BIAS:.*]] = prim.getitem(%[[BOTH]],
# CHECK-NEXT:   aten.conv2d(%{{.*}}, %[[WEIGHT]], %[[BIAS]],

# CHECK:      module.class @Sequential
# CHECK:        %[[CONV:.*]] = module.get_attr "0"
# CHECK-NEXT:   %[[NORM:.*]] = module.get_attr "1"
# CHECK:        module.call_method "_forward_normalized" (%[[CONV]], %input, %[[NORM]])

# CHECK:      module.class @Block
# CHECK:        module.call_method "_forward_normalized"
# CHECK-NOT:    module.call_method "_forward_normalized"
