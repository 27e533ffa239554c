// RUN: tsopt %s -p remove-dead-code | filecheck %s

// A new tensor that is only written goes with its write. A write to an argument stays.
func.func @unread() {
  %x = rt.input "x" : !aten.tensor<64xf32>
  %y = aten.compute "exp", #aten.formula<"a0: f32[]; i0 < 64; exp(a0[i0])"> (%x) : !aten.tensor<64xf32>
  aten.write "zero_", #aten.formula<"a0: f32[]; i0 < 64; f32(0.0), True, i0"> (%y)
  aten.write "zero_", #aten.formula<"a0: f32[]; i0 < 64; f32(0.0), True, i0"> (%x)
  func.return
}
// CHECK-LABEL: func.func @unread() {
// CHECK:       rt.input "x"
// CHECK-NEXT:  aten.write "zero_", {{.*}}; i0 < 64; f32(0.0), True, i0"> (%x)
// CHECK-NEXT:  func.return

// A tensor that only goes round a loop goes, with its block argument.
func.func @carried() {
  %x = rt.input "x" : !aten.tensor<64xf32>
  %again = rt.input "again" : i1
  cf.br ^loop(%x : !aten.tensor<64xf32>)
^loop(%carried: !aten.tensor<64xf32>):
  cf.cond_br %again, ^body, ^end
^body:
  %y = aten.compute "exp", #aten.formula<"a0: f32[]; i0 < 64; exp(a0[i0])"> (%carried) : !aten.tensor<64xf32>
  cf.br ^loop(%y : !aten.tensor<64xf32>)
^end:
  func.return
}
// CHECK-LABEL: func.func @carried() {
// CHECK:       rt.input "again"
// CHECK-NEXT:  cf.br ^loop
// CHECK-NEXT:  ^loop:
// CHECK-NEXT:  cf.cond_br %again, ^body, ^end
// CHECK-NEXT:  ^body:
// CHECK-NEXT:  cf.br ^loop
// CHECK-NEXT:  ^end:
// CHECK-NEXT:  func.return

// A result stays, with what is written to it.
func.func @returned() {
  %x = rt.input "x" : !aten.tensor<64xf32>
  %y = aten.compute "exp", #aten.formula<"a0: f32[]; i0 < 64; exp(a0[i0])"> (%x) : !aten.tensor<64xf32>
  aten.write "zero_", #aten.formula<"a0: f32[]; i0 < 64; f32(0.0), True, i0"> (%y)
  %result = rt.box 9 (%y) : !prim.any
  rt.store "result" (%result)
  func.return
}
// CHECK-LABEL: func.func @returned() {
// CHECK:       rt.input "x"
// CHECK-NEXT:  %y = aten.compute "exp", {{.*}}; i0 < 64; exp(a0[i0])"> (%x) : !aten.tensor<64xf32>
// CHECK-NEXT:  aten.write "zero_", {{.*}}; i0 < 64; f32(0.0), True, i0"> (%y)
// CHECK-NEXT:  %result = rt.box 9 (%y) : !prim.any
