// RUN: tsopt %s -p choose-layouts | filecheck %s

// Between two convolutions the channels come last. The result keeps the order that the caller expects.
// CHECK: aten.compute "first", {{.*}} : !aten.tensor<1x64x14x14xf32, order [0, 2, 3, 1]>
// CHECK: aten.compute "second", {{.*}} : !aten.tensor<1x32x12x12xf32>
func.func @main() {
  %x = rt.input "x" : !aten.tensor<1x32x16x16xf32>
  %w = rt.input "w" : !aten.tensor<64x32x3x3xf32>
  %v = rt.input "v" : !aten.tensor<32x64x3x3xf32>
  %y = aten.compute "first", #aten.formula<"a0: f32[], a1: f32[]; i0 < 1, i1 < 64, i2 < 14, i3 < 14; sum([i4 < 3, i5 < 3, i6 < 32], a0[0, i6, i2 + i4, i3 + i5] * a1[i1, i6, i4, i5])"> (%x, %w) : !aten.tensor<1x64x14x14xf32>
  %z = aten.compute "second", #aten.formula<"a0: f32[], a1: f32[]; i0 < 1, i1 < 32, i2 < 12, i3 < 12; sum([i4 < 3, i5 < 3, i6 < 64], a0[0, i6, i2 + i4, i3 + i5] * a1[i1, i6, i4, i5])"> (%y, %v) : !aten.tensor<1x32x12x12xf32>
  %result = rt.box 9 (%z) : !prim.any
  rt.store "result" (%result)
  func.return
}
