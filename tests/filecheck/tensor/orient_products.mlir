// RUN: tsopt %s -p orient-products | filecheck %s

// The weight comes first in the product, unless it is frozen and so packed only once.
// CHECK: aten.compute "changing", {{.*}} (%w, %x)
// CHECK: aten.compute "frozen", {{.*}} (%x, %fixed)
func.func @main() {
  %x = rt.input "x" : !aten.tensor<64x128xf32>
  %w = rt.input "w" : !aten.tensor<256x128xf32>
  %fixed = rt.input "fixed", frozen : !aten.tensor<256x128xf32>
  %y = aten.compute "changing", #aten.formula<"a0: f32[], a1: f32[]; i0 < 64, i1 < 256; sum([i2 < 128], a0[i0, i2] * a1[i1, i2])"> (%x, %w) : !aten.tensor<64x256xf32>
  %z = aten.compute "frozen", #aten.formula<"a0: f32[], a1: f32[]; i0 < 64, i1 < 256; sum([i2 < 128], a0[i0, i2] * a1[i1, i2])"> (%x, %fixed) : !aten.tensor<64x256xf32>
  func.return
}
