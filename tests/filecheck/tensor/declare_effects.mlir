// RUN: tsopt %s -p declare-effects | filecheck %s

// CHECK: written = ["x"], effects = ["deoptimizes"]
func.func @main() {
  %x = rt.input "x" : !aten.tensor<64xf32>
  %source = rt.input "source" : !aten.tensor<64xf32>
  %expected = rt.input "expected" : i1
  %found = rt.box 0 () : !prim.any
  rt.assume "site" (%expected, %found)
  aten.write "copy_", #aten.formula<"a0: f32[], a1: f32[]; i0 < 64; a1[i0], True, i0"> (%x, %source)
  func.return
}
