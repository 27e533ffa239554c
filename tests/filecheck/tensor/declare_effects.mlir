// RUN: tsopt --split-input-file %s -p declare-effects | filecheck %s

// Only the input that is written is listed, and a guard may fail.
func.func @main() {
  %x = rt.input "x" : !aten.tensor<64xf32>
  %source = rt.input "source" : !aten.tensor<64xf32>
  %expected = rt.input "expected" : i1
  %found = rt.input "found" : !prim.any
  rt.assume "site" (%expected, %found)
  aten.write "copy_", #aten.formula<"a0: f32[], a1: f32[]; i0 < 64; a1[i0], True, i0"> (%x, %source)
  func.return
}
// CHECK:       builtin.module attributes {rt.interface = #rt.interface<written = ["x"], effects = ["deoptimizes"]>} {

// -----

// A write through a block argument may reach any input that is passed on.
func.func @main() {
  %x = rt.input "x" : !aten.tensor<64xf32>
  %source = rt.input "source" : !aten.tensor<64xf32>
  cf.br ^next(%x : !aten.tensor<64xf32>)
^next(%passed: !aten.tensor<64xf32>):
  aten.write "copy_", #aten.formula<"a0: f32[], a1: f32[]; i0 < 64; a1[i0], True, i0"> (%passed, %source)
  func.return
}
// CHECK:       builtin.module attributes {rt.interface = #rt.interface<written = ["x"]>} {

// -----

// A write to a new tensor is no effect.
func.func @main() {
  %x = rt.input "x" : !aten.tensor<64xf32>
  %y = aten.compute "exp", #aten.formula<"a0: f32[]; i0 < 64; exp(a0[i0])"> (%x) : !aten.tensor<64xf32>
  aten.write "neg_", #aten.formula<"a0: f32[]; i0 < 64; neg(a0[i0]), True, i0"> (%y)
  %result = rt.box 9 (%y) : !prim.any
  rt.store "result" (%result)
  func.return
}
// CHECK:       builtin.module attributes {rt.interface = #rt.interface<>} {
