// RUN: tsopt %s --split-input-file -p split-deep-products | filecheck %s

// Eight partial sums, and an epilogue that adds them up.
// CHECK: %[[PARTS:\w+]] = aten.compute "linear", {{.*}} : !aten.tensor<8x32x256xf32>
// CHECK: aten.compute "linear+relu", {{.*}}maximum(sum([i2 < 8], a0[i2, i0, i1]){{.*}} (%[[PARTS]])
func.func @main() {
  %x = rt.input "x" : !aten.tensor<32x4096xf32>
  %w = rt.input "w", true : !aten.tensor<256x4096xf32>
  %y = aten.compute "linear+relu", #aten.formula<"a0: f32[], a1: f32[]; i0 < 32, i1 < 256; maximum(sum([i2 < 4096], a0[i0, i2] * a1[i1, i2]), f32(0.0))"> (%x, %w) : !aten.tensor<32x256xf32>
  %result = rt.box 9 (%y) : !prim.any
  rt.store "result" (%result)
  func.return
}

// -----

// One row reads each weight once, so nothing needs to stay in the cache.
// CHECK-LABEL: rt.input "row"
// CHECK: sum([i2 < 4096]
func.func @main() {
  %x = rt.input "row" : !aten.tensor<1x4096xf32>
  %w = rt.input "w", true : !aten.tensor<256x4096xf32>
  %y = aten.compute "linear", #aten.formula<"a0: f32[], a1: f32[]; i0 < 1, i1 < 256; sum([i2 < 4096], a0[0, i2] * a1[i1, i2])"> (%x, %w) : !aten.tensor<1x256xf32>
  %result = rt.box 9 (%y) : !prim.any
  rt.store "result" (%result)
  func.return
}
