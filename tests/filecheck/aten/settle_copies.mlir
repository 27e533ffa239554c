// RUN: tsopt %s -p settle-copies | filecheck %s

// A store to the copy would reach the argument if it were a view. A copy that is only read makes no difference.
// CHECK:     rt.assume "written" (%differs, %found)
// CHECK-NOT: rt.assume
func.func @main() {
  %x = rt.input "x" : !aten.tensor<64xf32>
  %differs = rt.input "differs" : i1
  %found = rt.input "found" : !prim.any
  %written = aten.compute "reshape", #aten.formula<"a0: f32[]; i0 < 64; a0[i0]"> (%x) : !aten.tensor<64xf32>
  rt.assume "written" (%differs, %found, %x, %written)
  aten.write "zero_", #aten.formula<"a0: f32[]; i0 < 64; f32(0.0), True, i0"> (%written)
  aten.write "copy_", #aten.formula<"a0: f32[], a1: f32[]; i0 < 64; a1[i0], True, i0"> (%x, %written)
  %read = aten.compute "reshape", #aten.formula<"a0: f32[]; i0 < 64; a0[i0]"> (%x) : !aten.tensor<64xf32>
  rt.assume "read" (%differs, %found, %x, %read)
  %first = aten.scalar #aten.formula<"a0: f32[]; ; f32(0.0) < a0[0]"> (%read) : i1
  rt.check "ValueError", "not positive" (%first)
  func.return
}
