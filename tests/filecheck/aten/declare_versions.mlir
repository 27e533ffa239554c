// RUN: tsopt %s --split-input-file -p declare-versions | filecheck %s

// %x is written through `.data` only, and %y through `detach`, which shares its version.
// CHECK: unversioned = ["source", "x"]
func.func @main() {
  %x = rt.input "x" : !aten.tensor<64xf32>
  %y = rt.input "y" : !aten.tensor<64xf32>
  %source = rt.input "source" : !aten.tensor<64xf32>
  %data = aten.detach_history(%x) attributes {own_version} : !aten.tensor<64xf32>
  %detached = aten.detach_history(%y) : !aten.tensor<64xf32>
  aten.write "copy_", #aten.formula<"a0: f32[], a1: f32[]; i0 < 64; a1[i0], True, i0"> (%data, %source)
  aten.write "copy_", #aten.formula<"a0: f32[], a1: f32[]; i0 < 64; a1[i0], True, i0"> (%detached, %source)
  func.return
}

// -----

// %unknown may be %x itself.
// CHECK:     // -----
// CHECK-NOT: unversioned
func.func @main() {
  %x = rt.input "x" : !aten.tensor<64xf32>
  %boxed = rt.input "boxed" : !prim.any
  %unknown = rt.unbox(%boxed) : !aten.tensor<64xf32>
  %data = aten.detach_history(%x) attributes {own_version} : !aten.tensor<64xf32>
  aten.write "copy_", #aten.formula<"a0: f32[], a1: f32[]; i0 < 64; a1[i0], True, i0"> (%data, %unknown)
  aten.write "copy_", #aten.formula<"a0: f32[], a1: f32[]; i0 < 64; a1[i0], True, i0"> (%unknown, %x)
  func.return
}
