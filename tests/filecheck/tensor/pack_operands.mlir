// RUN: tsopt %s -p pack-operands | filecheck %s

// The weight is copied into panels of columns, and the product reads the copy.
func.func @panels() {
  %x = rt.input "x" : !aten.tensor<96x128xf32>
  %w = rt.input "w" : !aten.tensor<256x128xf32>
  %y = aten.compute "linear", #aten.formula<"a0: f32[], a1: f32[]; i0 < 96, i1 < 256; sum([i2 < 128], a0[i0, i2] * a1[i1, i2])"> (%x, %w) : !aten.tensor<96x256xf32>
  %result = rt.box 9 (%y) : !prim.any
  rt.store "result" (%result)
  func.return
}
// CHECK-LABEL: func.func @panels() {
// CHECK:       rt.input "w"
// CHECK-NEXT:  %[[PACK:\w+]] = aten.compute "linear:pack", {{.*}}; i0 < 16, i1 < 128, i2 < 16; a0[16 * i0 + i2, i1]"> (%w) : !aten.tensor<16x128x16xf32>
// CHECK-NEXT:  %y = aten.allocate {{.*}}; i0 < 96, i1 < 256; "> () : !aten.tensor<96x256xf32>
// CHECK-NEXT:  aten.write "linear", {{.*}}; i0 < 96, i1 < 16, i2 < 16; sum([i3 < 128], a1[i0, i3] * a2[i1, i3, i2]), True, i0, 16 * i1 + i2"> (%y, %x, %[[PACK]])
// CHECK-NEXT:  %result = rt.box 9 (%y) : !prim.any

// The last panel is filled up with zeros, and its missing columns are not stored.
func.func @last_panel() {
  %x = rt.input "x" : !aten.tensor<96x128xf32>
  %w = rt.input "w" : !aten.tensor<30x128xf32>
  %y = aten.compute "linear", #aten.formula<"a0: f32[], a1: f32[]; i0 < 96, i1 < 30; sum([i2 < 128], a0[i0, i2] * a1[i1, i2])"> (%x, %w) : !aten.tensor<96x30xf32>
  %result = rt.box 9 (%y) : !prim.any
  rt.store "result" (%result)
  func.return
}
// CHECK-LABEL: func.func @last_panel() {
// CHECK:       rt.input "w"
// CHECK-NEXT:  %[[PACK:\w+]] = aten.compute "linear:pack", {{.*}}; i0 < 2, i1 < 128, i2 < 16; masked(a0[16 * i0 + i2, i1], (16 * i0 + i2) < 30, f32(0.0))"> (%w) : !aten.tensor<2x128x16xf32>
// CHECK-NEXT:  %y = aten.allocate {{.*}}; i0 < 96, i1 < 30; "> () : !aten.tensor<96x30xf32>
// CHECK-NEXT:  aten.write "linear", {{.*}}; i0 < 96, i1 < 2, i2 < 16; sum([i3 < 128], a1[i0, i3] * a2[i1, i3, i2]), (16 * i1 + i2) < 30, i0, 16 * i1 + i2"> (%y, %x, %[[PACK]])
// CHECK-NEXT:  %result = rt.box 9 (%y) : !prim.any

