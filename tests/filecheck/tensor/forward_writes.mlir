// RUN: tsopt %s -p forward-writes | filecheck %s

// The write becomes a new tensor. An earlier reader keeps the old one, and a later one gets the new.
func.func @whole() {
  %x = rt.input "x" : !aten.tensor<64xf32>
  %y = aten.compute "exp", #aten.formula<"a0: f32[]; i0 < 64; exp(a0[i0])"> (%x) : !aten.tensor<64xf32>
  %before = aten.compute "exp", #aten.formula<"a0: f32[]; i0 < 64; exp(a0[i0])"> (%y) : !aten.tensor<64xf32>
  aten.write "neg_", #aten.formula<"a0: f32[]; i0 < 64; neg(a0[i0]), True, i0"> (%y)
  %result = rt.box 9 (%y) : !prim.any
  rt.store "result" (%result)
  func.return
}
// CHECK-LABEL: func.func @whole() {
// CHECK:       rt.input "x"
// CHECK-NEXT:  %y = aten.compute "exp", {{.*}}; i0 < 64; exp(a0[i0])"> (%x) : !aten.tensor<64xf32>
// CHECK-NEXT:  %before = aten.compute "exp", {{.*}}; i0 < 64; exp(a0[i0])"> (%y) : !aten.tensor<64xf32>
// CHECK-NEXT:  %[[NEG:\w+]] = aten.compute "neg_", {{.*}}; i0 < 64; neg(a0[i0])"> (%y) : !aten.tensor<64xf32>
// CHECK-NEXT:  %result = rt.box 9 (%[[NEG]]) : !prim.any

// The caller sees its argument, so this write stays.
func.func @argument() {
  %x = rt.input "x" : !aten.tensor<64xf32>
  aten.write "neg_", #aten.formula<"a0: f32[]; i0 < 64; neg(a0[i0]), True, i0"> (%x)
  func.return
}
// CHECK-LABEL: func.func @argument() {
// CHECK:       rt.input "x"
// CHECK-NEXT:  aten.write "neg_", {{.*}}; i0 < 64; neg(a0[i0]), True, i0"> (%x)
// CHECK-NEXT:  func.return

// The other half of the tensor keeps its values.
func.func @part() {
  %x = rt.input "x" : !aten.tensor<64xf32>
  %y = aten.compute "exp", #aten.formula<"a0: f32[]; i0 < 64; exp(a0[i0])"> (%x) : !aten.tensor<64xf32>
  aten.write "zero_", #aten.formula<"a0: f32[]; i0 < 32; f32(0.0), True, i0"> (%y)
  %result = rt.box 9 (%y) : !prim.any
  rt.store "result" (%result)
  func.return
}
// CHECK-LABEL: func.func @part() {
// CHECK:       rt.input "x"
// CHECK-NEXT:  %y = aten.compute "exp", {{.*}}; i0 < 64; exp(a0[i0])"> (%x) : !aten.tensor<64xf32>
// CHECK-NEXT:  aten.write "zero_", {{.*}}; i0 < 32; f32(0.0), True, i0"> (%y)
// CHECK-NEXT:  %result = rt.box 9 (%y) : !prim.any

// The tensor has been stored, so the write must reach that memory.
func.func @escaped() {
  %x = rt.input "x" : !aten.tensor<64xf32>
  %y = aten.compute "exp", #aten.formula<"a0: f32[]; i0 < 64; exp(a0[i0])"> (%x) : !aten.tensor<64xf32>
  %result = rt.box 9 (%y) : !prim.any
  rt.store "result" (%result)
  aten.write "neg_", #aten.formula<"a0: f32[]; i0 < 64; neg(a0[i0]), True, i0"> (%y)
  func.return
}
// CHECK-LABEL: func.func @escaped() {
// CHECK:       rt.input "x"
// CHECK-NEXT:  %y = aten.compute "exp", {{.*}}; i0 < 64; exp(a0[i0])"> (%x) : !aten.tensor<64xf32>
// CHECK-NEXT:  %result = rt.box 9 (%y) : !prim.any
// CHECK:       aten.write "neg_", {{.*}}; i0 < 64; neg(a0[i0]), True, i0"> (%y)
// CHECK-NEXT:  func.return
