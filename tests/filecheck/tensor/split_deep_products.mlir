// RUN: tsopt %s --split-input-file -p split-deep-products | filecheck %s

// Four partial sums, each over a quarter of every panel, and an epilogue that adds them up.
// CHECK: %[[PARTS:\w+]] = aten.compute "linear", {{.*}}sum([i4 < 1024], a0[i1, 1024 * i0 + i4] * a1[i2, 1024 * i0 + i4, i3])"> (%x, %w) : !aten.tensor<4x32x16x16xf32>
// CHECK: aten.compute "linear+relu", {{.*}}maximum(sum([i3 < 4], a0[i3, i0, i1, i2]){{.*}} (%[[PARTS]])
func.func @main() {
  %x = rt.input "x" : !aten.tensor<32x4096xf32>
  %w = rt.input "w", frozen : !aten.tensor<16x4096x16xf32>
  %y = aten.compute "linear+relu", #aten.formula<"a0: f32[], a1: f32[]; i0 < 32, i1 < 16, i2 < 16; maximum(sum([i3 < 4096], a0[i0, i3] * a1[i1, i3, i2]), f32(0.0))"> (%x, %w) : !aten.tensor<32x16x16xf32>
  %result = rt.box 9 (%y) : !prim.any
  rt.store "result" (%result)
  func.return
}

// -----

// One row reads each weight once, so nothing needs to stay in the cache.
// CHECK-LABEL: rt.input "row"
// CHECK: sum([i3 < 4096]
func.func @main() {
  %x = rt.input "row" : !aten.tensor<1x4096xf32>
  %w = rt.input "w", frozen : !aten.tensor<16x4096x16xf32>
  %y = aten.compute "linear", #aten.formula<"a0: f32[], a1: f32[]; i0 < 1, i1 < 16, i2 < 16; sum([i3 < 4096], a0[0, i3] * a1[i1, i3, i2])"> (%x, %w) : !aten.tensor<1x16x16xf32>
  %result = rt.box 9 (%y) : !prim.any
  rt.store "result" (%result)
  func.return
}
