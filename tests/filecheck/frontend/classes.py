# RUN: tsopt %s | filecheck %s

import numpy as np


class Layer:
    def __init__(self):
        self.weight = np.ones(4, np.float32)

    def forward(self, x):
        return x * self.weight


class Net:
    gain = 2

    def __init__(self):
        self.first, self.second, self.calls = Layer(), Layer(), 0

    def forward(self, x):
        self.calls += 1
        return self.second.forward(self.first.forward(x)) * self.gain


# Equal instances share one class, and values live in the instances.
# CHECK-DAG: module.class @Net, "examples:Net"
# CHECK-DAG: module.class @Layer, "examples:Layer"
# CHECK-DAG: module.slot "first", "attribute", !module.object<@Layer>
# CHECK-DAG: module.slot "second", "attribute", !module.object<@Layer>
# CHECK-DAG: module.class_attr "gain",
# CHECK-DAG: module.set_attr "calls" (%self,
# CHECK-DAG: module.instance @self.first, @Layer, {{.*}}input<"self.first.weight", !aten.tensor<4xf32, numpy>>
# CHECK-DAG: module.instance @self.second, @Layer, {{.*}}input<"self.second.weight", !aten.tensor<4xf32, numpy>>
# CHECK-DAG: module.entry {{.*}}[@self, "forward"]>, [input<"x", !aten.tensor<4xf32, numpy>>]
examples = [(Net(), np.ones(4, np.float32))]
