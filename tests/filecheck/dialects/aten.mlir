// RUN: %roundtrip

func.func private @types(!aten.tensor<f32>, !aten.tensor<?x0x3xbf16>, !aten.tensor<2x3xu8, order [1, 0]>, !aten.tensor<2x?xi64, strides [none, 2]>, !aten.tensor<4xbool, numpy>, !aten.tensor<f64, numpy_scalar>) -> ()
func.func @operators(%x: !prim.any, %rest: !prim.any) {
  %y = aten.conv2d(%x, *%rest, "padding" = %x) : !prim.any
  %z = aten.relu_(%y) : !prim.tensor
  func.return
}
func.func @primitives(%x: !aten.tensor<?x4xf32>, %scale: f64) {
  %rows = aten.dimension_size 0 (%x) : index
  %stride = aten.dimension_stride 1 (%x) : index
  %sums = aten.compute "sum", #aten.formula<"a0: size, a1: f32[]; i0 < a0; sum([i1 < 4], a1[i0, i1])"> (%rows, %x) : !aten.tensor<?xf32>
  %padded = aten.compute "pad", #aten.formula<"a0: f32[]; i0 < 6; masked(a0[0, i0], i0 < 4, f32(-inf))"> (%x) : !aten.tensor<6xf32>
  %mixed = aten.compute "mixed", #aten.formula<"a0: f32[]; i0 < 4; select(a0[0, i0] < f32(0.5), bitcast(a0[1, i0], i32), i32(exp(a0[2, i0])))"> (%x) : !aten.tensor<4xi32>
  %fresh = aten.allocate #aten.formula<"; i0 < 2, i1 < 3; "> () : !aten.tensor<2x3xf32, order [1, 0]>
  aten.write "fill_", #aten.formula<"a0: f32[], a1: f64; i0 < 6; f32(a1), True, i0 // 3, i0 % 3"> (%fresh, %scale)
  aten.write "add_", #aten.formula<"a0: f32[]; i0 < 3; f32(1.0), i0 < 2, 0, i0">, "add" (%fresh)
  %column = aten.view #aten.formula<"a0: f32[], a1: size; ; 1, a1, 4"> (%x, %rows) : !aten.tensor<?xf32, strides [4]>
  %element, %twice = aten.scalar #aten.formula<"a0: f32[], a1: size; ; f64(a0[0, 0]), 2 * a1"> (%x, %rows) : f64, index
  %cut = aten.detach_history(%x) attributes {differentiable} : !aten.tensor<?x4xf32>
  aten.depend(%cut, %x, %sums) attributes {as_leaf}
  aten.set_requires_grad true (%cut)
  %tracked = aten.has_requires_grad(%cut) : i1
  %leaf = aten.has_no_history(%cut) : i1
  %gradient, %reached = aten.gradient 1 (%sums, %sums, %x) : !aten.tensor<?x4xf32>, i1
  aten.custom_gradient 1 (%sums, %x) {
  ^bb0(%seed: !aten.tensor<?xf32>):
    aten.yield_gradients(%gradient, %reached)
  }
  aten.launch @kernel, "relu" (%fresh, %x)
  aten.launch_blocks [[@first, "a", [[2, float32], 1, "block"]], [@second, "b", [0, [2, float32]]]] (%rows, %twice, %fresh, %x, %stride)
  func.return
}
aten.kernel @kernel, #aten.formula<"a0: f32[], a1: f32[]; i0 < 4; a1[0, i0], True, i0">, [[4], [none, 4]], "add"

