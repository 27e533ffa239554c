// RUN: tsopt --split-input-file %s -p use-winograd | filecheck %s

builtin.module attributes {rt.target = #rt.target<name = "avx2", vector_bytes = 32, registers = 16, l2_bytes = 524288, features = ["avx2"]>} {
  func.func @main() {
    %x = rt.input "x" : !aten.tensor<1x32x30x30xi32, order [0, 2, 3, 1]>
    %w = rt.input "w", frozen : !aten.tensor<128x32x3x3xi32>
    %y = aten.compute "int8_conv2d", #aten.formula<"a0: i32[], a1: i32[]; i0 < 1, i1 < 128, i2 < 28, i3 < 28; sum([i4 < 3, i5 < 3, i6 < 32], dot4(a0[0, i6, i2 + i4, i3 + i5], a1[i1, i6, i4, i5]))"> (%x, %w) : !aten.tensor<1x128x28x28xi32, order [0, 2, 3, 1]>
    func.return
  }
}
// CHECK:      aten.allocate {{.*}} : !aten.tensor<1x49x6x6x2x32xi32>
// CHECK-NEXT: "int8_conv2d:winograd_input"
// CHECK:      "int8_conv2d:winograd_product", {{.*}} dot2(
// CHECK:      "int8_conv2d:winograd_output", {{.*}} * i32(-2023406815), i32(2))

// -----

// With 4,096 channels, four times a sum could overflow.
builtin.module attributes {rt.target = #rt.target<name = "avx2", vector_bytes = 32, registers = 16, l2_bytes = 524288, features = ["avx2"]>} {
  func.func @main() {
    %x = rt.input "x" : !aten.tensor<1x1024x30x30xi32, order [0, 2, 3, 1]>
    %w = rt.input "w", frozen : !aten.tensor<128x1024x3x3xi32>
    %y = aten.compute "int8_conv2d", #aten.formula<"a0: i32[], a1: i32[]; i0 < 1, i1 < 128, i2 < 28, i3 < 28; sum([i4 < 3, i5 < 3, i6 < 1024], dot4(a0[0, i6, i2 + i4, i3 + i5], a1[i1, i6, i4, i5]))"> (%x, %w) : !aten.tensor<1x128x28x28xi32, order [0, 2, 3, 1]>
    func.return
  }
}
// CHECK: %y = aten.compute "int8_conv2d", {{.*}} i6 < 1024], dot4(

// -----

// VNNI multiplies bytes twice as fast as halves, so the transforms pay only with many channels.
builtin.module attributes {rt.target = #rt.target<name = "avx2", vector_bytes = 32, registers = 16, l2_bytes = 524288, features = ["avx2", "avxvnni"]>} {
  func.func @main() {
    %x = rt.input "x" : !aten.tensor<1x32x30x30xi32, order [0, 2, 3, 1]>
    %w = rt.input "w", frozen : !aten.tensor<128x32x3x3xi32>
    %few = aten.compute "int8_conv2d", #aten.formula<"a0: i32[], a1: i32[]; i0 < 1, i1 < 16, i2 < 28, i3 < 28; sum([i4 < 3, i5 < 3, i6 < 32], dot4(a0[0, i6, i2 + i4, i3 + i5], a1[i1, i6, i4, i5]))"> (%x, %w) : !aten.tensor<1x16x28x28xi32, order [0, 2, 3, 1]>
    %many = aten.compute "int8_conv2d", #aten.formula<"a0: i32[], a1: i32[]; i0 < 1, i1 < 128, i2 < 28, i3 < 28; sum([i4 < 3, i5 < 3, i6 < 32], dot4(a0[0, i6, i2 + i4, i3 + i5], a1[i1, i6, i4, i5]))"> (%x, %w) : !aten.tensor<1x128x28x28xi32, order [0, 2, 3, 1]>
    func.return
  }
}
// CHECK: %few = aten.compute "int8_conv2d", {{.*}} dot4(
// CHECK: "int8_conv2d:winograd_product", {{.*}} dot2(
