// RUN: tsopt %s -p outline-kernels,convert-linalg-to-loops,convert-aten-to-runtime | filecheck %s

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
