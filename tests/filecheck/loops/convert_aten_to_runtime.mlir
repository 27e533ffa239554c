// RUN: tsopt --split-input-file %s -p convert-aten-to-runtime | filecheck %s

// A small arena lies on the stack, and a planned tensor is a place in it.
// CHECK:      func.func @main() {
// CHECK-NEXT: %[[ALLOCA:\w+]] = memref.alloca() {alignment = 64 : i64} : memref<512xi8>
// CHECK:      %[[BUFFER:\w+]] = rt.buffer 256, 64 (%[[ALLOCA]]) : memref<?xf32>
// CHECK-NEXT: %[[BUFFER_2:\w+]] = rt.buffer 0 (%x) : memref<?xf32>
// CHECK-NEXT: func.call @negate(%[[BUFFER]], %[[BUFFER_2]]) {aten.origins = #aten.origins<"neg">} : (memref<?xf32>, memref<?xf32>) -> ()
// CHECK:      func.func private @negate(memref<?xf32>, memref<?xf32>) -> ()
func.func @main() attributes {rt.arena = 512 : i64} {
  %x = rt.input "x" : !aten.tensor<64xf32>
  %a = aten.allocate #aten.formula<"; i0 < 64; "> () attributes {rt.offset = 256 : i64} : !aten.tensor<64xf32>
  aten.launch @negate, "neg" (%a, %x)
  func.return
}

// -----

// Any other tensor comes from the runtime. Sizes, and after them strides, are read from a tensor's layout.
// CHECK:      func.func @main() {
// CHECK:      %rows = rt.layout 0 (%x) : index
// CHECK-NEXT: %stride = rt.layout 3 (%x) : index
// CHECK-NEXT: %[[NUMBERS:\w+]] = rt.numbers [11, 2, none, 16, 0, 1] (%rows) : memref<?xindex>
// CHECK-NEXT: %y = rt.call "tensors.new" (%[[NUMBERS]]) : !aten.tensor<?x16xf32>
// CHECK-NEXT: %[[BUFFER:\w+]] = rt.buffer 0 (%y) : memref<?xf32>
// CHECK-NEXT: %[[BUFFER_2:\w+]] = rt.buffer 0 (%x) : memref<?xf32>
// CHECK-NEXT: func.call @negate(%[[BUFFER]], %[[BUFFER_2]], %stride) {aten.origins = #aten.origins<"neg">} : (memref<?xf32>, memref<?xf32>, index) -> ()
// CHECK:      func.func private @negate(memref<?xf32>, memref<?xf32>, index) -> ()
func.func @main() {
  %x = rt.input "x" : !aten.tensor<?x16xf32>
  %rows = aten.dimension_size 0 (%x) : index
  %stride = aten.dimension_stride 1 (%x) : index
  %y = aten.allocate #aten.formula<"a0: size; i0 < a0, i1 < 16; "> (%rows) : !aten.tensor<?x16xf32>
  aten.launch @negate, "neg" (%y, %x, %stride)
  %result = rt.box 9 (%y) : !prim.any
  rt.store "result" (%result)
  func.return
}

// -----

// An arena that grows with a size is offered room on the stack. 64 bytes for each row are 16 elements.
// CHECK:      func.func @main() {
// CHECK:      %rows = rt.layout 0 (%x) : index
// CHECK-NEXT: %[[NUMBERS:\w+]] = rt.numbers [none, 128, 32768] (%rows) : memref<?xindex>
// CHECK-NEXT: %[[ALLOCA:\w+]] = memref.alloca() {alignment = 64 : i64} : memref<32768xi8>
// CHECK-NEXT: %[[CALL:\w+]] = rt.call "tensors.arena" (%[[NUMBERS]], %[[ALLOCA]]) : !aten.tensor<?xu8>
// CHECK-NEXT: %[[C16:\w+]] = arith.constant 16 : index
// CHECK-NEXT: %[[MULI:\w+]] = arith.muli %[[C16]], %rows : index
// CHECK-NEXT: %[[BUFFER:\w+]] = rt.buffer 0 (%[[CALL]]) : memref<?xf32>
// CHECK-NEXT: %[[OFFSET:\w+]] = kernel.offset(%[[BUFFER]], %[[MULI]]) : memref<?xf32>
// CHECK-NEXT: %[[BUFFER_2:\w+]] = rt.buffer 0 (%x) : memref<?xf32>
// CHECK-NEXT: func.call @negate(%[[OFFSET]], %[[BUFFER_2]]) {aten.origins = #aten.origins<"neg">} : (memref<?xf32>, memref<?xf32>) -> ()
// CHECK-NEXT: rt.release(%[[CALL]])
// CHECK:      func.func private @negate(memref<?xf32>, memref<?xf32>) -> ()
func.func @main() {
  %x = rt.input "x" : !aten.tensor<?x16xf32>
  %rows = aten.dimension_size 0 (%x) attributes {rt.arena = 128 : i64} : index
  %a = aten.allocate #aten.formula<"a0: size; i0 < a0, i1 < 16; "> (%rows) attributes {rt.offset = 64 : i64} : !aten.tensor<?x16xf32>
  aten.launch @negate, "neg" (%a, %x)
  func.return
}
