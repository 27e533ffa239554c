// RUN: tsopt %s --split-input-file -p use-winograd | filecheck %s
// RUN: tsopt %s --split-input-file -p use-winograd,pack-operands,hoist-frozen,outline-kernels | filecheck %s --check-prefix=BLOCKS

// Tiles of 6x6 give 4x4 outputs. The last step keeps the epilogue. Where the range of a tile's inputs or its outputs
// are doubtful, it sums the 3x3 window itself.
// CHECK: %[[PLAIN:.*]] = aten.compute "{{[a-z0-9_.]*}}:pack", {{.*}} (%w) : !aten.tensor<3x3x64x64xf32>
// CHECK: aten.compute "{{[a-z0-9_.]*}}:winograd_weight", {{.*}} (%[[PLAIN]]) : !aten.tensor<6x6x64x64xf32>
// CHECK: %[[SKIPS:.*]] = aten.compute "{{[a-z0-9_.]*}}:winograd_taps", {{.*}} (%[[PLAIN]]) : !aten.tensor<64xbool>
// CHECK: aten.compute "{{[a-z0-9_.]*}}:winograd_input", {{.*}} : !aten.tensor<{{[0-9]+}}x{{[0-9]+}}x6x6x64xf32>
// CHECK: %[[UNEVEN:.*]] = aten.compute "{{[a-z0-9_.]*}}:winograd_range", {{.*}} (%x, %[[SKIPS]]) {{.*}} : !aten.tensor<{{[0-9]+}}x{{[0-9]+}}xbool>
// CHECK: %[[PRODUCTS:.*]] = aten.compute "{{[a-z0-9_.]*}}:winograd_product"
// CHECK: aten.write "{{[a-z0-9_.]*}}:winograd_output+relu", {{.*}}maximum(select((v[[DOUBT:[0-9]+]] :=
// CHECK-SAME: sum([i8 < index(v[[DOUBT]]), i6 < 3, i7 < 3, i5 < 64],
// CHECK-SAME: (%{{.*}}, %[[UNEVEN]], %[[PRODUCTS]], %x, %[[PLAIN]])
// CHECK-NOT: rt.assume

// All steps run for one block of tiles after another, on memory of the thread's own.
// BLOCKS: aten.launch_blocks {{.*}}"conv2d:winograd_input"{{.*}}"conv2d:winograd_range"{{.*}}"conv2d:winograd_product"{{.*}}"conv2d:winograd_output+relu"
func.func @main() {
  %x = rt.input "x" : !aten.tensor<1x64x58x58xf32, order [0, 2, 3, 1]>
  %w = rt.input "w", frozen : !aten.tensor<64x64x3x3xf32>
  %y = aten.compute "conv2d+relu", #aten.formula<"a0: f32[], a1: f32[]; i0 < 1, i1 < 64, i2 < 56, i3 < 56; maximum(sum([i4 < 3, i5 < 3, i6 < 64], a0[0, i6, i2 + i4, i3 + i5] * a1[i1, i6, i4, i5]), f32(0.0))"> (%x, %w) : !aten.tensor<1x64x56x56xf32, order [0, 2, 3, 1]>
  %result = rt.box 9 (%y) : !prim.any
  rt.store "result" (%result)
  func.return
}

// -----

// A stride of 2 leaves nothing to share.
// CHECK-LABEL: rt.input "strided"
// CHECK-NOT: winograd
func.func @main() {
  %x = rt.input "strided" : !aten.tensor<1x64x57x57xf32, order [0, 2, 3, 1]>
  %w = rt.input "w", frozen : !aten.tensor<64x64x3x3xf32>
  %y = aten.compute "conv2d", #aten.formula<"a0: f32[], a1: f32[]; i0 < 1, i1 < 64, i2 < 28, i3 < 28; sum([i4 < 3, i5 < 3, i6 < 64], a0[0, i6, 2 * i2 + i4, 2 * i3 + i5] * a1[i1, i6, i4, i5])"> (%x, %w) : !aten.tensor<1x64x28x28xf32, order [0, 2, 3, 1]>
  %result = rt.box 9 (%y) : !prim.any
  rt.store "result" (%result)
  func.return
}
