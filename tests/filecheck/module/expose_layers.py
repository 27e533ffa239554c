# RUN: tsopt %s -p 'split-by-config{configs="=dynamic/per_tensor"},expose-layers' | filecheck %s

import torch
from torch import nn


def project(x, weight, bias=None):
    if x.dim() == 0:
        return x
    return nn.functional.linear(x, weight, bias)


class Head(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn, self.table = nn.GRU(4, 4, bias=False), nn.Parameter(torch.ones(4, 4))

    def forward(self, x):
        return project(self.rnn(x)[0], weight=self.table).relu()


examples = [(Head(), torch.ones(2, 4))]

# CHECK:      module.class @GRU,
# CHECK-NOT:    module.slot "_flat_weights",
# CHECK:        %[[FIRST:.*]] = module.get_attr "weight_ih_l0"
# CHECK-NEXT:   %[[SECOND:.*]] = module.get_attr "weight_hh_l0"
# CHECK-NEXT:   %[[LIST:.*]] = prim.make_list(%[[FIRST]], %[[SECOND]])
# CHECK-NEXT:   aten.gru({{.*}}%[[LIST]],
# CHECK:        module.method "_flat_weights", "property"

# CHECK:      module.class @Head,
# CHECK:        %[[TABLE:.*]] = module.get_attr "table"
# CHECK:        prim.loop()
# CHECK:          prim.break
# CHECK:          %[[PRODUCT:.*]] = aten.linear(%{{.*}}, %[[TABLE]],
# CHECK-NEXT:     prim.break(%[[PRODUCT]])
