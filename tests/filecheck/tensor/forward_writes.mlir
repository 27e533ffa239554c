// RUN: tsopt --split-input-file %s -p forward-writes | filecheck %s

// CHECK:     aten.compute "relu_"
// CHECK-NOT: aten.write
// CHECK:     func.return
func.func @main() {
  %x = rt.input "x" : !aten.tensor<64xf32>
  %y = aten.compute "exp", #aten.formula<"a0: f32[]; i0 < 64; exp(a0[i0])"> (%x) : !aten.tensor<64xf32>
  aten.write "relu_", #aten.formula<"a0: f32[]; i0 < 64; maximum(a0[i0], f32(0.0)), True, i0"> (%y)
  %result = rt.box 9 (%y) : !prim.any
  rt.store "result" (%result)
  func.return
}

// -----

// The caller sees its argument, so this write stays.
// CHECK: aten.write "relu_", {{.*}} (%x)
func.func @main() {
  %x = rt.input "x" : !aten.tensor<64xf32>
  aten.write "relu_", #aten.formula<"a0: f32[]; i0 < 64; maximum(a0[i0], f32(0.0)), True, i0"> (%x)
  func.return
}
