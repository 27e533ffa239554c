// RUN: tsopt %s -p drop-tiny-weights | filecheck %s

// The first weights end in a product. The second are a result, in which even a tiny number counts.
// CHECK: aten.compute "softmax", {{.*}}exp(select({{.*}} < f32(-64.0), f32(-inf),
// CHECK: aten.compute "softmax", {{.*}}exp(a0[i0, i1])
func.func @main() {
  %x = rt.input "x" : !aten.tensor<8x8xf32>
  %hidden = aten.compute "softmax", #aten.formula<"a0: f32[]; i0 < 8, i1 < 8; exp(a0[i0, i1])"> (%x) : !aten.tensor<8x8xf32>
  %y = aten.compute "matmul", #aten.formula<"a0: f32[], a1: f32[]; i0 < 8, i1 < 8; sum([i2 < 8], a0[i0, i2] * a1[i2, i1])"> (%hidden, %x) : !aten.tensor<8x8xf32>
  %seen = aten.compute "softmax", #aten.formula<"a0: f32[]; i0 < 8, i1 < 8; exp(a0[i0, i1])"> (%y) : !aten.tensor<8x8xf32>
  %result = rt.box 9 (%seen) : !prim.any
  rt.store "result" (%result)
  func.return
}
