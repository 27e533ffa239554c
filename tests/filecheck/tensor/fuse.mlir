// RUN: tsopt --split-input-file %s -p fuse | filecheck %s

// CHECK:      rt.input "w"
// CHECK-NEXT: aten.compute "conv2d+relu", {{.*}}maximum(sum({{.*}} (%x, %w)
// CHECK-NEXT: rt.box
func.func @main() {
  %x = rt.input "x" : !aten.tensor<1x32x16x16xf32>
  %w = rt.input "w" : !aten.tensor<64x32x3x3xf32>
  %y = aten.compute "conv2d", #aten.formula<"a0: f32[], a1: f32[]; i0 < 1, i1 < 64, i2 < 14, i3 < 14; sum([i4 < 3, i5 < 3, i6 < 32], a0[0, i6, i2 + i4, i3 + i5] * a1[i1, i6, i4, i5])"> (%x, %w) : !aten.tensor<1x64x14x14xf32>
  %z = aten.compute "relu", #aten.formula<"a0: f32[]; i0 < 1, i1 < 64, i2 < 14, i3 < 14; maximum(a0[0, i1, i2, i3], f32(0.0))"> (%y) : !aten.tensor<1x64x14x14xf32>
  %result = rt.box 9 (%z) : !prim.any
  rt.store "result" (%result)
  func.return
}

// -----

// Nothing is fused across a write to what it reads.
// CHECK:      aten.compute "exp"
// CHECK-NEXT: aten.write "zero_"
// CHECK-NEXT: aten.compute "relu"
func.func @main() {
  %x = rt.input "x" : !aten.tensor<64xf32>
  %y = aten.compute "exp", #aten.formula<"a0: f32[]; i0 < 64; exp(a0[i0])"> (%x) : !aten.tensor<64xf32>
  aten.write "zero_", #aten.formula<"a0: f32[]; i0 < 64; f32(0.0), True, i0"> (%x)
  %z = aten.compute "relu", #aten.formula<"a0: f32[]; i0 < 64; maximum(a0[i0], f32(0.0))"> (%y) : !aten.tensor<64xf32>
  %result = rt.box 9 (%z) : !prim.any
  rt.store "result" (%result)
  func.return
}
