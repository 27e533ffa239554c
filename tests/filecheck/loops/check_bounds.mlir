// RUN: tsopt %s -p check-bounds | filecheck %s

builtin.module attributes {rt.options = #rt.options<checked = true>} {
  // A kernel learns where each memref ends. Memory that is derived from one keeps its bounds.
  // CHECK:      func.func private @kernel(%out: memref<?xf32>, %at: index, %mask: vector<8xi1>, %[[END:\w+]]: memref<?xf32>)
  // CHECK:      %[[SAFE:\w+]] = kernel.check 8 (%rest, %at, %out, %[[END]])
  // CHECK-NEXT: vector.load %[[SAFE]][%at]
  // CHECK-NEXT: %[[INSIDE:\w+]] = kernel.check_lanes(%out, %at, %mask, %out, %[[END]])
  // CHECK-NEXT: vector.maskedstore %out[%at], %[[INSIDE]], %read
  func.func private @kernel(%out: memref<?xf32>, %at: index, %mask: vector<8xi1>) {
    %rest = kernel.offset(%out, %at) : memref<?xf32>
    %read = vector.load %rest[%at] : memref<?xf32>, vector<8xf32>
    vector.maskedstore %out[%at], %mask, %read : memref<?xf32>, vector<8xi1>, vector<8xf32>
    func.return
  }

  // The host finds the end, and raises after the kernel.
  // CHECK:      %[[SPAN:\w+]] = rt.call "checks.span" (%x)
  // CHECK-NEXT: %[[LAST:\w+]] = kernel.offset(%memory, %[[SPAN]])
  // CHECK-NEXT: func.call @kernel(%memory, %at, %mask, %[[LAST]])
  // CHECK-NEXT: %[[FINE:\w+]] = rt.call "checks.passed"
  // CHECK-NEXT: rt.check "InternalError", "{{.*}}an access of relu is out of bounds{{.*}}check_bounds.mlir:{{[0-9]+}}" (%[[FINE]])
  func.func @main(%at: index, %mask: vector<8xi1>) {
    %x = rt.input "x" : !aten.tensor<?xf32>
    %memory = rt.buffer 0 (%x) : memref<?xf32>
    func.call @kernel(%memory, %at, %mask) {aten.origins = #aten.origins<"relu">} : (memref<?xf32>, index, vector<8xi1>) -> ()
    func.return
  }
}
