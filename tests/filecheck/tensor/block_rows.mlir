// RUN: tsopt %s --split-input-file -p block-rows,outline-kernels | filecheck %s

// The wide tensor exists only as a band of rows, in each thread's own memory.
// CHECK-NOT: aten.launch @
// CHECK:     aten.launch_blocks {{.*}}"widen"{{.*}}"pool"
// CHECK-NOT: aten.launch @
func.func @main() {
  %x = rt.input "x" : !aten.tensor<1024x256xf32>
  %wide = aten.compute "widen", #aten.formula<"a0: f32[]; i0 < 1024, i1 < 256, i2 < 16; a0[i0, i1]"> (%x) : !aten.tensor<1024x256x16xf32>
  %y = aten.compute "pool", #aten.formula<"a0: f32[]; i0 < 1022, i1 < 256; sum([i2 < 3, i3 < 16], a0[i0 + i2, i1, i3])"> (%wide) : !aten.tensor<1022x256xf32>
  %result = rt.box 9 (%y) : !prim.any
  rt.store "result" (%result)
  func.return
}

// -----

// A write to its source stands between, so the first kernel cannot wait for the last.
// CHECK-LABEL: rt.input "written"
// CHECK-NOT:   aten.launch_blocks
func.func @main() {
  %x = rt.input "written" : !aten.tensor<1024x256xf32>
  %wide = aten.compute "widen", #aten.formula<"a0: f32[]; i0 < 1024, i1 < 256, i2 < 16; a0[i0, i1]"> (%x) : !aten.tensor<1024x256x16xf32>
  aten.write "zero_", #aten.formula<"a0: f32[]; i0 < 256; f32(0.0), True, 0, i0"> (%x)
  %y = aten.compute "pool", #aten.formula<"a0: f32[]; i0 < 1022, i1 < 256; sum([i2 < 3, i3 < 16], a0[i0 + i2, i1, i3])"> (%wide) : !aten.tensor<1022x256xf32>
  %result = rt.box 9 (%y) : !prim.any
  rt.store "result" (%result)
  func.return
}

// -----

// A square of unknown size is taken to be large. A thread's memory then grows with one side of it.
// CHECK-LABEL: rt.input "square"
// CHECK-NOT:   aten.launch @
// CHECK:       aten.launch_blocks {{.*}}"scores"{{.*}}"total"
func.func @main() {
  %x = rt.input "square" : !aten.tensor<?xf32>
  %n = aten.dimension_size 0 (%x) : index
  %scores = aten.compute "scores", #aten.formula<"a0: size, a1: f32[]; i0 < a0, i1 < a0; a1[i0] * a1[i1]"> (%n, %x) : !aten.tensor<?x?xf32>
  %y = aten.compute "total", #aten.formula<"a0: size, a1: f32[]; i0 < a0; sum([i1 < a0], a1[i0, i1])"> (%n, %scores) : !aten.tensor<?xf32>
  %result = rt.box 9 (%y) : !prim.any
  rt.store "result" (%result)
  func.return
}
