// RUN: tsopt %s -p pack-operands | filecheck %s

// The weight is copied into panels of columns, and the product reads the copy.
// CHECK: %[[PACKED:\w+]] = aten.compute "pack", {{.*}} (%w) : !aten.tensor<{{[0-9]+}}x128x{{[0-9]+}}xf32>
// CHECK: "linear", {{.*}}, %[[PACKED]])
func.func @main() {
  %x = rt.input "x" : !aten.tensor<96x128xf32>
  %w = rt.input "w" : !aten.tensor<256x128xf32>
  %y = aten.compute "linear", #aten.formula<"a0: f32[], a1: f32[]; i0 < 96, i1 < 256; sum([i2 < 128], a0[i0, i2] * a1[i1, i2])"> (%x, %w) : !aten.tensor<96x256xf32>
  %result = rt.box 9 (%y) : !prim.any
  rt.store "result" (%result)
  func.return
}
