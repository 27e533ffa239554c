// RUN: tsopt --split-input-file %s -p lower-to-tensor,vectorize,tile,parallelize | filecheck %s

// CHECK: aten.launch @[[KERNEL:\w+]], "linear"
// CHECK: func.func private @[[KERNEL]]({{.*}}parallel = {{[1-9]}}
func.func @main() {
  %x = rt.input "x" : !aten.tensor<96x128xf32>
  %w = rt.input "w" : !aten.tensor<256x128xf32>
  %y = aten.compute "linear", #aten.formula<"a0: f32[], a1: f32[]; i0 < 96, i1 < 256; sum([i2 < 128], a0[i0, i2] * a1[i1, i2])"> (%x, %w) : !aten.tensor<96x256xf32>
  %result = rt.box 9 (%y) : !prim.any
  rt.store "result" (%result)
  func.return
}

// -----

// Too little work to wake a thread for.
// CHECK:     aten.launch @{{\w+}}, "relu"
// CHECK-NOT: parallel = {{[1-9]}}
func.func @main() {
  %x = rt.input "x" : !aten.tensor<64xf32>
  %y = aten.compute "relu", #aten.formula<"a0: f32[]; i0 < 64; maximum(a0[i0], f32(0.0))"> (%x) : !aten.tensor<64xf32>
  %result = rt.box 9 (%y) : !prim.any
  rt.store "result" (%result)
  func.return
}
