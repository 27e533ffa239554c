// RUN: %roundtrip

llvm.mlir.data "table", "constant", "00ff", 4
func.func @added(%n: i32, %p: !llvm.ptr) {
  %lanes = llvm.mlir.vector [0, 1, 2, 3] : vector<4xi32>
  %wide = llvm.sext(%lanes) : vector<4xi64>
  %unsigned = llvm.zext(%n) : i64
  %narrow = llvm.trunc(%n) : i8
  %real = llvm.sitofp(%lanes) : vector<4xf32>
  %positive = llvm.uitofp(%n) : f32
  %double = llvm.fpext(%positive) : f64
  %half = llvm.fptrunc(%positive) : f16
  %whole = llvm.fptosi(%real) : vector<4xi32>
  %natural = llvm.fptoui(%positive) : i32
  %fixed = llvm.freeze(%whole) : vector<4xi32>
  %less = llvm.cmp "slt" (%lanes, %fixed) : vector<4xi1>
  %least = llvm.select(%less, %lanes, %fixed) : vector<4xi32>
  %lane = llvm.extractelement(%least, %n) : i32
  %places = llvm.pointers f32 (%p, %wide) : vector<4x!llvm.ptr>
  %old = llvm.atomic "add" (%p, %n) : i32
  llvm.atomic "store" (%p, %old)
  func.return
}

// CHECK:      llvm.mlir.data "table", "constant", "00ff", 4
// CHECK-NEXT: func.func @added(%n: i32, %p: !llvm.ptr) {
// CHECK-NEXT:   %lanes = llvm.mlir.vector [0, 1, 2, 3] : vector<4xi32>
// CHECK-NEXT:   %wide = llvm.sext(%lanes) : vector<4xi64>
// CHECK-NEXT:   %unsigned = llvm.zext(%n) : i64
// CHECK-NEXT:   %narrow = llvm.trunc(%n) : i8
// CHECK-NEXT:   %real = llvm.sitofp(%lanes) : vector<4xf32>
// CHECK-NEXT:   %positive = llvm.uitofp(%n) : f32
// CHECK-NEXT:   %double = llvm.fpext(%positive) : f64
// CHECK-NEXT:   %half = llvm.fptrunc(%positive) : f16
// CHECK-NEXT:   %whole = llvm.fptosi(%real) : vector<4xi32>
// CHECK-NEXT:   %natural = llvm.fptoui(%positive) : i32
// CHECK-NEXT:   %fixed = llvm.freeze(%whole) : vector<4xi32>
// CHECK-NEXT:   %less = llvm.cmp "slt" (%lanes, %fixed) : vector<4xi1>
// CHECK-NEXT:   %least = llvm.select(%less, %lanes, %fixed) : vector<4xi32>
// CHECK-NEXT:   %lane = llvm.extractelement(%least, %n) : i32
// CHECK-NEXT:   %places = llvm.pointers f32 (%p, %wide) : vector<4x!llvm.ptr>
// CHECK-NEXT:   %old = llvm.atomic "add" (%p, %n) : i32
// CHECK-NEXT:   llvm.atomic "store" (%p, %old)
// CHECK-NEXT:   func.return
// CHECK-NEXT: }
