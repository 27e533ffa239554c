// RUN: tsopt %s -p hoist-frozen | filecheck %s

// CHECK:     func.func @main
// CHECK:     rt.input "[[SLOT:constant [^"]*]]", frozen
// CHECK-NOT: "exp"
// CHECK:     aten.compute "mul"
// CHECK:     @initialize
// CHECK:     aten.compute "exp"
// CHECK:     rt.store "[[SLOT]]"
func.func @main() {
  %x = rt.input "x" : !aten.tensor<64xf32>
  %w = rt.input "w", frozen : !aten.tensor<64xf32>
  %scale = aten.compute "exp", #aten.formula<"a0: f32[]; i0 < 64; exp(a0[i0])"> (%w) : !aten.tensor<64xf32>
  %y = aten.compute "mul", #aten.formula<"a0: f32[], a1: f32[]; i0 < 64; a0[i0] * a1[i0]"> (%x, %scale) : !aten.tensor<64xf32>
  %result = rt.box 9 (%y) : !prim.any
  rt.store "result" (%result)
  func.return
}
