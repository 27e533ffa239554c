// RUN: tsopt --split-input-file %s -p outline-kernels,convert-linalg-to-loops,plan-memory,convert-aten-to-runtime | filecheck %s

// CHECK:     %[[SIZE:\w+]] = rt.layout 0 (%x)
// CHECK:     rt.numbers {{.*}} (%[[SIZE]])
// CHECK:     %[[NEW:\w+]] = rt.call "tensors.new"
// CHECK:     %[[MEMORY:\w+]] = rt.buffer 0 (%[[NEW]])
// CHECK:     func.call @{{\w+}}(%[[MEMORY]],
// CHECK-NOT: aten.launch
func.func @main() {
  %x = rt.input "x" : !aten.tensor<?xf32>
  %n = aten.dimension_size 0 (%x) : index
  %y = aten.compute "neg", #aten.formula<"a0: size, a1: f32[]; i0 < a0; neg(a1[i0])"> (%n, %x) : !aten.tensor<?xf32>
  %result = rt.box 9 (%y) : !prim.any
  rt.store "result" (%result)
  func.return
}

// -----

// An arena that grows with a size is offered room on the stack.
// CHECK: %[[ROOM:\w+]] = memref.alloca
// CHECK: rt.call "tensors.arena"{{.*}}%[[ROOM]]
func.func @main() {
  %x = rt.input "x" : !aten.tensor<?x16xf32>
  %n = aten.dimension_size 0 (%x) : index
  %a = aten.compute "neg", #aten.formula<"a0: f32[], a1: size; i0 < a1, i1 < 16; -a0[i0, i1]"> (%x, %n) : !aten.tensor<?x16xf32>
  %y = aten.compute "neg", #aten.formula<"a0: f32[], a1: size; i0 < a1, i1 < 16; -a0[i0, i1]"> (%a, %n) : !aten.tensor<?x16xf32>
  %result = rt.box 9 (%y) : !prim.any
  rt.store "result" (%result)
  func.return
}
