// RUN: tsopt %s -p split-deep-products | filecheck %s

// Four partial sums, each over a quarter of every panel, and an epilogue that adds them up.
func.func @deep() {
  %x = rt.input "x" : !aten.tensor<32x4096xf32>
  %w = rt.input "w", frozen : !aten.tensor<16x4096x16xf32>
  %y = aten.compute "linear+relu", #aten.formula<"a0: f32[], a1: f32[]; i0 < 32, i1 < 16, i2 < 16; maximum(sum([i3 < 4096], a0[i0, i3] * a1[i1, i3, i2]), f32(0.0))"> (%x, %w) : !aten.tensor<32x16x16xf32>
  %result = rt.box 9 (%y) : !prim.any
  rt.store "result" (%result)
  func.return
}
// CHECK-LABEL: func.func @deep() {
// CHECK:       rt.input "w"
// CHECK-NEXT:  %[[LINEAR:\w+]] = aten.compute "linear", {{.*}}; i0 < 4, i1 < 32, i2 < 16, i3 < 16; sum([i4 < 1024], a0[i1, 1024 * i0 + i4] * a1[i2, 1024 * i0 + i4, i3])"> (%x, %w) : !aten.tensor<4x32x16x16xf32>
// CHECK-NEXT:  %y = aten.compute "linear+relu", {{.*}}; i0 < 32, i1 < 16, i2 < 16; maximum(sum([i3 < 4], a0[i3, i0, i1, i2]), f32(0.0))"> (%[[LINEAR]]) : !aten.tensor<32x16x16xf32>
// CHECK-NEXT:  %result = rt.box 9 (%y) : !prim.any

// One row reads each weight once, so nothing needs to stay in the cache.
func.func @one_row() {
  %x = rt.input "x" : !aten.tensor<1x4096xf32>
  %w = rt.input "w", frozen : !aten.tensor<16x4096x16xf32>
  %y = aten.compute "linear", #aten.formula<"a0: f32[], a1: f32[]; i0 < 1, i1 < 16, i2 < 16; sum([i3 < 4096], a0[0, i3] * a1[i1, i3, i2])"> (%x, %w) : !aten.tensor<1x16x16xf32>
  %result = rt.box 9 (%y) : !prim.any
  rt.store "result" (%result)
  func.return
}
// CHECK-LABEL: func.func @one_row() {
// CHECK:       rt.input "w"
// CHECK-NEXT:  %y = aten.compute "linear", {{.*}}; i0 < 1, i1 < 16, i2 < 16; sum([i3 < 4096], a0[0, i3] * a1[i1, i3, i2])"> (%x, %w) : !aten.tensor<1x16x16xf32>
// CHECK-NEXT:  %result = rt.box 9 (%y) : !prim.any

// The partial sums of so many rows would be more to move than the weight is.
func.func @many_rows() {
  %x = rt.input "x" : !aten.tensor<1024x4096xf32>
  %w = rt.input "w", frozen : !aten.tensor<16x4096x16xf32>
  %y = aten.compute "linear", #aten.formula<"a0: f32[], a1: f32[]; i0 < 1024, i1 < 16, i2 < 16; sum([i3 < 4096], a0[i0, i3] * a1[i1, i3, i2])"> (%x, %w) : !aten.tensor<1024x16x16xf32>
  %result = rt.box 9 (%y) : !prim.any
  rt.store "result" (%result)
  func.return
}
// CHECK-LABEL: func.func @many_rows() {
// CHECK:       rt.input "w"
// CHECK-NEXT:  %y = aten.compute "linear", {{.*}}; i0 < 1024, i1 < 16, i2 < 16; sum([i3 < 4096], a0[i0, i3] * a1[i1, i3, i2])"> (%x, %w) : !aten.tensor<1024x16x16xf32>
// CHECK-NEXT:  %result = rt.box 9 (%y) : !prim.any

// A product that skips zeros is split only where a panel exceeds the whole cache.
func.func @sparse() {
  %x = rt.input "x" : !aten.tensor<32x4096xf32>
  %w = rt.input "w", frozen : !aten.tensor<4x4096x64xf32>
  %y = aten.compute "linear", #aten.formula<"a0: f32[], a1: f32[]; i0 < 32, i1 < 4, i2 < 64; sum([i3 < 4096], select(a0[i0, i3] == f32(0.0), f32(0.0), a0[i0, i3] * a1[i1, i3, i2]))"> (%x, %w) : !aten.tensor<32x4x64xf32>
  func.return
}
// CHECK-LABEL: func.func @sparse() {
// CHECK:       i0 < 2, i1 < 32, i2 < 4, i3 < 64; sum([i4 < 2048], select((v0 := a0[i1, 2048 * i0 + i4]) == f32(0.0),
