// RUN: %diagnose -p 'check-stage{stage=aten}' | filecheck %s

// CHECK: aten.compute "relu"
func.func @main() {
  %x = rt.input "x" : !aten.tensor<64xf32>
  %y = aten.compute "relu", #aten.formula<"a0: f32[]; i0 < 64; maximum(a0[i0], f32(0.0))"> (%x) : !aten.tensor<64xf32>
  %result = rt.box 9 (%y) : !prim.any
  rt.store "result" (%result)
  func.return
}

// -----

// CHECK: error: {{.*}}arith.constant does not belong to the aten stage
func.func @main() {
  %one = arith.constant 1 : index
  func.return
}