// The left side is copied too, if its depth is not innermost and its terms lie far apart.
func.func @transposed() {
  %x = rt.input "x" : !aten.tensor<384x128xf32, order [1, 0]>
  %w = rt.input "w" : !aten.tensor<256x128xf32>
  %y = aten.compute "linear", #aten.formula<"a0: f32[], a1: f32[]; i0 < 384, i1 < 256; sum([i2 < 128], a0[i0, i2] * a1[i1, i2])"> (%x, %w) : !aten.tensor<384x256xf32>
  %result = rt.box 9 (%y) : !prim.any
  rt.store "result" (%result)
  func.return
}
// CHECK-LABEL: func.func @transposed() {
// CHECK:       rt.input "w"
// CHECK-NEXT:  %[[TRANSPOSE:\w+]] = aten.compute "linear:transpose", {{.*}}; i0 < 384, i1 < 128; a0[i0, i1]"> (%x) : !aten.tensor<384x128xf32>
// CHECK-NEXT:  %[[PACK:\w+]] = aten.compute "linear:pack", {{.*}}; i0 < 16, i1 < 128, i2 < 16; a0[16 * i0 + i2, i1]"> (%w) : !aten.tensor<16x128x16xf32>
// CHECK-NEXT:  %y = aten.allocate {{.*}}; i0 < 384, i1 < 256; "> () : !aten.tensor<384x256xf32>
// CHECK-NEXT:  aten.write "linear", {{.*}}; i0 < 384, i1 < 16, i2 < 16; sum([i3 < 128], a1[i0, i3] * a2[i1, i3, i2]), True, i0, 16 * i1 + i2"> (%y, %[[TRANSPOSE]], %[[PACK]])
// CHECK-NEXT:  %result = rt.box 9 (%y) : !prim.any

// With few channels the border is copied into the input, so that the product needs no mask.
func.func @padded() {
  %x = rt.input "x" : !aten.tensor<1x3x64xf32>
  %w = rt.input "w", frozen : !aten.tensor<16x3x3xf32>
  %y = aten.compute "conv1d", #aten.formula<"a0: f32[], a1: f32[]; i0 < 1, i1 < 16, i2 < 64; sum([i3 < 3, i4 < 3], masked(a0[0, i4, i2 + i3 - 1], (0 <= i2 + i3 - 1) & (i2 + i3 - 1 < 64), f32(0.0)) * a1[i1, i4, i3])"> (%x, %w) : !aten.tensor<1x16x64xf32>
  %result = rt.box 9 (%y) : !prim.any
  rt.store "result" (%result)
  func.return
}
// CHECK-LABEL: func.func @padded() {
// CHECK:       rt.input "w"
// CHECK-NEXT:  %[[PAD:\w+]] = aten.compute "conv1d:pad", {{.*}}; i0 < 1, i1 < 3, i2 < 66; masked(a0[0, i1, i2 - 1], ~((i2 - 1) < 0) & ((i2 - 1) < 64), f32(0.0))"> (%x) : !aten.tensor<1x3x66xf32>
// CHECK-NEXT:  %[[PACK:\w+]] = aten.compute "conv1d:pack", {{.*}}; i0 < 1, i1 < 3, i2 < 3, i3 < 16; a0[i3, i2, i1]"> (%w) : !aten.tensor<1x3x3x16xf32>
// CHECK-NEXT:  %y = aten.allocate {{.*}}; i0 < 1, i1 < 16, i2 < 64; "> () : !aten.tensor<1x16x64xf32>
// CHECK-NEXT:  aten.write "conv1d", {{.*}}; i0 < 1, i1 < 64, i2 < 1, i3 < 16; sum([i5 < 3, i4 < 3], a1[0, i4, i1 + i5] * a2[0, i5, i4, i3]), True, 0, i3, i1"> (%y, %[[PAD]], %[[PACK]])
// CHECK-NEXT:  %result = rt.box 9 (%y) : !prim.any

// Few rows do not pay for packing a weight that may change. They run as dot products on it as it is.
func.func @few_rows() {
  %x = rt.input "x" : !aten.tensor<16x128xf32>
  %w = rt.input "w" : !aten.tensor<256x128xf32>
  %y = aten.compute "linear", #aten.formula<"a0: f32[], a1: f32[]; i0 < 16, i1 < 256; sum([i2 < 128], a0[i0, i2] * a1[i1, i2])"> (%x, %w) : !aten.tensor<16x256xf32>
  %result = rt.box 9 (%y) : !prim.any
  rt.store "result" (%result)
  func.return
}
// CHECK-LABEL: func.func @few_rows() {
// CHECK:       rt.input "w"
// CHECK-NEXT:  %y = aten.compute "linear", {{.*}}; i0 < 16, i1 < 256; sum([i2 < 128], a0[i0, i2] * a1[i1, i2])"> (%x, %w) : !aten.tensor<16x256xf32>
// CHECK-NEXT:  %result = rt.box 9 (%y) : !prim.any

