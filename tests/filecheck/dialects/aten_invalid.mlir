// RUN: %diagnose

// expected-error {{the order must name each dimension once}}
func.func @f() {
  %y = rt.input "y" : !aten.tensor<2x3xf32, order [0, 0]>
  func.return
}

// -----

// expected-error {{needs a stride for each size}}
func.func @f() {
  %y = rt.input "y" : !aten.tensor<2x3xf32, strides [1]>
  func.return
}

// -----

// expected-error {{expected an element type}}
func.func @f() {
  %y = rt.input "y" : !aten.tensor<2xc64>
  func.return
}

// -----

// expected-error {{'[' expected}}
func.func @f() {
  %y = rt.input "y" : !aten.tensor<2xf32, order "first">
  func.return
}

// -----

// expected-error {{aten.no_such_operator}}
func.func @f(%x: !aten.tensor<4xf32>) {
  %y = aten.no_such_operator(%x) : !prim.any
  func.return
}

// -----

// expected-error {{bad formula: 'a1' is not defined}}
func.func @f(%x: !aten.tensor<4xf32>) {
  %y = aten.compute "f", #aten.formula<"a0: f32[]; i0 < 4; a1[i0]"> (%x) : !aten.tensor<4xf32>
  func.return
}

// -----

// expected-error {{there is no function 'frob'}}
func.func @f(%x: !aten.tensor<4xf32>) {
  %y = aten.compute "f", #aten.formula<"a0: f32[]; i0 < 4; frob(a0[i0])"> (%x) : !aten.tensor<4xf32>
  func.return
}

// -----

// expected-error {{is no loop}}
func.func @f() {
  %y = aten.allocate #aten.formula<"; 4; "> () : !aten.tensor<4xf32>
  func.return
}

// -----

// expected-error {{the formula: expected FormulaAttr}}
func.func @f() {
  %y = aten.allocate 4 () : !aten.tensor<4xf32>
  func.return
}

// -----

// expected-error {{needs one operand for each input}}
func.func @f() {
  %y = aten.compute "f", #aten.formula<"a0: f32[]; i0 < 4; a0[i0]"> () : !aten.tensor<4xf32>
  func.return
}

// -----

// expected-error {{which its formula does not expect}}
func.func @f(%x: !aten.tensor<4xf32>) {
  %y = aten.compute "f", #aten.formula<"a0: f64[]; i0 < 4; a0[i0]"> (%x) : !aten.tensor<4xf64>
  func.return
}

// -----

// expected-error {{needs 1 indices}}
func.func @f(%x: !aten.tensor<4xf32>) {
  %y = aten.compute "f", #aten.formula<"a0: f32[]; i0 < 4; a0[i0, i0]"> (%x) : !aten.tensor<4xf32>
  func.return
}

// -----

// expected-error {{uses a variable outside its loop}}
func.func @f(%x: !aten.tensor<4xf32>) {
  %y = aten.compute "f", #aten.formula<"a0: f32[]; i0 < 4; sum([i1 < 4], a0[i1]) + a0[i1]"> (%x) : !aten.tensor<4xf32>
  func.return
}

// -----

// expected-error {{with the extents of the loops}}
func.func @f() {
  %y = aten.allocate #aten.formula<"; i0 < 4; "> () : !aten.tensor<5xf32>
  func.return
}

// -----

// expected-error {{one value of the element type}}
func.func @f(%x: !aten.tensor<4xf32>) {
  %y = aten.compute "f", #aten.formula<"a0: f32[]; i0 < 4; a0[i0]"> (%x) : !aten.tensor<4xi32>
  func.return
}

// -----

// expected-error {{needs a tensor to write to}}
func.func @f() {
  aten.write "f", #aten.formula<"; i0 < 4; f32(0.0), True, i0"> ()
  func.return
}

// -----

// expected-error {{must give a value, a mask and a position}}
func.func @f(%x: !aten.tensor<4xf32>) {
  aten.write "f", #aten.formula<"a0: f32[]; i0 < 4; f32(0.0), True"> (%x)
  func.return
}

// -----

// expected-error {{combines by one of}}
func.func @f(%x: !aten.tensor<4xf32>) {
  aten.write "f", #aten.formula<"a0: f32[]; i0 < 4; f32(0.0), True, i0">, "sub" (%x)
  func.return
}

// -----

// expected-error {{must give an offset, sizes and strides}}
func.func @f(%x: !aten.tensor<4xf32>) {
  %y = aten.view #aten.formula<"a0: f32[]; ; 0, 2"> (%x) : !aten.tensor<2xf32>
  func.return
}

// -----

// expected-error {{the types that the formula gives}}
func.func @f(%n: index) {
  %y = aten.scalar #aten.formula<"a0: index; ; a0 + 1"> (%n) : f64
  func.return
}

// -----

// expected-error {{the tensor has no such dimension}}
func.func @f(%x: !aten.tensor<4xf32>) {
  %y = aten.dimension_size 1 (%x) : index
  func.return
}

// -----

func.func @main(%count: index) {
  // expected-error {{a step names a missing argument}}
  aten.launch_blocks [[@first, "a", [0]]] (%count, %count)
  func.return
}

// -----

func.func @f(%x: !aten.tensor<4xf32>) {
  // expected-error {{the result must have the type of the operand}}
  %y = aten.detach_history(%x) : !aten.tensor<2xf32>
  func.return
}

// -----

// expected-error {{expected operators and their roles}}
func.func @f() {
  %y = aten.compute "relu:lazy", #aten.formula<"; i0 < 4; f32(0.0)"> () : !aten.tensor<4xf32>
  func.return
}

// -----

// expected-error {{needs a seed for each output, and two results for each input}}
func.func @f(%x: !aten.tensor<2xf32>) {
  %gradient = aten.gradient 1 (%x, %x, %x) : !aten.tensor<2xf32>
  func.return
}

// -----

// expected-error {{the rule takes a gradient for each result}}
func.func @f(%x: !aten.tensor<2xf32>, %given: i1) {
  aten.custom_gradient 1 (%x, %x) {
  ^bb0(%seed: !aten.tensor<3xf32>):
    aten.yield_gradients(%x, %given)
  }
  func.return
}

// -----

// expected-error {{must end a rule, with two values for each of its sources}}
func.func @f(%x: !aten.tensor<2xf32>) {
  aten.custom_gradient 1 (%x, %x) {
  ^bb0(%seed: !aten.tensor<2xf32>):
    aten.yield_gradients(%seed)
  }
  func.return
}

// -----

// expected-error {{needs a shape for each tensor of its formula}}
aten.kernel @kernel, #aten.formula<"a0: f32[], a1: f32[]; i0 < 4; a1[i0], True, i0">, [[4]]

// -----

// expected-error {{must give a value, a mask and a position}}
aten.kernel @kernel, #aten.formula<"a0: f32[], a1: f32[]; i0 < 4; a1[i0], True, i0">, [[4, 1], [4]]
