// RUN: tsopt %s --split-input-file -p convert-to-llvm | filecheck %s

// A loop tests once before its first iteration, and then at the end of each. Constants move to the entry block.
// CHECK-LABEL: llvm.func @halve(
// CHECK-SAME:  %[[RESULT:\w+]]: !llvm.ptr, %[[SOURCE:\w+]]: !llvm.ptr, %[[COUNT:\w+]]: i64)
// CHECK-DAG:   %[[ZERO:\w+]] = llvm.mlir.constant(0) : i64
// CHECK-DAG:   %[[EIGHT:\w+]] = llvm.mlir.constant(8) : i64
// CHECK-DAG:   %[[TWOS:\w+]] = llvm.mlir.constant(dense<2.000000e+00> : vector<8xf32>)
// CHECK:       %[[ANY:\w+]] = llvm.icmp "slt" %[[ZERO]], %[[COUNT]] : i64
// CHECK-NEXT:  llvm.cond_br %[[ANY]], ^[[BODY:\w+]](%[[ZERO]] : i64), ^[[DONE:\w+]]
// CHECK-NEXT:  ^[[BODY]](%[[I:\w+]]: i64):
// CHECK-NEXT:  %[[FROM:\w+]] = llvm.getelementptr %[[SOURCE]][%[[I]]] : (!llvm.ptr, i64) -> !llvm.ptr, f32
// CHECK-NEXT:  %[[X:\w+]] = llvm.load %[[FROM]] {alignment = 1 : i64} : !llvm.ptr -> vector<8xf32>
// CHECK-NEXT:  %[[Y:\w+]] = llvm.fdiv %[[X]], %[[TWOS]]
// CHECK-NEXT:  %[[TO:\w+]] = llvm.getelementptr %[[RESULT]][%[[I]]] : (!llvm.ptr, i64) -> !llvm.ptr, f32
// CHECK-NEXT:  llvm.store %[[Y]], %[[TO]] {alignment = 1 : i64}
// CHECK-NEXT:  %[[NEXT:\w+]] = llvm.add %[[I]], %[[EIGHT]]
// CHECK-NEXT:  %[[MORE:\w+]] = llvm.icmp "slt" %[[NEXT]], %[[COUNT]] : i64
// CHECK-NEXT:  llvm.cond_br %[[MORE]], ^[[BODY]](%[[NEXT]] : i64), ^[[DONE]]
// CHECK-NEXT:  ^[[DONE]]:
// CHECK-NEXT:  llvm.return
func.func @halve(%result: memref<?xf32>, %source: memref<?xf32>, %count: index) {
  %zero = arith.constant 0 : index
  %eight = arith.constant 8 : index
  %two = arith.constant 2.0 : f32
  %twos = vector.broadcast %two : f32 to vector<8xf32>
  scf.for %i = %zero to %count step %eight {
    %x = vector.load %source[%i] : memref<?xf32>, vector<8xf32>
    %y = arith.divf %x, %twos : vector<8xf32>
    vector.store %y, %result[%i] : memref<?xf32>, vector<8xf32>
  }
  func.return
}

// -----

