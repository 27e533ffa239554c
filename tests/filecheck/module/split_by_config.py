# RUN: tsopt %s -p 'split-by-config{configs="=minmax/per_tensor","1.0=none"}' | filecheck %s
# RUN: tsopt %s --verify-diagnostics -p 'split-by-config{configs="1.00=none"}' | filecheck %s --check-prefix=UNKNOWN
# A parent is split with its child. Instances with one config keep one class.

import torch
from torch import nn

examples = [(nn.Sequential(*[nn.Sequential(nn.Linear(4, 4)) for _ in range(3)]), torch.ones(4))]

# CHECK:      module.class @Linear,
# CHECK:        module.class_attr "_qconfig", ["minmax", "per_tensor"]
# CHECK:      module.class @Linear.1,
# CHECK:        module.method "forward", "method" (%self: !module.object<@Linear.1>
# CHECK:        module.class_attr "_qconfig", none
# CHECK:      module.class @[[BLOCK:Sequential[_0-9]*]],
# CHECK-NEXT:   module.slot "0", "submodule", !module.object<@Linear>
# CHECK:      module.class @[[BLOCK]].1,
# CHECK-NEXT:   module.slot "0", "submodule", !module.object<@Linear.1>
# CHECK:      module.instance @self.0.0, @Linear,
# CHECK:      module.instance @self.1, @[[BLOCK]].1,
# CHECK:      module.instance @self.1.0, @Linear.1,
# CHECK:      module.instance @self.2.0, @Linear,

# UNKNOWN: there is no submodule '1.00' to give a config to: did you mean '1.0'?
