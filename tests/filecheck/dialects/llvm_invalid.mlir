// RUN: %diagnose

// expected-error {{expected one of eq, ne}}
llvm.func @f(%n: i64, %x: f32, %p: !llvm.ptr) {
  %c = llvm.icmp "less" %n, %n : i64
  llvm.return
}

// -----

// expected-error {{has an unknown predicate}}
llvm.func @f(%n: i64, %x: f32, %p: !llvm.ptr) {
  %c = "llvm.icmp"(%n, %n) <{predicate = 10 : i64}> : (i64, i64) -> i1
  llvm.return
}

// -----

// expected-error {{fcmp compares floats, and icmp all else}}
llvm.func @f(%n: i64, %x: f32, %p: !llvm.ptr) {
  %c = llvm.icmp "eq" %x, %x : f32
  llvm.return
}

// -----

// expected-error {{gives one i1 for each lane}}
llvm.func @f(%n: i64, %x: f32, %p: !llvm.ptr) {
  %c = "llvm.fcmp"(%x, %x) <{predicate = 1 : i64}> : (f32, f32) -> vector<4xi1>
  llvm.return
}

// -----

// expected-error {{needs one i1 as its condition, or one for each lane}}
llvm.func @f(%n: i64, %x: f32, %p: !llvm.ptr) {
  %c = llvm.select %n, %x, %x : i64, f32
  llvm.return
}

// -----

// expected-error {{needs integers as indices}}
llvm.func @f(%n: i64, %x: f32, %p: !llvm.ptr) {
  %q = llvm.getelementptr %p[%x] : (!llvm.ptr, f32) -> !llvm.ptr, i8
  llvm.return
}

// -----

// expected-error {{gives one pointer for each index}}
llvm.func @f(%n: i64, %x: f32, %p: !llvm.ptr) {
  %q = llvm.getelementptr %p[%n] : (!llvm.ptr, i64) -> vector<4x!llvm.ptr>, i8
  llvm.return
}

// -----

// expected-error {{only exchanges or adds}}
llvm.func @f(%n: i64, %x: f32, %p: !llvm.ptr) {
  %old = "llvm.atomicrmw"(%p, %n) <{bin_op = 2 : i64, ordering = 7 : i64}> : (!llvm.ptr, i64) -> i64
  llvm.return
}

// -----

// expected-error {{has an unknown ordering}}
llvm.func @f(%n: i64, %x: f32, %p: !llvm.ptr) {
  %old = "llvm.atomicrmw"(%p, %n) <{bin_op = 1 : i64, ordering = 3 : i64}> : (!llvm.ptr, i64) -> i64
  llvm.return
}
