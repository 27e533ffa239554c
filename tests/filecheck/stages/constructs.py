# How a union, a loop with `break`, an exception and a view look at each stage. Each stage is read back from its text.
# RUN: tsopt %s -o %t.module && filecheck %s --check-prefix MODULE < %t.module
# RUN: tsopt --split-input-file %t.module -p lower-to-aten -o %t.aten && filecheck %s --check-prefix ATEN < %t.aten
# RUN: tsopt --split-input-file %t.aten -p lower-to-tensor -o %t.tensor && filecheck %s --check-prefix TENSOR < %t.tensor
# RUN: tsopt --split-input-file %t.tensor -p lower-to-loops -o %t.loops && filecheck %s --check-prefix LOOPS < %t.loops
# RUN: tsopt --split-input-file %t.loops -p lower-to-llvm -o %t.llvm && filecheck %s --check-prefix LLVM < %t.llvm
# RUN: tsopt --split-input-file %t.llvm --emit llvm | filecheck %s --check-prefix TEXT

import numpy as np


# MODULE: prim.if({{.*}}) : !prim.union<!prim.str, !prim.int>
# ATEN:   %[[BOXED:\w+]] = rt.box {{.*}} : !prim.union<!prim.int, !prim.str>
# ATEN:   cf.br ^{{\w+}}(%[[BOXED]] :
# TENSOR: ^{{\w+}}(%{{\w+}}: !prim.union<!prim.int, !prim.str>):
# LOOPS:  ^{{\w+}}(%[[EITHER:\w+]]: !prim.union<!prim.int, !prim.str>):
# LOOPS:  rt.release(%[[EITHER]])
# LLVM:   ^{{\w+}}(%{{\w+}}: !llvm.struct<(i64, i64)>):
# TEXT:   phi {{.*}}i64, i64
def union(x):
    n = x.item()
    return "many" if n > 3 else 0


# MODULE: prim.loop(
# MODULE: prim.mod(
# MODULE: prim.break(
# MODULE: prim.continue(
# ATEN:   ^[[HEAD:\w+]](%{{\w+}}: index):
# ATEN:   aten.scalar {{.*}}a0 % 7
# ATEN:   cf.cond_br
# ATEN:   rt.poll
# ATEN:   cf.br ^[[HEAD]](
# TENSOR: ^[[HEAD:\w+]](%{{\w+}}: index):
# TENSOR: cf.br ^[[HEAD]](
# LOOPS:  ^[[HEAD:\w+]](%{{\w+}}: index):
# LOOPS:  arith.cmpi eq
# LOOPS:  cf.br ^[[HEAD]](
# LLVM:   ^[[HEAD:\w+]](%{{\w+}}: i64):
# LLVM:   llvm.sadd.with.overflow
# LLVM:   llvm.br ^[[HEAD]](
# TEXT:   phi i64
def loop_with_break(x):
    n = x.item()
    while n < 1000:
        if n % 7 == 0:
            break
        n += 3
    return n


# MODULE: prim.constant builtin<"ValueError">
# MODULE: prim.raise(
# ATEN:   %[[MESSAGE:\w+]] = rt.string "negative"
# ATEN:   rt.raise "ValueError" (%[[MESSAGE]],
# TENSOR: rt.raise "ValueError"
# LOOPS:  rt.raise "ValueError"
# LLVM:   llvm.call @ts.calls.throw(
# TEXT:   call {{.*}}ts.calls.throw
def exception(x):
    if x.item() < 0:
        raise ValueError("negative")


# MODULE: %column = prim.getitem(%x,
# MODULE: prim.iadd(%column,
# ATEN:   %[[X:\w+]] = rt.input "x" : !aten.tensor<16x4xf32, numpy>
# ATEN:   aten.write "numpy.operator.add_", {{.*}}True, i0, 1"> (%[[X]]
# ATEN:   aten.view {{.*}} (%[[X]]) : !aten.tensor<16xf32, strides [4], numpy>
# TENSOR: %[[X:\w+]] = rt.input "x" : !aten.tensor<16x4xf32, numpy>
# TENSOR: aten.launch @{{\w+}}, "numpy.operator.add_" (%[[X]])
# TENSOR: aten.view {{.*}} (%[[X]])
# TENSOR: kernel.update
# LOOPS:  rt.call "tensors.view"
# LLVM:   llvm.call @ts.tensors.view(
# TEXT:   call {{.*}}ts.tensors.view
def view(x):
    column = x[:, 1]
    column += 1
    return column


number = np.ones(1, np.int64)
examples = [(union, number), (loop_with_break, number), (exception, number), (view, np.ones((16, 4), np.float32))]
