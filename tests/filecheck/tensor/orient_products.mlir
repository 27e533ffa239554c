// RUN: tsopt %s -p orient-products | filecheck %s

// The weight is larger than the input, so it becomes the left side, which is not packed.
func.func @changing() {
  %x = rt.input "x" : !aten.tensor<64x128xf32>
  %w = rt.input "w" : !aten.tensor<256x128xf32>
  %y = aten.compute "linear", #aten.formula<"a0: f32[], a1: f32[]; i0 < 64, i1 < 256; sum([i2 < 128], a0[i0, i2] * a1[i1, i2])"> (%x, %w) : !aten.tensor<64x256xf32>
  func.return
}
// CHECK-LABEL: func.func @changing() {
// CHECK:       rt.input "w"
// CHECK-NEXT:  %y = aten.compute "linear", {{.*}}; i0 < 64, i1 < 256; sum([i2 < 128], a0[i1, i2] * a1[i0, i2])"> (%w, %x) : !aten.tensor<64x256xf32>
// CHECK-NEXT:  func.return

// A frozen weight is packed only once.
func.func @frozen() {
  %x = rt.input "x" : !aten.tensor<64x128xf32>
  %w = rt.input "w", frozen : !aten.tensor<256x128xf32>
  %y = aten.compute "linear", #aten.formula<"a0: f32[], a1: f32[]; i0 < 64, i1 < 256; sum([i2 < 128], a0[i0, i2] * a1[i1, i2])"> (%x, %w) : !aten.tensor<64x256xf32>
  func.return
}
// CHECK-LABEL: func.func @frozen() {
// CHECK:       rt.input "w"
// CHECK-NEXT:  %y = aten.compute "linear", {{.*}}; i0 < 64, i1 < 256; sum([i2 < 128], a0[i0, i2] * a1[i1, i2])"> (%x, %w) : !aten.tensor<64x256xf32>
// CHECK-NEXT:  func.return

// So few rows run as dot products, which pack nothing.
func.func @few_rows() {
  %x = rt.input "x" : !aten.tensor<48x128xf32>
  %w = rt.input "w" : !aten.tensor<256x128xf32>
  %y = aten.compute "linear", #aten.formula<"a0: f32[], a1: f32[]; i0 < 48, i1 < 256; sum([i2 < 128], a0[i0, i2] * a1[i1, i2])"> (%x, %w) : !aten.tensor<48x256xf32>
  func.return
}
// CHECK-LABEL: func.func @few_rows() {
// CHECK:       rt.input "w"
// CHECK-NEXT:  %y = aten.compute "linear", {{.*}}; i0 < 48, i1 < 256; sum([i2 < 128], a0[i0, i2] * a1[i1, i2])"> (%x, %w) : !aten.tensor<48x256xf32>
// CHECK-NEXT:  func.return

// A product that adds to its target gets a tensor of its own.
func.func @update() {
  %y = rt.input "y" : !aten.tensor<16x16xf32>
  %x = rt.input "x" : !aten.tensor<16x64xf32>
  %w = rt.input "w" : !aten.tensor<64x16xf32>
  aten.write "addmm_", #aten.formula<"a0: f32[], a1: f32[], a2: f32[]; i0 < 16, i1 < 16; a0[i0, i1] + sum([i2 < 64], a1[i0, i2] * a2[i2, i1]), True, i0, i1"> (%y, %x, %w)
  func.return
}
// CHECK-LABEL: func.func @update() {
// CHECK:       %[[V0:\w+]] = aten.compute "addmm_", {{.*}}; i0 < 16, i1 < 16; sum([i2 < 64], a0[i0, i2] * a1[i2, i1])"> (%x, %w) : !aten.tensor<16x16xf32>
// CHECK-NEXT:  aten.write "addmm_:transpose", {{.*}}; i0 < 16, i1 < 16; a0[i0, i1] + a1[i0, i1], True, i0, i1"> (%y, %[[V0]])
// CHECK-NEXT:  func.return
