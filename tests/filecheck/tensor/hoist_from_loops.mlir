// RUN: tsopt %s -p hoist-from-loops | filecheck %s

// The weight is the same in every iteration. What is carried round the loop is not.
func.func @fixed() {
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
// CHECK-LABEL: func.func @fixed() {
// CHECK:       rt.input "w"
// CHECK-NEXT:  %scale = aten.compute "exp", {{.*}}; i0 < 64; exp(a0[i0])"> (%w) : !aten.tensor<64xf32>
// CHECK-NEXT:  cf.br ^loop(%x : !aten.tensor<64xf32>)
// CHECK-NEXT:  ^loop(%carried: !aten.tensor<64xf32>):
// CHECK-NEXT:  %y = aten.compute "mul", {{.*}}; i0 < 64; a0[i0] * a1[i0]"> (%carried, %scale) : !aten.tensor<64xf32>
// CHECK-NEXT:  cf.cond_br %again, ^loop(%y : !aten.tensor<64xf32>), ^end
// CHECK-NEXT:  ^end:
// CHECK-NEXT:  %result = rt.box 9 (%y) : !prim.any

// What the loop changes is read again in each iteration.
func.func @changed() {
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
// CHECK-LABEL: func.func @changed() {
// CHECK:       rt.input "again"
// CHECK-NEXT:  cf.br ^loop
// CHECK-NEXT:  ^loop:
// CHECK-NEXT:  %y = aten.compute "exp", {{.*}}; i0 < 64; exp(a0[i0])"> (%x) : !aten.tensor<64xf32>
// CHECK-NEXT:  aten.write "copy_", {{.*}}; i0 < 64; a1[i0], True, i0"> (%x, %y)
// CHECK-NEXT:  cf.cond_br %again, ^loop, ^end
// CHECK-NEXT:  ^end:
// CHECK-NEXT:  func.return
