// RUN: tsopt %s -p remove-dead-code | filecheck %s

// The write to the argument stays. A tensor that only goes round the loop does not.
// CHECK:      rt.input "again"
// CHECK-NEXT: aten.write "zero_"
// CHECK-NOT:  aten.compute
// CHECK:      func.return
func.func @main() {
  %x = rt.input "x" : !aten.tensor<64xf32>
  %again = rt.input "again" : i1
  %unused = aten.compute "relu", #aten.formula<"a0: f32[]; i0 < 64; maximum(a0[i0], f32(0.0))"> (%x) : !aten.tensor<64xf32>
  aten.write "zero_", #aten.formula<"a0: f32[]; i0 < 64; f32(0.0), True, i0"> (%x)
  cf.br ^loop(%x : !aten.tensor<64xf32>)
^loop(%carried: !aten.tensor<64xf32>):
  cf.cond_br %again, ^turn, ^end
^turn:
  %next = aten.compute "exp", #aten.formula<"a0: f32[]; i0 < 64; exp(a0[i0])"> (%carried) : !aten.tensor<64xf32>
  cf.br ^loop(%next : !aten.tensor<64xf32>)
^end:
  func.return
}