// Few windows are gathered in the order of the weight, so that each filter is one dot product.
func.func @few_windows() {
  %x = rt.input "x" : !aten.tensor<64x4xf32>
  %w = rt.input "w" : !aten.tensor<32x64x3xf32>
  %y = aten.compute "conv1d", #aten.formula<"a0: f32[], a1: f32[]; i0 < 32, i1 < 2; sum([i2 < 3, i3 < 64], a0[i3, i1 + i2] * a1[i0, i3, i2])"> (%x, %w) : !aten.tensor<32x2xf32>
  %result = rt.box 9 (%y) : !prim.any
  rt.store "result" (%result)
  func.return
}
// CHECK-LABEL: func.func @few_windows() {
// CHECK:       rt.input "w"
// CHECK-NEXT:  %[[WINDOWS:\w+]] = aten.compute "conv1d:windows", {{.*}}; i0 < 2, i1 < 64, i2 < 3; a0[i1, i0 + i2]"> (%x) : !aten.tensor<2x64x3xf32>
// CHECK-NEXT:  %y = aten.compute "conv1d", {{.*}}; i0 < 32, i1 < 2; sum([i2 < 192], a0[i1, i2 // 3, i2 % 3] * a1[i0, i2 // 3, i2 % 3])"> (%[[WINDOWS]], %w) : !aten.tensor<32x2xf32>
// CHECK-NEXT:  %result = rt.box 9 (%y) : !prim.any

// Two columns cannot fill a vector, so the weight is copied for dot products.
func.func @few_columns() {
  %x = rt.input "x" : !aten.tensor<96x128xf32>
  %w = rt.input "w" : !aten.tensor<128x2xf32>
  %y = aten.compute "mm", #aten.formula<"a0: f32[], a1: f32[]; i0 < 96, i1 < 2; sum([i2 < 128], a0[i0, i2] * a1[i2, i1])"> (%x, %w) : !aten.tensor<96x2xf32>
  %result = rt.box 9 (%y) : !prim.any
  rt.store "result" (%result)
  func.return
}
// CHECK-LABEL: func.func @few_columns() {
// CHECK:       rt.input "w"
// CHECK-NEXT:  %[[PACK:\w+]] = aten.compute "mm:pack", {{.*}}; i0 < 2, i1 < 128; a0[i1, i0]"> (%w) : !aten.tensor<2x128xf32>
// CHECK-NEXT:  %y = aten.compute "mm", {{.*}}; i0 < 96, i1 < 2; sum([i2 < 128], a0[i0, i2] * a1[i1, i2])"> (%x, %[[PACK]]) : !aten.tensor<96x2xf32>
// CHECK-NEXT:  %result = rt.box 9 (%y) : !prim.any

// Any other kernel gets a copy of an operand that it reads often and with a stride.
func.func @reused() {
  %x = rt.input "x" : !aten.tensor<64x32xf32>
  %w = rt.input "w" : !aten.tensor<32x2xf32>
  %y = aten.compute "mul", #aten.formula<"a0: f32[], a1: f32[]; i0 < 64, i1 < 32; a0[i0, i1] * a1[i1, 1]"> (%x, %w) : !aten.tensor<64x32xf32>
  %result = rt.box 9 (%y) : !prim.any
  rt.store "result" (%result)
  func.return
}
// CHECK-LABEL: func.func @reused() {
// CHECK:       rt.input "w"
// CHECK-NEXT:  %[[PACK:\w+]] = aten.compute "mul:pack", {{.*}}; i0 < 32; a0[i0, 1]"> (%w) : !aten.tensor<32xf32>
// CHECK-NEXT:  %y = aten.compute "mul", {{.*}}; i0 < 64, i1 < 32; a0[i0, i1] * a1[i1]"> (%x, %[[PACK]]) : !aten.tensor<64x32xf32>
// CHECK-NEXT:  %result = rt.box 9 (%y) : !prim.any

