// RUN: tsopt %s -p approximate-math | filecheck %s

// exp(x) is 2^n exp(r), where x = n ln 2 + r. In the logistic function exp(r) is a quotient, which shares the division.
// CHECK-LABEL: @logistic
// CHECK:       %[[LEAST:\w+]] = arith.constant -8.700000e+01 : f32
// CHECK-NEXT:  %[[RAISED:\w+]] = arith.maximumf %x, %[[LEAST]]
// CHECK-NEXT:  %[[MOST:\w+]] = arith.constant 8.900000e+01 : f32
// CHECK-NEXT:  %[[X:\w+]] = arith.minimumf %[[RAISED]], %[[MOST]]
// CHECK-NEXT:  %[[LOG2_E:\w+]] = arith.constant 1.4370{{\d+}} : f32
// CHECK-NEXT:  %[[ROUNDING:\w+]] = arith.constant 0x4B40007F : f32
// CHECK-NEXT:  %[[SHIFTED:\w+]] = math.fma %[[X]], %[[LOG2_E]], %[[ROUNDING]]
// CHECK-NEXT:  %[[N:\w+]] = arith.subf %[[SHIFTED]], %[[ROUNDING]]
// CHECK-NEXT:  %[[LN_2:\w+]] = arith.constant -0.693147182 : f32
// CHECK-NEXT:  %[[R:\w+]] = math.fma %[[N]], %[[LN_2]], %[[X]]
// CHECK-NEXT:  %[[MINUS_R:\w+]] = arith.negf %[[R]]
// CHECK:       %[[BELOW:\w+]] = math.fma %[[MINUS_R]], %[[ODD:\w+]], %[[EVEN:\w+]] : f32
// CHECK-NEXT:  %[[NUMERATOR:\w+]] = arith.mulf %a, %[[BELOW]]
// CHECK-NEXT:  %[[ABOVE:\w+]] = math.fma %[[R]], %[[ODD]], %[[EVEN]]
// CHECK-NEXT:  %[[BITS:\w+]] = kernel.convert "bitcast" (%[[SHIFTED]]) : i32
// CHECK-NEXT:  %[[FRACTION:\w+]] = arith.constant 23 : i32
// CHECK-NEXT:  %[[EXPONENT:\w+]] = kernel.apply "shl", "i32" (%[[BITS]], %[[FRACTION]])
// CHECK-NEXT:  %[[POWER:\w+]] = kernel.convert "bitcast" (%[[EXPONENT]]) : f32
// CHECK-NEXT:  %[[SUM:\w+]] = math.fma %[[ABOVE]], %[[POWER]], %[[BELOW]]
// CHECK-NEXT:  %[[QUOTIENT:\w+]] = arith.divf %[[NUMERATOR]], %[[SUM]]
// CHECK-NEXT:  func.return %[[QUOTIENT]]
func.func @logistic(%x: f32, %a: f32) -> f32 {
  %one = arith.constant 1.0 : f32
  %power = math.exp %x : f32
  %sum = arith.addf %one, %power : f32
  %quotient = arith.divf %a, %sum : f32
  func.return %quotient : f32
}

// The mean of erf and 1 needs no exponential.
// CHECK-LABEL: @normal_share
// CHECK-NOT:   bitcast
// CHECK:       %[[ROOT:\w+]] = arith.divf
// CHECK-NEXT:  arith.mulf %[[ROOT]], %[[ROOT]]
// CHECK:       %[[ERF:\w+]] = math.copysign %{{\w+}}, %x
// CHECK-NEXT:  math.fma %[[ERF]], %half, %half
func.func @normal_share(%x: f32) -> f32 {
  %half = arith.constant 0.5 : f32
  %erf = math.erf %x : f32
  %share = math.fma %erf, %half, %half : f32
  func.return %share : f32
}

// A vector with a large angle in any lane is left to the C library.
// CHECK-LABEL: @sine
// CHECK-NEXT:  %[[SIZE:\w+]] = math.absf %x
// CHECK-NEXT:  %[[LIMIT:\w+]] = arith.constant 1.000000e+05 : f32
// CHECK-NEXT:  %[[LIMITS:\w+]] = vector.broadcast %[[LIMIT]]
// CHECK-NEXT:  %[[EACH:\w+]] = kernel.apply "lt", "f32" (%[[SIZE]], %[[LIMITS]])
// CHECK-NEXT:  %[[ALL:\w+]] = vector.reduction <and>, %[[EACH]]
// CHECK-NEXT:  %[[Y:\w+]] = scf.if %[[ALL]]
// CHECK-NOT:   math.sin
// CHECK:       } else {
// CHECK-NEXT:  %[[EXACT:\w+]] = math.sin %x
// CHECK-NEXT:  scf.yield %[[EXACT]]
// CHECK:       func.return %[[Y]]
func.func @sine(%x: vector<8xf32>) -> vector<8xf32> {
  %y = math.sin %x : vector<8xf32>
  func.return %y : vector<8xf32>
}

// A float64 scalar keeps the function of the C library.
// CHECK-LABEL: @double
// CHECK-NEXT:  %[[Y:\w+]] = math.exp %x : f64
// CHECK-NEXT:  func.return %[[Y]]
func.func @double(%x: f64) -> f64 {
  %y = math.exp %x : f64
  func.return %y : f64
}
