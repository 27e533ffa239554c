// RUN: tsopt %s -p approximate-math | filecheck %s

// float32 becomes a polynomial; float64 keeps the function of the C library.
// CHECK-NOT: math.exp %single
// CHECK:     fma{{.*}}vector<8xf32>
// CHECK:     math.exp %double : f64
func.func @f(%single: vector<8xf32>, %double: f64) -> (vector<8xf32>, f64) {
  %a = math.exp %single : vector<8xf32>
  %b = math.exp %double : f64
  func.return %a, %b : vector<8xf32>, f64
}

// The logistic function adds 1, which a shorter polynomial takes in.
// CHECK-LABEL: @logistic
// CHECK-NOT:   arith.addf
// CHECK:       func.return
func.func @logistic(%x: f32) -> f32 {
  %one = arith.constant 1.0 : f32
  %power = math.exp %x : f32
  %sum = arith.addf %one, %power : f32
  func.return %sum : f32
}
