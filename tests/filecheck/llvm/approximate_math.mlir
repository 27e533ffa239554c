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
