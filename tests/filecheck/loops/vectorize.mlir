// RUN: tsopt %s -p outline-kernels,vectorize | filecheck %s

// The vector runs along the loop whose stride is 1.
// CHECK: kernel.schedule = {{.*}}vector = [1, {{[0-9]+}}]
func.func @main() {
  %x = rt.input "x" : !aten.tensor<64x128xf32>
  %row = rt.input "row" : !aten.tensor<128xf32>
  %y = aten.compute "add", #aten.formula<"a0: f32[], a1: f32[]; i0 < 64, i1 < 128; a0[i0, i1] + a1[i1]"> (%x, %row) : !aten.tensor<64x128xf32>
  %result = rt.box 9 (%y) : !prim.any
  rt.store "result" (%result)
  func.return
}
