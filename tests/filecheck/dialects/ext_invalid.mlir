// RUN: %diagnose

// expected-error {{there is no conversion "round"}}
func.func @f(%v: vector<4xf32>) {
  %y = ext.convert "round" (%v) : vector<4xi32>
  func.return
}

// -----

// expected-error {{cannot change the number of lanes}}
func.func @f(%v: vector<4xf32>) {
  %y = ext.convert "fptosi" (%v) : vector<8xi32>
  func.return
}

// -----

// expected-error {{both choices must have its type}}
func.func @f(%v: vector<4xf32>, %wide: vector<4xf64>, %mask: vector<4xi1>) {
  %y = ext.select(%mask, %v, %wide) : vector<4xf32>
  func.return
}

// -----

// expected-error {{combines by one of}}
func.func @f(%t: tensor<4xf32>, %where: tensor<4xindex>, %chosen: tensor<4xi1>) {
  %y = ext.update ["sub", "f32"] (%t, %t, %chosen, %where) : tensor<4xf32>
  func.return
}

// -----

// expected-error {{needs positions for each dimension}}
func.func @f(%t: tensor<4xf32>, %chosen: tensor<4xi1>) {
  %y = ext.update none (%t, %t, %chosen) : tensor<4xf32>
  func.return
}

// -----

// expected-error {{there is no dtype "real"}}
func.func @f(%x: f32, %y: f64) {
  %z = ext.apply "pow", "real" (%x, %x) : f32
  func.return
}

// -----

// expected-error {{needs operands of one type}}
func.func @f(%x: f32, %y: f64) {
  %z = ext.apply "pow", "f32" (%x, %y) : f32
  func.return
}
