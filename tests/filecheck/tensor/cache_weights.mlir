// RUN: tsopt --split-input-file %s -p cache-weights | filecheck %s

// Many rows need a packed copy of their weight. One row reads its own in place, and `x` is no weight.
builtin.module attributes {rt.options = #rt.options<weights = ["packed", "in place"]>} {
  func.func @main() {
    %x = rt.input "x" : !aten.tensor<512x512xf32>
    %a = rt.input "packed" : !aten.tensor<512x512xf32>
    %b = rt.input "in place" : !aten.tensor<512x512xf32>
    %y = aten.compute "linear", #aten.formula<"a0: f32[], a1: f32[]; i0 < 512, i1 < 512; sum([i2 < 512], a0[i0, i2] * a1[i1, i2])"> (%x, %a) : !aten.tensor<512x512xf32>
    %z = aten.compute "linear", #aten.formula<"a0: f32[], a1: f32[]; i0 < 512; sum([i1 < 512], a0[0, i1] * a1[i0, i1])"> (%y, %b) : !aten.tensor<512xf32>
    func.return
  }
}
// CHECK:      rt.input "x" :
// CHECK-NEXT: rt.input "packed", cached :
// CHECK-NEXT: rt.input "in place" :

// -----

// A write to any input may be one to the weight.
builtin.module attributes {rt.options = #rt.options<weights = ["w"]>, rt.interface = #rt.interface<written = ["x"]>} {
  func.func @main() {
    %w = rt.input "w" : !aten.tensor<512x512xf32>
    func.return
  }
}
// CHECK: rt.input "w" :

// -----

builtin.module attributes {rt.options = #rt.options<weights = ["small"]>} {
  func.func @main() {
    %w = rt.input "small" : !aten.tensor<64x64xf32>
    func.return
  }
}
// CHECK: rt.input "small" :
