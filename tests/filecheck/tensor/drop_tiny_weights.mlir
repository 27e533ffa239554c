// RUN: tsopt %s -p drop-tiny-weights | filecheck %s

// The first weights mix values that are then projected. The second give a mixture whose logarithm is taken, and the
// third are a result: there even a tiny number counts.
// CHECK: aten.compute "softmax", {{.*}}exp(select({{.*}} < f32(-64.0), f32(-inf),
// CHECK: aten.compute "softmax", {{.*}}exp(a0[i0, i1])
// CHECK: aten.compute "softmax", {{.*}}exp(a0[i0, i1])
func.func @main() {
  %x = rt.input "x" : !aten.tensor<8x8xf32>
  %hidden = aten.compute "softmax", #aten.formula<"a0: f32[]; i0 < 8, i1 < 8; exp(a0[i0, i1])"> (%x) : !aten.tensor<8x8xf32>
  %y = aten.compute "matmul", #aten.formula<"a0: f32[], a1: f32[]; i0 < 8, i1 < 8; sum([i2 < 8], a0[i0, i2] * a1[i2, i1])"> (%hidden, %x) : !aten.tensor<8x8xf32>
  %moved = aten.compute "contiguous", #aten.formula<"a0: f32[]; i0 < 8, i1 < 8; a0[i1, i0]"> (%y) : !aten.tensor<8x8xf32>
  %projected = aten.compute "matmul", #aten.formula<"a0: f32[], a1: f32[]; i0 < 8, i1 < 8; sum([i2 < 8], a0[i0, i2] * a1[i2, i1])"> (%moved, %x) : !aten.tensor<8x8xf32>
  %classes = aten.compute "softmax", #aten.formula<"a0: f32[]; i0 < 8, i1 < 8; exp(a0[i0, i1])"> (%projected) : !aten.tensor<8x8xf32>
  %groups = aten.compute "matmul", #aten.formula<"a0: f32[], a1: f32[]; i0 < 8, i1 < 8; sum([i2 < 8], a0[i0, i2] * a1[i2, i1])"> (%classes, %x) : !aten.tensor<8x8xf32>
  %logarithms = aten.compute "log", #aten.formula<"a0: f32[]; i0 < 8, i1 < 8; log(a0[i0, i1])"> (%groups) : !aten.tensor<8x8xf32>
  %seen = aten.compute "softmax", #aten.formula<"a0: f32[]; i0 < 8, i1 < 8; exp(a0[i0, i1])"> (%logarithms) : !aten.tensor<8x8xf32>
  %result = rt.box 9 (%seen) : !prim.any
  rt.store "result" (%result)
  func.return
}

// The operator for attention never shows its weights.
// CHECK: aten.compute "scaled_dot_product_attention", {{.*}}exp(select({{.*}} < f32(-64.0), f32(-inf),
func.func @attention() {
  %x = rt.input "x" : !aten.tensor<8xf32>
  %weights = aten.compute "scaled_dot_product_attention", #aten.formula<"a0: f32[]; i0 < 8; exp(a0[i0])"> (%x) : !aten.tensor<8xf32>
  func.return
}
