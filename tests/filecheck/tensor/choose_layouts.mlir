// RUN: tsopt %s -p choose-layouts | filecheck %s

// Between two convolutions the channels come last. The result keeps the order that the caller expects.
func.func @convolutions() {
  %x = rt.input "x" : !aten.tensor<1x32x16x16xf32>
  %w = rt.input "w" : !aten.tensor<64x32x3x3xf32>
  %v = rt.input "v" : !aten.tensor<32x64x3x3xf32>
  %y = aten.compute "conv2d", #aten.formula<"a0: f32[], a1: f32[]; i0 < 1, i1 < 64, i2 < 14, i3 < 14; sum([i4 < 3, i5 < 3, i6 < 32], a0[0, i6, i2 + i4, i3 + i5] * a1[i1, i6, i4, i5])"> (%x, %w) : !aten.tensor<1x64x14x14xf32>
  %z = aten.compute "conv2d", #aten.formula<"a0: f32[], a1: f32[]; i0 < 1, i1 < 32, i2 < 12, i3 < 12; sum([i4 < 3, i5 < 3, i6 < 64], a0[0, i6, i2 + i4, i3 + i5] * a1[i1, i6, i4, i5])"> (%y, %v) : !aten.tensor<1x32x12x12xf32>
  %result = rt.box 9 (%z) : !prim.any
  rt.store "result" (%result)
  func.return
}
// CHECK-LABEL: func.func @convolutions() {
// CHECK:       rt.input "v"
// CHECK-NEXT:  %y = aten.compute "conv2d", {{.*}}; i0 < 1, i1 < 64, i2 < 14, i3 < 14; sum([i4 < 3, i5 < 3, i6 < 32], a0[0, i6, i2 + i4, i3 + i5] * a1[i1, i6, i4, i5])"> (%x, %w) : !aten.tensor<1x64x14x14xf32, order [0, 2, 3, 1]>
// CHECK-NEXT:  %z = aten.compute "conv2d", {{.*}}; i0 < 1, i1 < 32, i2 < 12, i3 < 12; sum([i4 < 3, i5 < 3, i6 < 64], a0[0, i6, i2 + i4, i3 + i5] * a1[i1, i6, i4, i5])"> (%y, %v) : !aten.tensor<1x32x12x12xf32>
// CHECK-NEXT:  %result = rt.box 9 (%z) : !prim.any

// An elementwise kernel follows its input.
func.func @follows() {
  %x = rt.input "x" : !aten.tensor<32x64xf32, order [1, 0]>
  %y = aten.compute "exp", #aten.formula<"a0: f32[]; i0 < 32, i1 < 64; exp(a0[i0, i1])"> (%x) : !aten.tensor<32x64xf32>
  func.return
}
// CHECK-LABEL: func.func @follows() {
// CHECK:       rt.input "x"
// CHECK-NEXT:  %y = aten.compute "exp", {{.*}}; i0 < 32, i1 < 64; exp(a0[i0, i1])"> (%x) : !aten.tensor<32x64xf32, order [1, 0]>
// CHECK-NEXT:  func.return

// Three channels do not fill a vector, so the input of this convolution stays as it is.
func.func @few_channels() {
  %x = rt.input "x" : !aten.tensor<1x3x16x16xf32>
  %w = rt.input "w" : !aten.tensor<64x3x3x3xf32>
  %y = aten.compute "exp", #aten.formula<"a0: f32[]; i0 < 1, i1 < 3, i2 < 16, i3 < 16; exp(a0[0, i1, i2, i3])"> (%x) : !aten.tensor<1x3x16x16xf32>
  %z = aten.compute "conv2d", #aten.formula<"a0: f32[], a1: f32[]; i0 < 1, i1 < 64, i2 < 14, i3 < 14; sum([i4 < 3, i5 < 3, i6 < 3], a0[0, i6, i2 + i4, i3 + i5] * a1[i1, i6, i4, i5])"> (%y, %w) : !aten.tensor<1x64x14x14xf32>
  %result = rt.box 9 (%z) : !prim.any
  rt.store "result" (%result)
  func.return
}
// CHECK-LABEL: func.func @few_channels() {
// CHECK:       rt.input "w"
// CHECK-NEXT:  %y = aten.compute "exp", {{.*}}; i0 < 1, i1 < 3, i2 < 16, i3 < 16; exp(a0[0, i1, i2, i3])"> (%x) : !aten.tensor<1x3x16x16xf32>
// CHECK-NEXT:  %z = aten.compute "conv2d", {{.*}}; i0 < 1, i1 < 64, i2 < 14, i3 < 14; sum([i4 < 3, i5 < 3, i6 < 3], a0[0, i6, i2 + i4, i3 + i5] * a1[i1, i6, i4, i5])"> (%y, %w) : !aten.tensor<1x64x14x14xf32>
// CHECK-NEXT:  %result = rt.box 9 (%z) : !prim.any
