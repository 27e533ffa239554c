// RUN: tsopt --split-input-file %s -p hoist-from-loops | filecheck %s

// CHECK:      aten.compute "exp"
// CHECK-NEXT: cf.br
// CHECK:      aten.compute "mul"
func.func @main() {
  %x = rt.input "x" : !aten.tensor<64xf32>
  %again = rt.input "again" : i1
  %w = rt.input "w" : !aten.tensor<64xf32>
  cf.br ^loop(%x : !aten.tensor<64xf32>)
^loop(%carried: !aten.tensor<64xf32>):
  %scale = aten.compute "exp", #aten.formula<"a0: f32[]; i0 < 64; exp(a0[i0])"> (%w) : !aten.tensor<64xf32>
  %y = aten.compute "mul", #aten.formula<"a0: f32[], a1: f32[]; i0 < 64; a0[i0] * a1[i0]"> (%carried, %scale) : !aten.tensor<64xf32>
  cf.cond_br %again, ^loop(%y : !aten.tensor<64xf32>), ^end
^end:
  %result = rt.box 9 (%y) : !prim.any
  rt.store "result" (%result)
  func.return
}

// -----

// What the loop changes is read again in each turn.
// CHECK: cf.br
// CHECK: aten.compute "exp"
func.func @main() {
  %x = rt.input "x" : !aten.tensor<64xf32>
  %again = rt.input "again" : i1
  cf.br ^loop
^loop:
  %y = aten.compute "exp", #aten.formula<"a0: f32[]; i0 < 64; exp(a0[i0])"> (%x) : !aten.tensor<64xf32>
  aten.write "copy_", #aten.formula<"a0: f32[], a1: f32[]; i0 < 64; a1[i0], True, i0"> (%x, %y)
  cf.cond_br %again, ^loop, ^end
^end:
  func.return
}
