// RUN: tsopt --split-input-file %s -p hoist-frozen | filecheck %s

// Both statements on the weight move, and only the last result gets a slot.
func.func @main() {
  %x = rt.input "x" : !aten.tensor<64xf32>
  %w = rt.input "w", frozen : !aten.tensor<64xf32>
  %t = aten.compute "exp", #aten.formula<"a0: f32[]; i0 < 64; exp(a0[i0])"> (%w) : !aten.tensor<64xf32>
  %scale = aten.compute "neg", #aten.formula<"a0: f32[]; i0 < 64; neg(a0[i0])"> (%t) : !aten.tensor<64xf32>
  %y = aten.compute "mul", #aten.formula<"a0: f32[], a1: f32[]; i0 < 64; a0[i0] * a1[i0]"> (%x, %scale) : !aten.tensor<64xf32>
  %result = rt.box 9 (%y) : !prim.any
  rt.store "result" (%result)
  func.return
}
// CHECK:       func.func @main() {
// CHECK-NEXT:  %scale = rt.input "[[SLOT:constant \w+]]", frozen : !aten.tensor<64xf32>
// CHECK:       rt.input "w"
// CHECK-NEXT:  %y = aten.compute "mul", {{.*}}; i0 < 64; a0[i0] * a1[i0]"> (%x, %scale) : !aten.tensor<64xf32>
// CHECK-NEXT:  %result = rt.box 9 (%y) : !prim.any
// CHECK:       func.func @initialize() {
// CHECK-NEXT:  %[[INPUT:\w+]] = rt.input "w", frozen : !aten.tensor<64xf32>
// CHECK-NEXT:  %[[EXP:\w+]] = aten.compute "exp", {{.*}}; i0 < 64; exp(a0[i0])"> (%[[INPUT]]) : !aten.tensor<64xf32>
// CHECK-NEXT:  %[[NEG:\w+]] = aten.compute "neg", {{.*}}; i0 < 64; neg(a0[i0])"> (%[[EXP]]) : !aten.tensor<64xf32>
// CHECK-NEXT:  %[[BOX:\w+]] = rt.box {{[0-9]+}} (%[[NEG]]) : !prim.any
// CHECK-NEXT:  rt.store "[[SLOT]]" (%[[BOX]])
// CHECK-NEXT:  func.return

// -----

// The program writes to this weight, so it is not frozen after all.
func.func @main() {
  %x = rt.input "x" : !aten.tensor<64xf32>
  %w = rt.input "w", frozen : !aten.tensor<64xf32>
  %scale = aten.compute "exp", #aten.formula<"a0: f32[]; i0 < 64; exp(a0[i0])"> (%w) : !aten.tensor<64xf32>
  aten.write "zero_", #aten.formula<"a0: f32[]; i0 < 64; f32(0.0), True, i0"> (%w)
  %y = aten.compute "mul", #aten.formula<"a0: f32[], a1: f32[]; i0 < 64; a0[i0] * a1[i0]"> (%x, %scale) : !aten.tensor<64xf32>
  %result = rt.box 9 (%y) : !prim.any
  rt.store "result" (%result)
  func.return
}
// CHECK:       builtin.module attributes {rt.interface = #rt.interface<thawed = ["w"]>} {
// CHECK-NEXT:  func.func @main() {
// CHECK:       rt.input "w"
// CHECK-NEXT:  %scale = aten.compute "exp", {{.*}}; i0 < 64; exp(a0[i0])"> (%w) : !aten.tensor<64xf32>
// CHECK-NEXT:  aten.write "zero_", {{.*}}; i0 < 64; f32(0.0), True, i0"> (%w)
// CHECK-NEXT:  %y = aten.compute "mul", {{.*}}; i0 < 64; a0[i0] * a1[i0]"> (%x, %scale) : !aten.tensor<64xf32>
// CHECK-NEXT:  %result = rt.box 9 (%y) : !prim.any
// CHECK-NOT:   @initialize
