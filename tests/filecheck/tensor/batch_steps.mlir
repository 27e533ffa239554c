// RUN: tsopt %s -p batch-steps | filecheck %s

func.func @main() {
  %xs = rt.input "xs" : !aten.tensor<100x64xf32>
  %w = rt.input "w" : !aten.tensor<64x128xf32>
  %first = rt.input "state" : !aten.tensor<64xf32>
  %zero = aten.scalar #aten.formula<"; ; 0"> () : index
  cf.br ^head(%first, %zero : !aten.tensor<64xf32>, index)
^head(%state: !aten.tensor<64xf32>, %t: index):
  %goes_on = aten.scalar #aten.formula<"a0: size; ; a0 < 100"> (%t) : i1
  cf.cond_br %goes_on, ^body, ^end
^body:
  %both = aten.allocate #aten.formula<"; i0 < 128; "> () : !aten.tensor<128xf32>
  aten.write "cat", #aten.formula<"a0: f32[], a1: f32[], a2: size; i0 < 64; a1[a2, i0], True, i0"> (%both, %xs, %t)
  aten.write "cat", #aten.formula<"a0: f32[], a1: f32[]; i0 < 64; a1[i0], True, i0 + 64"> (%both, %state)
  %gates = aten.compute "linear", #aten.formula<"a0: f32[], a1: f32[]; i0 < 64; sum([i1 < 128], a0[i1] * a1[i0, i1])"> (%both, %w) : !aten.tensor<64xf32>
  %next = aten.compute "linear", #aten.formula<"a0: f32[], a1: f32[]; i0 < 64; sum([i1 < 64], a0[i1] * a1[i0, i1])"> (%gates, %w) : !aten.tensor<64xf32>
  %later = aten.scalar #aten.formula<"a0: size; ; size(a0 + 1)"> (%t) : index
  cf.br ^head(%next, %later : !aten.tensor<64xf32>, index)
^end:
  func.return
}
// CHECK:      %[[TABLE:\w+]] = aten.allocate {{.*}} : !aten.tensor<48x64xf32>
// CHECK-NEXT: cf.br ^head
// CHECK:      %both = aten.allocate
// CHECK-NEXT: aten.write "cat", {{.*}} (%both, %state)
// CHECK-NEXT: aten.write "linear", {{.*}}; i0 < opaque(select(0 == (a3 % 48), minimum(48, -1 * a3 + 100), 0), (0, 48)), i1 < 64;
// CHECK-SAME: sum([i2 < 64], a1[minimum(99, i0 + a3), i2] * a2[i1, i2]), True, i0, i1"> (%[[TABLE]], %xs, %w, %t)
// CHECK-NEXT: %gates = {{.*}} a0[a3 % 48, i0] + sum([i1 < 64], a1[i1 + 64] * a2[i0, i1 + 64])"> (%[[TABLE]], %both, %w, %t)
// CHECK-NEXT: %next = {{.*}} (%gates, %w)
