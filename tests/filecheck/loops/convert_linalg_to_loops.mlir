// RUN: tsopt %s -p lower-to-tensor,vectorize,tile,parallelize,convert-linalg-to-loops | filecheck %s

// The accumulators go round the reduction loop as vectors, and are stored after it.
// CHECK: aten.launch @[[KERNEL:\w+]], "linear"
// CHECK: func.func private @[[KERNEL]]({{.*}}memref<?xf32>
// CHECK: scf.for {{.*}} iter_args({{.*}}) -> (vector<{{[0-9]+}}xf32>, vector<
// CHECK: vector.load
// CHECK: fma
// CHECK: scf.yield
// CHECK: vector.store
func.func @main() {
  %x = rt.input "x" : !aten.tensor<96x128xf32>
  %w = rt.input "w" : !aten.tensor<256x128xf32>
  %y = aten.compute "linear", #aten.formula<"a0: f32[], a1: f32[]; i0 < 96, i1 < 256; sum([i2 < 128], a0[i0, i2] * a1[i1, i2])"> (%x, %w) : !aten.tensor<96x256xf32>
  %result = rt.box 9 (%y) : !prim.any
  rt.store "result" (%result)
  func.return
}
