// RUN: tsopt %s -p settle-copies | filecheck %s

// A copy that is only read makes no difference.
func.func @read() {
  %x = rt.input "x" : !aten.tensor<64xf32>
  %differs = rt.input "differs" : i1
  %found = rt.input "found" : !prim.any
  %y = aten.compute "reshape", #aten.formula<"a0: f32[]; i0 < 64; a0[i0]"> (%x) : !aten.tensor<64xf32>
  rt.assume "site" (%differs, %found, %x, %y)
  %z = aten.compute "exp", #aten.formula<"a0: f32[]; i0 < 64; exp(a0[i0])"> (%y) : !aten.tensor<64xf32>
  %result = rt.box 9 (%z) : !prim.any
  rt.store "result" (%result)
  func.return
}
// CHECK-LABEL: func.func @read() {
// CHECK:       rt.input "x"
// CHECK-NEXT:  %y = aten.compute "reshape", {{.*}}; i0 < 64; a0[i0]"> (%x) : !aten.tensor<64xf32>
// CHECK-NEXT:  %z = aten.compute "exp", {{.*}}; i0 < 64; exp(a0[i0])"> (%y) : !aten.tensor<64xf32>
// CHECK-NEXT:  %result = rt.box 9 (%z) : !prim.any

// A store to the copy would reach the argument if it were a view.
func.func @written() {
  %x = rt.input "x" : !aten.tensor<64xf32>
  %differs = rt.input "differs" : i1
  %found = rt.input "found" : !prim.any
  %y = aten.compute "reshape", #aten.formula<"a0: f32[]; i0 < 64; a0[i0]"> (%x) : !aten.tensor<64xf32>
  rt.assume "site" (%differs, %found, %x, %y)
  aten.write "zero_", #aten.formula<"a0: f32[]; i0 < 64; f32(0.0), True, i0"> (%y)
  %z = aten.compute "exp", #aten.formula<"a0: f32[]; i0 < 64; exp(a0[i0])"> (%y) : !aten.tensor<64xf32>
  %result = rt.box 9 (%z) : !prim.any
  rt.store "result" (%result)
  func.return
}
// CHECK-LABEL: func.func @written() {
// CHECK:       rt.input "found"
// CHECK-NEXT:  %y = aten.compute "reshape", {{.*}}; i0 < 64; a0[i0]"> (%x) : !aten.tensor<64xf32>
// CHECK-NEXT:  rt.assume "site" (%differs, %found)
// CHECK-NEXT:  aten.write "zero_", {{.*}}; i0 < 64; f32(0.0), True, i0"> (%y)
// CHECK-NEXT:  %z = aten.compute "exp", {{.*}}; i0 < 64; exp(a0[i0])"> (%y) : !aten.tensor<64xf32>
// CHECK-NEXT:  %result = rt.box 9 (%z) : !prim.any

// The caller could store to the result, and look at the argument.
func.func @returned() {
  %x = rt.input "x" : !aten.tensor<64xf32>
  %differs = rt.input "differs" : i1
  %found = rt.input "found" : !prim.any
  %y = aten.compute "reshape", #aten.formula<"a0: f32[]; i0 < 64; a0[i0]"> (%x) : !aten.tensor<64xf32>
  rt.assume "site" (%differs, %found, %x, %y)
  %result = rt.box 9 (%y) : !prim.any
  rt.store "result" (%result)
  func.return
}
// CHECK-LABEL: func.func @returned() {
// CHECK:       rt.input "found"
// CHECK-NEXT:  %y = aten.compute "reshape", {{.*}}; i0 < 64; a0[i0]"> (%x) : !aten.tensor<64xf32>
// CHECK-NEXT:  rt.assume "site" (%differs, %found)
// CHECK-NEXT:  %result = rt.box 9 (%y) : !prim.any
