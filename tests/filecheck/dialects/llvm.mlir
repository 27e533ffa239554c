// RUN: %roundtrip
// RUN: tsopt %s --emit llvm | filecheck %s --check-prefix TEXT
// The operations that xDSL lacks or defines too narrowly, and the forms of its own that we rely on.
// tests/test_mlir.py gives this file to upstream's mlir-opt too.

llvm.mlir.global private constant @table(dense<[0, -1]> : tensor<2xi8>) {addr_space = 0 : i32, alignment = 8 : i64} : !llvm.array<2 x i8>
llvm.mlir.global external @state(dense<0> : tensor<16xi8>) {addr_space = 0 : i32, alignment = 64 : i64} : !llvm.array<16 x i8>
llvm.func @added(%n: i32, %p: !llvm.ptr) {
  %lanes = llvm.mlir.constant(dense<[0, 1, 2, 3]> : vector<4xi32>) : vector<4xi32>
  %zeros = llvm.mlir.constant(dense<-0.000000e+00> : vector<4xf32>) : vector<4xf32>
  %real = llvm.uitofp %lanes : vector<4xi32> to vector<4xf32>
  %whole = llvm.fptosi %real : vector<4xf32> to vector<4xi32>
  %natural = llvm.fptoui %real : vector<4xf32> to vector<4xi64>
  %fixed = llvm.freeze %whole : vector<4xi32>
  %less = llvm.fcmp "ult" %real, %zeros : vector<4xf32>
  %least = llvm.select %less, %lanes, %fixed : vector<4xi1>, vector<4xi32>
  %lane = llvm.extractelement %least[%n : i32] : vector<4xi32>
  %places = llvm.getelementptr %p[%natural] : (!llvm.ptr, vector<4xi64>) -> vector<4x!llvm.ptr>, f32
  %table = llvm.mlir.addressof @table : !llvm.ptr
  %same = llvm.icmp "eq" %p, %table : !llvm.ptr
  %seen = llvm.load %p atomic seq_cst {alignment = 4 : i64} : !llvm.ptr -> i32
  %old = llvm.atomicrmw add %p, %seen seq_cst {alignment = 4 : i64} : !llvm.ptr, i32
  llvm.store %old, %p atomic seq_cst {alignment = 4 : i64} : i32, !llvm.ptr
  llvm.return
}

// CHECK:      llvm.mlir.global private constant @table(dense<[0, -1]> : tensor<2xi8>) {addr_space = 0 : i32, alignment = 8 : i64} : !llvm.array<2 x i8>
// CHECK-NEXT: llvm.mlir.global external @state(dense<0> : tensor<16xi8>) {addr_space = 0 : i32, alignment = 64 : i64} : !llvm.array<16 x i8>
// CHECK-NEXT: llvm.func @added(%n: i32, %p: !llvm.ptr) {
// CHECK-NEXT:   %lanes = llvm.mlir.constant(dense<[0, 1, 2, 3]> : vector<4xi32>) : vector<4xi32>
// CHECK-NEXT:   %zeros = llvm.mlir.constant(dense<-0.000000e+00> : vector<4xf32>) : vector<4xf32>
// CHECK-NEXT:   %real = llvm.uitofp %lanes : vector<4xi32> to vector<4xf32>
// CHECK-NEXT:   %whole = llvm.fptosi %real : vector<4xf32> to vector<4xi32>
// CHECK-NEXT:   %natural = llvm.fptoui %real : vector<4xf32> to vector<4xi64>
// CHECK-NEXT:   %fixed = llvm.freeze %whole : vector<4xi32>
// CHECK-NEXT:   %less = llvm.fcmp "ult" %real, %zeros : vector<4xf32>
// CHECK-NEXT:   %least = llvm.select %less, %lanes, %fixed : vector<4xi1>, vector<4xi32>
// CHECK-NEXT:   %lane = llvm.extractelement %least[%n : i32] : vector<4xi32>
// CHECK-NEXT:   %places = llvm.getelementptr %p[%natural] : (!llvm.ptr, vector<4xi64>) -> vector<4x!llvm.ptr>, f32
// CHECK-NEXT:   %table = llvm.mlir.addressof @table : !llvm.ptr
// CHECK-NEXT:   %same = llvm.icmp "eq" %p, %table : !llvm.ptr
// CHECK-NEXT:   %seen = llvm.load %p atomic seq_cst {alignment = 4 : i64} : !llvm.ptr -> i32
// CHECK-NEXT:   %old = llvm.atomicrmw add %p, %seen seq_cst {alignment = 4 : i64} : !llvm.ptr, i32
// CHECK-NEXT:   llvm.store %old, %p atomic seq_cst {alignment = 4 : i64} : i32, !llvm.ptr
// CHECK-NEXT:   llvm.return
// CHECK-NEXT: }

// TEXT:      @"table" = private constant [2 x i8] c"\00\FF", align 8
// TEXT-NEXT: @"state" = global [16 x i8] zeroinitializer, align 64
// TEXT-NEXT: define void @"added"(i32 %[[N:\w+]], ptr %[[P:\w+]])
// TEXT:      %[[REAL:\w+]] = uitofp <4 x i32> <i32 0, i32 1, i32 2, i32 3> to <4 x float>
// TEXT-NEXT: %[[WHOLE:\w+]] = fptosi <4 x float> %[[REAL]] to <4 x i32>
// TEXT-NEXT: %[[NATURAL:\w+]] = fptoui <4 x float> %[[REAL]] to <4 x i64>
// TEXT-NEXT: %[[FIXED:\w+]] = freeze <4 x i32> %[[WHOLE]]
// TEXT-NEXT: %[[LESS:\w+]] = fcmp ult <4 x float> %[[REAL]], splat (float 0x8000000000000000)
// TEXT-NEXT: %[[LEAST:\w+]] = select <4 x i1> %[[LESS]], <4 x i32> <i32 0, i32 1, i32 2, i32 3>, <4 x i32> %[[FIXED]]
// TEXT-NEXT: extractelement <4 x i32> %[[LEAST]], i32 %[[N]]
// TEXT-NEXT: getelementptr float, ptr %[[P]], <4 x i64> %[[NATURAL]]
// TEXT-NEXT: icmp eq ptr %[[P]], @"table"
// TEXT-NEXT: %[[SEEN:\w+]] = load atomic i32, ptr %[[P]] seq_cst, align 4
// TEXT-NEXT: %[[OLD:\w+]] = atomicrmw add ptr %[[P]], i32 %[[SEEN]] seq_cst, align 4
// TEXT-NEXT: store atomic i32 %[[OLD]], ptr %[[P]] seq_cst, align 4
// TEXT-NEXT: ret void