// CHECK:      func.func private @types(!aten.tensor<f32>, !aten.tensor<?x0x3xbf16>, !aten.tensor<2x3xu8, order [1, 0]>, !aten.tensor<2x?xi64, strides [none, 2]>, !aten.tensor<4xbool, numpy>, !aten.tensor<f64, numpy_scalar>) -> ()
// CHECK-NEXT: func.func @operators(%x: !prim.any, %rest: !prim.any) {
// CHECK-NEXT:   %y = aten.conv2d(%x, *%rest, "padding" = %x) : !prim.any
// CHECK-NEXT:   %z = aten.relu_(%y) : !prim.tensor
// CHECK-NEXT:   func.return
// CHECK-NEXT: }
// CHECK-NEXT: func.func @primitives(%x: !aten.tensor<?x4xf32>, %scale: f64) {
// CHECK-NEXT:   %rows = aten.dimension_size 0 (%x) : index
// CHECK-NEXT:   %stride = aten.dimension_stride 1 (%x) : index
// CHECK-NEXT:   %sums = aten.compute "sum", #aten.formula<"a0: size, a1: f32[]; i0 < a0; sum([i1 < 4], a1[i0, i1])"> (%rows, %x) : !aten.tensor<?xf32>
// CHECK-NEXT:   %padded = aten.compute "pad", #aten.formula<"a0: f32[]; i0 < 6; masked(a0[0, i0], i0 < 4, f32(-inf))"> (%x) : !aten.tensor<6xf32>
// CHECK-NEXT:   %mixed = aten.compute "mixed", #aten.formula<"a0: f32[]; i0 < 4; select(a0[0, i0] < f32(0.5), bitcast(a0[1, i0], i32), i32(exp(a0[2, i0])))"> (%x) : !aten.tensor<4xi32>
// CHECK-NEXT:   %fresh = aten.allocate #aten.formula<"; i0 < 2, i1 < 3; "> () : !aten.tensor<2x3xf32, order [1, 0]>
// CHECK-NEXT:   aten.write "fill_", #aten.formula<"a0: f32[], a1: f64; i0 < 6; f32(a1), True, i0 // 3, i0 % 3"> (%fresh, %scale)
// CHECK-NEXT:   aten.write "add_", #aten.formula<"a0: f32[]; i0 < 3; f32(1.0), i0 < 2, 0, i0">, "add" (%fresh)
// CHECK-NEXT:   %column = aten.view #aten.formula<"a0: f32[], a1: size; ; 1, a1, 4"> (%x, %rows) : !aten.tensor<?xf32, strides [4]>
// CHECK-NEXT:   %element, %twice = aten.scalar #aten.formula<"a0: f32[], a1: size; ; f64(a0[0, 0]), 2 * a1"> (%x, %rows) : f64, index
// CHECK-NEXT:   %cut = aten.detach_history(%x) attributes {differentiable} : !aten.tensor<?x4xf32>
// CHECK-NEXT:   aten.depend(%cut, %x, %sums) attributes {as_leaf}
// CHECK-NEXT:   aten.set_requires_grad true (%cut)
// CHECK-NEXT:   %tracked = aten.has_requires_grad(%cut) : i1
// CHECK-NEXT:   %leaf = aten.has_no_history(%cut) : i1
// CHECK-NEXT:   %gradient, %reached = aten.gradient 1 (%sums, %sums, %x) : !aten.tensor<?x4xf32>, i1
// CHECK-NEXT:   aten.custom_gradient 1 (%sums, %x) {
// CHECK-NEXT:   ^bb0(%seed: !aten.tensor<?xf32>):
// CHECK-NEXT:     aten.yield_gradients(%gradient, %reached)
// CHECK-NEXT:   }
// CHECK-NEXT:   aten.launch @kernel, "relu" (%fresh, %x)
// CHECK-NEXT:   aten.launch_blocks [[@first, "a", [[2, float32], 1, "block"]], [@second, "b", [0, [2, float32]]]] (%rows, %twice, %fresh, %x, %stride)
// CHECK-NEXT:   func.return
// CHECK-NEXT: }
// CHECK-NEXT: aten.kernel @kernel, #aten.formula<"a0: f32[], a1: f32[]; i0 < 4; a1[0, i0], True, i0">, [[4], [none, 4]], "add"

// -----

func.func private @described() -> () attributes {aten.group = #aten.group<["rows0", 2]>}
// CHECK: func.func private @described() -> () attributes {aten.group = #aten.group<["rows0", 2]>}
