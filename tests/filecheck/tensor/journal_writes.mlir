// RUN: tsopt --split-input-file %s -p journal-writes | filecheck %s

// A small write before a guard is journaled, a large one is backed up, and one after the last guard needs neither.
builtin.module attributes {rt.interface = #rt.interface<written = ["cache", "whole", "late"], effects = ["deoptimizes"]>} {
func.func @main() {
  %cache = rt.input "cache" : !aten.tensor<128x64xf32>
  %whole = rt.input "whole" : !aten.tensor<8192xf32>
  %late = rt.input "late" : !aten.tensor<8192xf32>
  %expected = rt.input "expected" : i1
  %found = rt.input "found" : !prim.any
  aten.write "setitem", #aten.formula<"a0: f32[]; i0 < 64; f32(1.0), i0 < 9, 5, i0"> (%cache)
  aten.write "zero_", #aten.formula<"a0: f32[]; i0 < 8192; f32(0.0), True, i0"> (%whole)
  rt.assume "site" (%expected, %found)
  aten.write "setitem", #aten.formula<"a0: f32[]; i0 < 64; f32(1.0), True, i0"> (%late)
  func.return
}
}
// CHECK:       backed_up = ["whole"]
// CHECK:       rt.input "found"
// CHECK-NEXT:  %[[WHERE:\w+]] = aten.compute "setitem:snapshot", #aten.formula<"; i0 < 64; select(i0 < 9, i64(i0 + 320), i64(-1))">
// CHECK-NEXT:  %[[OLD:\w+]] = aten.compute "setitem:snapshot", {{.*}}masked(a0[5, i0], i0 < 9, f32(0.0))"> (%cache)
// CHECK-NEXT:  rt.call "journal.add" (%cache, %[[WHERE]], %[[OLD]])
// CHECK-NEXT:  aten.write "setitem", {{.*}} (%cache)
// CHECK-NEXT:  aten.write "zero_", {{.*}} (%whole)
// CHECK-NEXT:  rt.assume
// CHECK-NEXT:  aten.write "setitem", {{.*}} (%late)
