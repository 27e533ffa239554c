// RUN: %diagnose

// expected-error {{the conversion: expected a Conversion}}
func.func @f(%v: vector<4xf32>) {
  %y = kernel.convert "round" (%v) : vector<4xi32>
  func.return
}

// -----

// expected-error {{cannot change the number of lanes}}
func.func @f(%v: vector<4xf32>) {
  %y = kernel.convert "fptosi" (%v) : vector<8xi32>
  func.return
}

// -----

// expected-error {{both choices must have its type}}
func.func @f(%v: vector<4xf32>, %wide: vector<4xf64>, %mask: vector<4xi1>) {
  %y = kernel.select(%mask, %v, %wide) : vector<4xf32>
  func.return
}

// -----

// expected-error {{combines by one of}}
func.func @f(%t: tensor<4xf32>, %where: tensor<4xindex>, %chosen: tensor<4xi1>) {
  %y = kernel.update ["sub", float32] (%t, %t, %chosen, %where) : tensor<4xf32>
  func.return
}

// -----

// expected-error {{needs positions for each dimension}}
func.func @f(%t: tensor<4xf32>, %chosen: tensor<4xi1>) {
  %y = kernel.update none (%t, %t, %chosen) : tensor<4xf32>
  func.return
}

// -----

// expected-error {{there is no dtype "real"}}
func.func @f(%x: f32, %y: f64) {
  %z = kernel.apply "pow", "real" (%x, %x) : f32
  func.return
}

// -----

// expected-error {{needs operands of one type}}
func.func @f(%x: f32, %y: f64) {
  %z = kernel.apply "pow", "f32" (%x, %y) : f32
  func.return
}

// -----

// expected-error {{a size must be positive}}
func.func private @f(tensor<4xf32>) attributes {kernel.schedule = #kernel.schedule<vector = [0, 0]>}

// -----

// expected-error {{unrolled once at most}}
func.func private @f(tensor<4xf32>) attributes {kernel.schedule = #kernel.schedule<vector = [0, 8], unroll = [[0, 2]]>}

// -----

// expected-error {{there is no field 'lanes'}}
func.func private @f(tensor<4xf32>) attributes {kernel.schedule = #kernel.schedule<lanes = 8>}

// -----

// expected-error {{expected int, not true}}
func.func private @f(tensor<4xf32>) attributes {kernel.schedule = #kernel.schedule<parallel = true>}

// -----

// expected-error {{there is no function 'load'}}
func.func @f(%x: f32) {
  %y = kernel.apply "load", "f32" (%x) : f32
  func.return
}

// -----

// expected-error {{a sparse tile has one loop over rows at most}}
func.func private @f(tensor<4xf32>) attributes {kernel.schedule = #kernel.schedule<unroll = [[0, 2], [1, 2]], sparse = true>}

// -----

// expected-error {{at least one term}}
func.func private @f(tensor<4xf32>) attributes {kernel.schedule = #kernel.schedule<terms = 0>}

// -----

// expected-error {{parallel levels must not be negative}}
func.func private @f(tensor<4xf32>) attributes {kernel.schedule = #kernel.schedule<parallel = -1>}

// -----

// expected-error {{neither the loop nor the distance of a fetch may be negative}}
func.func private @f(tensor<4xf32>) attributes {kernel.schedule = #kernel.schedule<vector = [0, 4], fetch = [0, -1]>}

// -----

// expected-error {{only a vectorised kernel can prefetch}}
func.func private @f(tensor<4xf32>) attributes {kernel.schedule = #kernel.schedule<prefetch = true>}

// -----

// expected-error {{the shorter heights must be positive, and fall}}
func.func private @f(tensor<4xf32>) attributes {kernel.schedule = #kernel.schedule<unroll = [[0, 4]], shorter = [2, 3]>}

// -----

// expected-error {{needs operands of its dtype}}
func.func @f(%x: f32) {
  %y = kernel.apply "exp", "f64" (%x) : f32
  func.return
}

// -----

// expected-error {{cannot take f32 to i32 by that conversion}}
func.func @f(%x: f32) {
  %y = kernel.convert "extsi" (%x) : i32
  func.return
}

// -----

// expected-error {{needs at most 64 bools}}
func.func @f(%mask: vector<128xi1>) {
  %bits = kernel.bits(%mask) : i64
  func.return
}

// -----

// expected-error {{needs an index for each dimension}}
func.func @f(%t: tensor<4xf32>, %inside: i1, %other: f32, %at: index) {
  %y = kernel.masked_extract(%t, %inside, %other, %at, %at) : f32
  func.return
}

// -----

// expected-error {{must give the element type}}
func.func @f(%t: tensor<4xf32>, %inside: i1, %other: f32, %at: index) {
  %y = kernel.masked_extract(%t, %inside, %other, %at) : f64
  func.return
}

// -----

// expected-error {{a mask of i1 and positions of index}}
func.func @f(%t: tensor<4xf32>, %where: tensor<4xindex>, %chosen: tensor<4xi1>) {
  %y = kernel.update none (%t, %t, %t, %where) : tensor<4xf32>
  func.return
}

// -----

// expected-error {{must give the type of its destination}}
func.func @f(%t: tensor<4xf32>, %where: tensor<4xindex>, %chosen: tensor<4xi1>) {
  %y = kernel.update none (%t, %t, %chosen, %where) : tensor<5xf32>
  func.return
}

// -----

// expected-error {{must merge in the destination's element type}}
func.func @f(%t: tensor<4xf32>, %where: tensor<4xindex>, %chosen: tensor<4xi1>) {
  %y = kernel.update ["add", int32] (%t, %t, %chosen, %where) : tensor<4xf32>
  func.return
}
