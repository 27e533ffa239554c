// RUN: tsopt %s -p 'set-target{target=avx2},multiply-codes' | filecheck %s

func.func @main() {
  %x = rt.input "x" : !aten.tensor<5x64xf32>
  %codes = rt.input "codes", frozen : !aten.tensor<32x2x32xi8>
  %scales = rt.input "scales", frozen : !aten.tensor<32x2xi16>
  %w = aten.compute "quant.decode:decode", #aten.formula<"a0: i8[], a1: i16[]; i0 < 32, i1 < 64; f32(i32(a0[i0, i1 // 32, i1 % 32])) * bitcast(shl(i32(a1[i0, i1 // 32]), i32(16)), f32)"> (%codes, %scales) : !aten.tensor<32x64xf32>
  %y = aten.compute "linear", #aten.formula<"a0: f32[], a1: f32[]; i0 < 5, i1 < 32; sum([i2 < 64], a0[i0, i2] * a1[i1, i2])"> (%x, %w) : !aten.tensor<5x32xf32>
  %z = aten.compute "add", #aten.formula<"a0: f32[], a1: f32[]; i0 < 5, i1 < 32; a0[i0, i1] + a1[3, i1]"> (%y, %w) : !aten.tensor<5x32xf32>
  %result = rt.box 9 (%z) : !prim.any
  rt.store "result" (%result)
  func.return
}
// CHECK:       rt.input "scales"
// CHECK-NEXT:  %[[PEAK:\w+]] = aten.compute "linear:row_levels", {{.*}}; i0 < 5; maximum(max([i1 < 64], abs(a0[i0, i1])), {{.*}} (%x)
// CHECK-NEXT:  %[[LEVELS:\w+]] = aten.compute "linear:quantize", {{.*}}a0[i0, 32 * i1 + i2], {{.*}}a0[i0, 32 * i1 + i2 + 16], {{.*}} (%x, %[[PEAK]]) : !aten.tensor<5x2x16xi32>
// CHECK-NEXT:  %[[WORDS:\w+]] = aten.compute "linear:pack", {{.*}} (%codes) : !aten.tensor<2x2x8x16xi32>
// CHECK-NEXT:  %[[SCALES:\w+]] = aten.compute "linear:pack", {{.*}} (%scales) : !aten.tensor<2x2x16xbf16>
// CHECK-NEXT:  %y = aten.allocate
// CHECK-NEXT:  aten.write "linear", {{.*}}sum([i3 < 2], f32(sum([i5 < 8, i4 < 2], dot2(a1[i0, i3, i4 + 2 * i5], {{.*}} * f32(a3[i1, i3, i2])){{.*}} (%y, %[[LEVELS]], %[[WORDS]], %[[SCALES]], %[[PEAK]])
// What is no product decodes the elements that it reads.
// CHECK-NEXT:  %z = aten.compute "add", {{.*}}a0[i0, i1] + (f32(i32(a1[3, 0, i1])) * {{.*}} (%y, %codes, %scales)
