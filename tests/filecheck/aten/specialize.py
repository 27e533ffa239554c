# RUN: tsopt %s -p specialize,simplify-cfg,remove-dead-code --verify-diagnostics | filecheck %s

import numpy as np


def twice(function, x):
    return function(function(x))


# Calls are inlined, a branch on a size is folded, and every tensor has its type.
# CHECK:      func.func @main
# CHECK-NEXT: rt.input "x" : !aten.tensor<2x3xf32, numpy>
# CHECK-NEXT: aten.compute "numpy.exp", {{.*}} : !aten.tensor<2x3xf32>
# CHECK-NEXT: aten.compute "numpy.exp"
# CHECK-NEXT: aten.compute "numpy.tensor.sum", {{.*}} : !aten.tensor<2xf32>
# CHECK-NOT:  cf.
# CHECK:      func.return
def folded(x):
    if x.shape[0] > 5:
        breakpoint()
    return twice(np.exp, x).sum(axis=1)


# A branch on data stays, and what cannot be compiled under it is now an error.
# CHECK: error: 'breakpoint' is not supported
# CHECK: specialize.py:{{[0-9]+}}, in refused
def refused(x):
    if x.sum() > 5:
        breakpoint()


# Testing a number that two paths brought tells which was taken, and so which type a union has.
# CHECK:     aten.compute "numpy.cos", {{.*}} : !aten.tensor<3xf64>
# CHECK-NOT: "cos"
def correlated(x):
    state = np.zeros((0, 0)) if x.sum() > 5 else x
    if not len(state):
        state = np.ones(3)
    return np.cos(state)


examples = [(folded, np.ones((2, 3), np.float32)), (refused, np.ones(2)), (correlated, np.ones(3))]
