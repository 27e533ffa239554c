// RUN: %diagnose

// expected-error {{there is no "less"}}
func.func @f(%n: i64, %x: f32, %p: !llvm.ptr) {
  %c = llvm.cmp "less" (%n, %n) : i1
  func.return
}

// -----

// expected-error {{compares values of one type}}
func.func @f(%n: i64, %x: f32, %p: !llvm.ptr) {
  %c = llvm.cmp "eq" (%n, %x) : i1
  func.return
}

// -----

// expected-error {{needs one number or all}}
func.func @f(%n: i64, %x: f32, %p: !llvm.ptr) {
  %v = llvm.mlir.vector [0, 1] : vector<4xi32>
  func.return
}

// -----

// expected-error {{is constant or shared}}
llvm.mlir.data "table", "private", "00", 1

// -----

// expected-error {{expected bytes in hexadecimal}}
llvm.mlir.data "table", "constant", "0g", 1

// -----

// expected-error {{is a load, store, add or xchg}}
func.func @f(%n: i64, %x: f32, %p: !llvm.ptr) {
  llvm.atomic "load" (%p, %n)
  func.return
}