// Rows that lie side by side are read as they are.
func.func @adjacent_rows() {
  %x = rt.input "x" : !aten.tensor<96x128xf32, order [1, 0]>
  %w = rt.input "w" : !aten.tensor<256x128xf32>
  %y = aten.compute "linear", #aten.formula<"a0: f32[], a1: f32[]; i0 < 96, i1 < 256; sum([i2 < 128], a0[i0, i2] * a1[i1, i2])"> (%x, %w) : !aten.tensor<96x256xf32>
  %result = rt.box 9 (%y) : !prim.any
  rt.store "result" (%result)
  func.return
}
// CHECK-LABEL: func.func @adjacent_rows() {
// CHECK:       %[[V0:\w+]] = aten.compute "linear:pack", {{.*}}; i0 < 16, i1 < 128, i2 < 16; a0[16 * i0 + i2, i1]"> (%w) : !aten.tensor<16x128x16xf32>
// CHECK-NEXT:  %y = aten.allocate {{.*}}; i0 < 96, i1 < 256; "> () : !aten.tensor<96x256xf32>
// CHECK-NEXT:  aten.write "linear", {{.*}}; i0 < 96, i1 < 16, i2 < 16; sum([i3 < 128], a1[i0, i3] * a2[i1, i3, i2]), True, i0, 16 * i1 + i2"> (%y, %x, %[[V0]])
// CHECK-NEXT:  %result = rt.box 9 (%y) : !prim.any
// CHECK-NEXT:  rt.store "result" (%result)
// CHECK-NEXT:  func.return

// The weights of a depthwise convolution lie in panels of 32 channels.
func.func @depthwise() {
  %x = rt.input "x" : !aten.tensor<1x96x16xf32, order [0, 2, 1]>
  %w = rt.input "w", frozen : !aten.tensor<96x1x3xf32>
  %y = aten.compute "conv1d", #aten.formula<"a0: f32[], a1: f32[]; i0 < 1, i1 < 96, i2 < 14; sum([i3 < 3], a0[0, i1, i2 + i3] * a1[i1, 0, i3])"> (%x, %w) : !aten.tensor<1x96x14xf32, order [0, 2, 1]>
  func.return
}
// CHECK-LABEL: func.func @depthwise() {
// CHECK:       aten.compute "conv1d:pack", {{.*}}; i0 < 3, i1 < 3, i2 < 32; a0[32 * i0 + i2, 0, i1]"> (%w)
// CHECK:       aten.write "conv1d", {{.*}}; i0 < 1, i1 < 14, i2 < 3, i3 < 32; sum([i4 < 3], a1[0, 32 * i2 + i3, i1 + i4] * a2[i2, i4, i3])

// In narrow groups the sum runs along the window last, for one vector of filters.
func.func @grouped() {
  %x = rt.input "x" : !aten.tensor<1x64x16xf32, order [0, 2, 1]>
  %w = rt.input "w", frozen : !aten.tensor<64x16x3xf32>
  %y = aten.compute "conv1d", #aten.formula<"a0: f32[], a1: f32[]; i0 < 1, i1 < 64, i2 < 14; sum([i3 < 3, i4 < 16], a0[0, 16 * (i1 // 16) + i4, i2 + i3] * a1[i1, i4, i3])"> (%x, %w) : !aten.tensor<1x64x14xf32, order [0, 2, 1]>
  func.return
}
// CHECK-LABEL: func.func @grouped() {
// CHECK:       aten.compute "conv1d:pack", {{.*}} : !aten.tensor<4x2x16x3x8xf32>
// CHECK:       aten.write "conv1d", {{.*}} sum([i5 < 16, i6 < 3], a1[0, 16 * i1 + i5, i2 + i6] * a2[i1, i3, i5, i6, i4])
