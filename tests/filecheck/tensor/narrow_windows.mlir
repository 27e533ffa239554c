// RUN: tsopt %s -p narrow-windows | filecheck %s

// On a single frame only the middle of the filter is ever used. Zeros that are not a convolution's own are multiplied.
func.func @main() {
  %x = rt.input "x" : !aten.tensor<4x512x1xf32>
  %w = rt.input "w" : !aten.tensor<64x512x3xf32>
  %y = aten.compute "conv1d", #aten.formula<"a0: f32[], a1: f32[]; i0 < 4, i1 < 64; sum([i2 < 3, i3 < 512], masked(a0[i0, i3, i2 - 1], ~((i2 - 1) < 0) & ((i2 - 1) < 1), f32(-0.0)) * a1[i1, i3, i2])"> (%x, %w) : !aten.tensor<4x64xf32>
  %z = aten.compute "pad+sum", #aten.formula<"a0: f32[], a1: f32[]; i0 < 4, i1 < 64; sum([i2 < 3, i3 < 512], masked(a0[i0, i3, i2 - 1], ~((i2 - 1) < 0) & ((i2 - 1) < 1), f32(0.0)) * a1[i1, i3, i2])"> (%x, %w) : !aten.tensor<4x64xf32>
  func.return
}
// CHECK:      %y = aten.compute "conv1d", {{.*}}; i0 < 4, i1 < 64; sum([i2 < 512], a0[i0, i2, 0] * a1[i1, i2, 1])"> (%x, %w)
// CHECK-NEXT: %z = aten.compute "pad+sum", {{.*}} sum([i2 < 3, i3 < 512], masked(