// Division rounds down, as Python's does. A maximum with a constant keeps a NaN, and takes one comparison.
// CHECK-LABEL: llvm.func @arithmetic(
// CHECK-SAME:  %[[INTS:\w+]]: !llvm.ptr, %[[FLOATS:\w+]]: !llvm.ptr, %[[I:\w+]]: i64, %[[N:\w+]]: i64, %[[X:\w+]]: f32)
// CHECK-DAG:   %[[THREE:\w+]] = llvm.mlir.constant(3) : i64
// CHECK-DAG:   %[[ZERO:\w+]] = llvm.mlir.constant(0) : i64
// CHECK-DAG:   %[[ONE:\w+]] = llvm.mlir.constant(1) : i64
// CHECK-DAG:   %[[LEAST:\w+]] = llvm.mlir.constant(0.000000e+00 : f32)
// CHECK:       %[[QUOTIENT:\w+]] = llvm.sdiv %[[N]], %[[THREE]]
// CHECK-NEXT:  %[[REST:\w+]] = llvm.srem %[[N]], %[[THREE]]
// CHECK-NEXT:  %[[INEXACT:\w+]] = llvm.icmp "ne" %[[REST]], %[[ZERO]]
// CHECK-NEXT:  %[[SIGNS:\w+]] = llvm.xor %[[REST]], %[[THREE]]
// CHECK-NEXT:  %[[DIFFER:\w+]] = llvm.icmp "slt" %[[SIGNS]], %[[ZERO]]
// CHECK-NEXT:  %[[TOO_HIGH:\w+]] = llvm.and %[[INEXACT]], %[[DIFFER]]
// CHECK-NEXT:  %[[LOWER:\w+]] = llvm.sub %[[QUOTIENT]], %[[ONE]]
// CHECK-NEXT:  %[[FLOOR:\w+]] = llvm.select %[[TOO_HIGH]], %[[LOWER]], %[[QUOTIENT]]
// CHECK-NEXT:  %[[INT:\w+]] = llvm.getelementptr %[[INTS]][%[[I]]] : (!llvm.ptr, i64) -> !llvm.ptr, i64
// CHECK-NEXT:  llvm.store %[[FLOOR]], %[[INT]]
// CHECK-NEXT:  %[[BELOW:\w+]] = llvm.fcmp "ogt" %[[LEAST]], %[[X]]
// CHECK-NEXT:  %[[RELU:\w+]] = llvm.select %[[BELOW]], %[[LEAST]], %[[X]]
// CHECK-NEXT:  %[[FLOAT:\w+]] = llvm.getelementptr %[[FLOATS]][%[[I]]] : (!llvm.ptr, i64) -> !llvm.ptr, f32
// CHECK-NEXT:  llvm.store %[[RELU]], %[[FLOAT]]
func.func @arithmetic(%ints: memref<?xi64>, %floats: memref<?xf32>, %i: index, %n: i64, %x: f32) {
  %three = arith.constant 3 : i64
  %least = arith.constant 0.0 : f32
  %floor = kernel.apply "floordiv", "i64" (%n, %three) : i64
  memref.store %floor, %ints[%i] : memref<?xi64>
  %relu = arith.maximumf %least, %x : f32
  memref.store %relu, %floats[%i] : memref<?xf32>
  func.return
}

// -----

// The body of a parallel loop becomes a task, which gets what it captures through memory.
// CHECK-LABEL: llvm.func internal @launch.task0(
// CHECK-SAME:  %[[ENVIRONMENT:\w+]]: !llvm.ptr, %[[BEGIN:\w+]]: i64, %[[END:\w+]]: i64, %{{\w+}}: !llvm.ptr)
// CHECK:       %[[CAPTURED:\w+]] = llvm.load %[[ENVIRONMENT]]
// CHECK-NEXT:  %[[ANY:\w+]] = llvm.icmp "slt" %[[BEGIN]], %[[END]]
// CHECK-NEXT:  llvm.cond_br %[[ANY]], ^[[BODY:\w+]](%[[BEGIN]] : i64)
// CHECK-NEXT:  ^[[BODY]](%[[I:\w+]]: i64):
// CHECK-NEXT:  llvm.call @step(%[[CAPTURED]], %[[I]])
// CHECK-LABEL: llvm.func @launch(
// CHECK-SAME:  %[[MEMORY:\w+]]: !llvm.ptr, %[[COUNT:\w+]]: i64)
// CHECK:       %[[STACK:\w+]] = llvm.alloca
// CHECK:       %[[CYCLES:\w+]] = llvm.mlir.constant(500) : i64
// CHECK:       llvm.store %[[MEMORY]], %[[STACK]]
// CHECK-NEXT:  %[[TASK:\w+]] = llvm.mlir.addressof @launch.task0
// CHECK-NEXT:  llvm.call @ts.threads.share(%[[TASK]], %[[STACK]], %[[COUNT]], %[[CYCLES]], %{{\w+}})
func.func @launch(%memory: memref<?xf32>, %count: index) {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  "scf.parallel"(%zero, %count, %one) <{operandSegmentSizes = array<i32: 1, 1, 1, 0>}> ({
  ^body(%i: index):
    func.call @step(%memory, %i) : (memref<?xf32>, index) -> ()
    scf.reduce
  }) {kernel.cycles = 500 : i64} : (index, index, index) -> ()
  func.return
}
func.func private @step(memref<?xf32>, index)

