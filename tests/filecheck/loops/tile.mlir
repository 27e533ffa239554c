// RUN: tsopt --split-input-file %s -p lower-to-tensor,vectorize,tile | filecheck %s

// A product keeps several rows of vectors in registers.
// CHECK: aten.launch @[[KERNEL:\w+]], "linear"
// CHECK: func.func private @[[KERNEL]]({{.*}}vector = {{.*}}unroll = {{.*}}order = 
func.func @main() {
  %x = rt.input "x" : !aten.tensor<96x128xf32>
  %w = rt.input "w" : !aten.tensor<256x128xf32>
  %y = aten.compute "linear", #aten.formula<"a0: f32[], a1: f32[]; i0 < 96, i1 < 256; sum([i2 < 128], a0[i0, i2] * a1[i1, i2])"> (%x, %w) : !aten.tensor<96x256xf32>
  %result = rt.box 9 (%y) : !prim.any
  rt.store "result" (%result)
  func.return
}

// -----

// Where the rows may be few, the last tile is one of three heights.
// CHECK: shorter = [3, 2]
func.func @main() {
  %x = rt.input "x" : !aten.tensor<?x128xf32>
  %w = rt.input "w" : !aten.tensor<256x128xf32>
  %n = aten.dimension_size 0 (%x) : index
  %y = aten.compute "linear", #aten.formula<"a0: f32[], a1: f32[], a2: size; i0 < a2, i1 < 256; sum([i2 < 128], a0[i0, i2] * a1[i1, i2])"> (%x, %w, %n) : !aten.tensor<?x256xf32>
  %result = rt.box 9 (%y) : !prim.any
  rt.store "result" (%result)
  func.return
}

// -----

// A result that no cache holds is fetched ahead of its stores.
// CHECK: aten.launch @{{\w+}}, "neg"
// CHECK: prefetch = true
func.func @main() {
  %x = rt.input "x" : !aten.tensor<8000000xf32>
  %y = aten.compute "neg", #aten.formula<"a0: f32[]; i0 < 8000000; -a0[i0]"> (%x) : !aten.tensor<8000000xf32>
  %result = rt.box 9 (%y) : !prim.any
  rt.store "result" (%result)
  func.return
}
