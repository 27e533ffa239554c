// RUN: tsopt %s -p outline-kernels | filecheck %s

// Equal kernels share one function.
// CHECK:     aten.launch @[[KERNEL:\w+]], "relu"
// CHECK:     aten.launch @[[KERNEL]], "relu"
// CHECK:     func.func private @[[KERNEL]]({{.*}}) -> tensor<64xf32>
// CHECK:     linalg.generic
// CHECK:     arith.maximumf
// CHECK-NOT: func.func
func.func @main() {
  %x = rt.input "x" : !aten.tensor<64xf32>
  %y = aten.compute "relu", #aten.formula<"a0: f32[]; i0 < 64; maximum(a0[i0], f32(0.0))"> (%x) : !aten.tensor<64xf32>
  %z = aten.compute "relu", #aten.formula<"a0: f32[]; i0 < 64; maximum(a0[i0], f32(0.0))"> (%y) : !aten.tensor<64xf32>
  %result = rt.box 9 (%z) : !prim.any
  rt.store "result" (%result)
  func.return
}
