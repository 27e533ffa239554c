// RUN: tsopt %s -p tabulate-products | filecheck %s

func.func @main() {
  %tokens = rt.input "tokens" : !aten.tensor<5xi64>
  %table = rt.input "table", frozen : !aten.tensor<256x64xf32>
  %w = rt.input "w", frozen : !aten.tensor<192x64xf32>
  %learnt = rt.input "learnt" : !aten.tensor<192x64xf32>
  %e = aten.compute "embedding", #aten.formula<"a0: f32[], a1: i64[]; i0 < 5, i1 < 64; a0[index(a1[i0]), i1]"> (%table, %tokens) : !aten.tensor<5x64xf32>
  %y = aten.compute "linear", #aten.formula<"a0: f32[], a1: f32[]; i0 < 5, i1 < 192; tanh(sum([i2 < 64], a0[i0, i2] * a1[i1, i2]))"> (%e, %w) : !aten.tensor<5x192xf32>
  %z = aten.compute "linear", #aten.formula<"a0: f32[], a1: f32[]; i0 < 5, i1 < 192; sum([i2 < 64], a0[i0, i2] * a1[i1, i2])"> (%e, %learnt) : !aten.tensor<5x192xf32>
  func.return
}
// CHECK:      %[[TABLE:\w+]] = aten.compute "linear:pack", {{.*}}; i0 < 256, i1 < 192; sum([i2 < 64], a0[i0, i2] * a1[i1, i2])"> (%table, %w)
// CHECK-NEXT: %y = aten.compute "linear", {{.*}}; i0 < 5, i1 < 192; tanh(a0[index(a1[i0]), i1])"> (%[[TABLE]], %tokens)
// CHECK-NEXT: %z = aten.compute "linear", {{.*}} (%e, %learnt)
