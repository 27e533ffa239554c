// RUN: %roundtrip

func.func @main() {
  %x = rt.input "x" : !aten.tensor<4xf32>
  %weight = rt.input "weight", frozen : !aten.tensor<4xf32>
  %count = rt.input "count" : index
  %fine = rt.input "fine" : i1
  %text = rt.string "two\0Alines" : !prim.str
  %boxed = rt.box 3 (%count) : !prim.union<!prim.int, !prim.none>
  %nothing = rt.box 0 () : !prim.any
  %tag = rt.tag(%boxed) : index
  %content = rt.unbox(%boxed) : index
  %vague = rt.cast(%x) : !aten.tensor<?xf32>
  rt.store "result" (%boxed)
  %stored = rt.load "result" : !prim.any
  %length = rt.call "strings.length" (%text) : index
  rt.check "IndexError", "index {} is too large" (%fine, %count)
  rt.assume "site" (%fine, %stored)
  rt.poll 16
  rt.suspend
  rt.retain(%x)
  rt.move(%x)
  rt.release(%stored)
  %memory = rt.buffer 64 (%x) : memref<?xf32>
  %sizes = rt.numbers [2, none] (%count) : memref<?xindex>
  %size = rt.layout 0 (%vague) : index
  rt.raise "ValueError" (%text, %nothing)
}
func.func @never() {
  rt.unreachable
}

// CHECK:      func.func @main() {
// CHECK-NEXT:   %x = rt.input "x" : !aten.tensor<4xf32>
// CHECK-NEXT:   %weight = rt.input "weight", frozen : !aten.tensor<4xf32>
// CHECK-NEXT:   %count = rt.input "count" : index
// CHECK-NEXT:   %fine = rt.input "fine" : i1
// CHECK-NEXT:   %text = rt.string "two\0Alines" : !prim.str
// CHECK-NEXT:   %boxed = rt.box 3 (%count) : !prim.union<!prim.int, !prim.none>
// CHECK-NEXT:   %nothing = rt.box 0 () : !prim.any
// CHECK-NEXT:   %tag = rt.tag(%boxed) : index
// CHECK-NEXT:   %content = rt.unbox(%boxed) : index
// CHECK-NEXT:   %vague = rt.cast(%x) : !aten.tensor<?xf32>
// CHECK-NEXT:   rt.store "result" (%boxed)
// CHECK-NEXT:   %stored = rt.load "result" : !prim.any
// CHECK-NEXT:   %length = rt.call "strings.length" (%text) : index
// CHECK-NEXT:   rt.check "IndexError", "index {} is too large" (%fine, %count)
// CHECK-NEXT:   rt.assume "site" (%fine, %stored)
// CHECK-NEXT:   rt.poll 16
// CHECK-NEXT:   rt.suspend
// CHECK-NEXT:   rt.retain(%x)
// CHECK-NEXT:   rt.move(%x)
// CHECK-NEXT:   rt.release(%stored)
// CHECK-NEXT:   %memory = rt.buffer 64 (%x) : memref<?xf32>
// CHECK-NEXT:   %sizes = rt.numbers [2, none] (%count) : memref<?xindex>
// CHECK-NEXT:   %size = rt.layout 0 (%vague) : index
// CHECK-NEXT:   rt.raise "ValueError" (%text, %nothing)
// CHECK-NEXT: }
// CHECK-NEXT: func.func @never() {
// CHECK-NEXT:   rt.unreachable
// CHECK-NEXT: }

// -----

func.func private @described() -> () attributes {a = #rt.interface<reads = [["self", "n"]], outputs = [["slot", "self", "n"]], effects = ["prints"]>, b = #rt.options<checked = true>, c = #rt.target<name = "sse", vector_bytes = 16, registers = 16, l2_bytes = 262144>}
// CHECK: func.func private @described() -> () attributes {a = #rt.interface<reads = {{.}}["self", "n"]], outputs = {{.}}["slot", "self", "n"]], effects = ["prints"]>, b = #rt.options<checked = true>, c = #rt.target<name = "sse", vector_bytes = 16, registers = 16, l2_bytes = 262144>}
