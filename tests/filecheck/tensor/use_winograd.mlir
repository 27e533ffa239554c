// RUN: tsopt %s -p use-winograd | filecheck %s

// Tiles of 6x6 give 4x4 outputs, and all steps after those of the weight form one group. The last keeps the epilogue.
// Where the range of a tile's inputs or its outputs are doubtful, it sums the 3x3 window itself.
func.func @dense() {
  %x = rt.input "x" : !aten.tensor<1x64x58x58xf32, order [0, 2, 3, 1]>
  %w = rt.input "w", frozen : !aten.tensor<64x64x3x3xf32>
  %y = aten.compute "conv2d+relu", #aten.formula<"a0: f32[], a1: f32[]; i0 < 1, i1 < 64, i2 < 56, i3 < 56; maximum(sum([i4 < 3, i5 < 3, i6 < 64], a0[0, i6, i2 + i4, i3 + i5] * a1[i1, i6, i4, i5]), f32(0.0))"> (%x, %w) : !aten.tensor<1x64x56x56xf32, order [0, 2, 3, 1]>
  %result = rt.box 9 (%y) : !prim.any
  rt.store "result" (%result)
  func.return
}
// CHECK-LABEL: func.func @dense() {
// CHECK:       rt.input "w"
// CHECK-NEXT:  %[[PACK:\w+]] = aten.compute "conv2d:pack", {{.*}}; i0 < 9, i1 < 64, i2 < 64; a0[i2, i1, i0 // 3, i0 % 3]"> (%w) : !aten.tensor<9x64x64xf32>
// CHECK-NEXT:  %[[WEIGHT:\w+]] = aten.compute "conv2d:winograd_weight", {{.*}}; i0 < 6, i1 < 6, i2 < 64, i3 < 64; {{.*}}"> (%[[PACK]]) : !aten.tensor<6x6x64x64xf32>
// CHECK-NEXT:  %[[TAPS:\w+]] = aten.compute "conv2d:winograd_taps", {{.*}}; i0 < 64; {{.*}}"> (%[[PACK]]) : !aten.tensor<64xf32>
// CHECK-NEXT:  %[[INPUT:\w+]] = aten.allocate {{.*}} : !aten.tensor<8x25x6x6x64xf32>
// CHECK-NEXT:  aten.write "conv2d:winograd_input", {{.*}}; i0 < 8, i1 < 25, i2 < 6, i3 < 6, i4 < 64; {{.*}}"> (%[[INPUT]], %x) attributes {aten.group = #aten.group<["winograd0", 1]>}
// CHECK-NEXT:  %[[SKIPS:\w+]] = aten.compute "conv2d:winograd_taps", {{.*}}"> (%[[TAPS]]) : !aten.tensor<bool>
// CHECK-NEXT:  %[[RANGE:\w+]] = aten.allocate {{.*}} : !aten.tensor<8x25x2xf32>
// CHECK-NEXT:  aten.write "conv2d:winograd_range", {{.*}}; i0 < 8, i1 < 25, i2 < 2; {{.*}}"> (%[[RANGE]], %x, %[[SKIPS]]) attributes {aten.group = #aten.group<["winograd0", 1]>}
// CHECK-NEXT:  %[[PRODUCT:\w+]] = aten.allocate {{.*}} : !aten.tensor<8x25x6x6x64xf32, order [0, 2, 3, 1, 4]>
// CHECK-NEXT:  aten.write "conv2d:winograd_product", {{.*}}; i0 < 8, i1 < 25, i2 < 6, i3 < 6, i4 < 64; sum([i5 < 64], a1[i0, i1, i2, i3, i5] * a2[i2, i3, i5, i4]), True, i0, i1, i2, i3, i4"> (%[[PRODUCT]], %[[INPUT]], %[[WEIGHT]]) attributes {aten.group = #aten.group<["winograd0", 1]>}
// CHECK-NEXT:  %[[LENIENCY:\w+]] = aten.compute "conv2d:winograd_taps", {{.*}}; i0 < 64; select({{.*}}"> (%[[TAPS]], %[[PACK]]) : !aten.tensor<64xi32>
// CHECK-NEXT:  %y = aten.allocate {{.*}}; i0 < 1, i1 < 64, i2 < 56, i3 < 56; "> () : !aten.tensor<1x64x56x56xf32, order [0, 2, 3, 1]>
// CHECK-NEXT:  aten.write "conv2d:winograd_output+relu", {{.*}}; i0 < 8, i1 < 25, i2 < 4, i3 < 4, i4 < 64; maximum(select((v[[DOUBT:[0-9]+]] :=
// CHECK-SAME:  sum([i8 < index(v[[DOUBT]]), i6 < 3, i7 < 3, i5 < 64],
// CHECK-SAME:  "> (%y, %[[PRODUCT]], %[[LENIENCY]], %[[RANGE]], %x, %[[PACK]]) attributes {aten.group = #aten.group<["winograd0", 1]>}
// CHECK-NEXT:  %result = rt.box 9 (%y) : !prim.any