// -----

// A host function finds its inputs in numbered slots of 16 bytes, and returns false if a check fails.
// CHECK:       slots = ["result", "n"], constants = ["fine"]
// CHECK:       llvm.mlir.global private constant @[[MESSAGE:[\w.]+]](dense<[110, 111, 0]> : tensor<3xi8>)
// CHECK-LABEL: llvm.func @main(
// CHECK-SAME:  %[[RECORD:\w+]]: !llvm.ptr, %{{\w+}}: !llvm.ptr) -> i1
// CHECK:       %[[SLOTS:\w+]] = llvm.load %[[RECORD]]
// CHECK-DAG:   %[[FALSE:\w+]] = llvm.mlir.constant(false)
// CHECK-DAG:   %[[SECOND:\w+]] = llvm.mlir.constant(16) : i64
// CHECK-DAG:   %[[PAYLOAD:\w+]] = llvm.mlir.constant(8) : i64
// CHECK-DAG:   %[[INT:\w+]] = llvm.mlir.constant(3) : i64
// CHECK-DAG:   %[[TRUE:\w+]] = llvm.mlir.constant(true)
// CHECK:       %[[SLOT:\w+]] = llvm.getelementptr %[[SLOTS]][%[[SECOND]]]
// CHECK-NEXT:  %[[BITS:\w+]] = llvm.getelementptr %[[SLOT]][%[[PAYLOAD]]]
// CHECK-NEXT:  %[[N:\w+]] = llvm.load %[[BITS]]
// CHECK:       %[[FINE:\w+]] = llvm.trunc %{{\w+}} : i64 to i1
// CHECK-NEXT:  llvm.cond_br %[[FINE]], ^[[PASSED:\w+]], ^[[FAILED:\w+]]
// CHECK-NEXT:  ^[[PASSED]]:
// CHECK:       %[[TAGGED:\w+]] = llvm.insertvalue %[[INT]], %{{\w+}}[0]
// CHECK-NEXT:  %[[BOXED:\w+]] = llvm.insertvalue %[[N]], %[[TAGGED]][1]
// CHECK-NEXT:  llvm.call @ts.values.assign(%[[SLOTS]], %[[BOXED]])
// CHECK-NEXT:  llvm.return %[[TRUE]]
// CHECK-NEXT:  ^[[UNWIND:\w+]]:
// CHECK-NEXT:  llvm.call @ts.values.unwind(%[[RECORD]],
// CHECK-NEXT:  llvm.return %[[FALSE]]
// CHECK-NEXT:  ^[[FAILED]]:
// CHECK:       %[[TEXT:\w+]] = llvm.mlir.addressof @[[MESSAGE]]
// CHECK:       llvm.call @ts.calls.fail(%[[RECORD]], %{{\w+}}, %[[TEXT]], %{{\w+}})
// CHECK-NEXT:  llvm.br ^[[UNWIND]]
func.func @main() {
  %n = rt.input "n" : index
  %fine = rt.input "fine", frozen : i1
  rt.check "ValueError", "no" (%fine)
  %boxed = rt.box 3 (%n) : !prim.any
  rt.store "result" (%boxed)
  func.return
}