// A wide filter gets lines: here of 5 outputs along the rows, from 8 products. Its 7 taps at a stride of 2 are 2 parts
// of 4, which the product sums over. The columns stay a convolution, over a transformed input that holds their padding.
func.func @line() {
  %x = rt.input "x" : !aten.tensor<1x3x224x224xf32>
  %w = rt.input "w", frozen : !aten.tensor<64x3x7x7xf32>
  %y = aten.compute "conv2d", #aten.formula<"a0: f32[], a1: f32[]; i0 < 1, i1 < 64, i2 < 109, i3 < 112; sum([i4 < 7, i5 < 7, i6 < 3], masked(a0[0, i6, 2 * i2 + i4, (v0 := 2 * i3 + i5 - 3)], ~(v0 < 0) & (v0 < 224), f32(-0.0)) * a1[i1, i6, i4, i5])"> (%x, %w) : !aten.tensor<1x64x109x112xf32, order [0, 2, 3, 1]>
  %result = rt.box 9 (%y) : !prim.any
  rt.store "result" (%result)
  func.return
}
// CHECK-LABEL: func.func @line() {
// CHECK:       "conv2d:winograd_weight", {{.*}} : !aten.tensor<8x7x2x3x64xf32>
// CHECK:       %[[INPUT:\w+]] = aten.allocate {{.*}} : !aten.tensor<22x3x1x8x2x229xf32>
// CHECK-NEXT:  aten.write "conv2d:winograd_input", {{.*}}"> (%[[INPUT]], %x)
// CHECK:       aten.write "conv2d:winograd_product", {{.*}}; i0 < 22, i1 < 1, i2 < 112, i3 < 8, i4 < 64; sum([i6 < 2, i7 < 7, i5 < 3], a1[i0, i5, 0, i3, i6, 2 * i2 + i7] * a2[i3, i7, i6, i5, i4]),
// CHECK:       aten.write "conv2d:winograd_output", {{.*}}; i0 < 22, i1 < 1, i2 < 112, i3 < 5, i4 < 64;

// This mask is not that of a padding, and a transform would not keep to it.
func.func @triangular() {
  %x = rt.input "x" : !aten.tensor<1x64x58x58xf32, order [0, 2, 3, 1]>
  %w = rt.input "w", frozen : !aten.tensor<64x64x3x3xf32>
  %y = aten.compute "conv2d", #aten.formula<"a0: f32[], a1: f32[]; i0 < 1, i1 < 64, i2 < 56, i3 < 56; sum([i4 < 3, i5 < 3, i6 < 64], masked(a0[0, i6, i2 + i4, i3 + i5], i2 + i4 < i3 + i5, f32(0.0)) * a1[i1, i6, i4, i5])"> (%x, %w) : !aten.tensor<1x64x56x56xf32, order [0, 2, 3, 1]>
  %result = rt.box 9 (%y) : !prim.any
  rt.store "result" (%result)
  func.return
}
// CHECK-LABEL: func.func @triangular() {
// CHECK-NOT:   winograd

// At a stride of 2, a small layer shares too little.
func.func @strided() {
  %x = rt.input "x" : !aten.tensor<1x64x57x57xf32, order [0, 2, 3, 1]>
  %w = rt.input "w", frozen : !aten.tensor<64x64x3x3xf32>
  %y = aten.compute "conv2d", #aten.formula<"a0: f32[], a1: f32[]; i0 < 1, i1 < 64, i2 < 28, i3 < 28; sum([i4 < 3, i5 < 3, i6 < 64], a0[0, i6, 2 * i2 + i4, 2 * i3 + i5] * a1[i1, i6, i4, i5])"> (%x, %w) : !aten.tensor<1x64x28x28xf32, order [0, 2, 3, 1]>
  %result = rt.box 9 (%y) : !prim.any
  rt.store "result" (%result)
  func.return
}
// CHECK-LABEL: func.func @strided() {
// CHECK:       rt.input "w"
// CHECK-NEXT:  %y = aten.compute "conv2d", {{.*}}; i0 < 1, i1 < 64, i2 < 28, i3 < 28; sum([i4 < 3, i5 < 3, i6 < 64], a0[0, i6, 2 * i2 + i4, 2 * i3 + i5] * a1[i1, i6, i4, i5])"> (%x, %w) : !aten.tensor<1x64x28x28xf32, order [0, 2, 3, 1]>
// CHECK-NEXT:  %result = rt.box 9 (%y) : !prim.any

// The larger weights would take longer to fetch than the products of so few pixels.
func.func @small_image() {
  %x = rt.input "x" : !aten.tensor<1x512x4x4xf32, order [0, 2, 3, 1]>
  %w = rt.input "w", frozen : !aten.tensor<512x512x3x3xf32>
  %y = aten.compute "conv2d", #aten.formula<"a0: f32[], a1: f32[]; i0 < 1, i1 < 512, i2 < 2, i3 < 2; sum([i4 < 3, i5 < 3, i6 < 512], a0[0, i6, i2 + i4, i3 + i5] * a1[i1, i6, i4, i5])"> (%x, %w) : !aten.tensor<1x512x2x2xf32, order [0, 2, 3, 1]>
  %result = rt.box 9 (%y) : !prim.any
  rt.store "result" (%result)
  func.return
}
// CHECK-LABEL: func.func @small_image() {
// CHECK:       rt.input "w"
// CHECK-NEXT:  %y = aten.compute "conv2d", {{.*}}; i0 < 1, i1 < 512, i2 < 2, i3 < 2; sum([i4 < 3, i5 < 3, i6 < 512], a0[0, i6, i2 + i4, i3 + i5] * a1[i1, i6, i4, i5])"> (%x, %w) : !aten.tensor<1x512x2x2xf32, order [0, 2, 3, 1]>
// CHECK-NEXT:  %result = rt.box 9 (%y) : !prim.any
