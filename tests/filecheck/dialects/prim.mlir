// RUN: %roundtrip

module.func @values (%x: !prim.any, %items: !prim.list<!prim.int>) -> !prim.any parameters ["x", "items"] {
  %nothing = prim.constant none : !prim.none
  %flag = prim.constant true : !prim.bool
  %half = prim.constant -0.5 : !prim.float
  %pair = prim.constant [1, "two"] : !prim.tuple<!prim.int, !prim.str>
  %refused = prim.unsupported "no such thing" : !prim.any
  %either = prim.cast(%x) : !prim.union<!prim.tensor, !prim.none>
  %known = prim.defined "x" (%x) : !prim.any
  %cell = prim.cell(%x) : !prim.cell
  prim.store(%cell, %half)
  %held = prim.load(%cell) : !prim.any
  %inner = prim.closure @values (%cell, "items" = %items) : !prim.function
  %called = prim.call(%inner, %x, *%items, "key" = %flag, **%held) : !prim.any
  %total = prim.add(%x, %half) : !prim.any
  %unique = prim.make_set(*%items) : !prim.set<!prim.int>
  %table = prim.make_dict(%pair) : !prim.dict<!prim.int, !prim.str>
  prim.return(%total)
}
module.func @control (%x: !prim.any) -> !prim.any parameters ["x"] {
  %last = prim.loop(%x) : !prim.any {
  ^bb0(%carried: !prim.any):
    prim.if(%carried) {
      prim.break(%carried)
    } else {
      prim.continue(%x)
    }
    prim.unreachable()
  }
  %outcome = prim.try : !prim.any {
    prim.raise(%last)
  } except {
  ^bb0(%error: !prim.any):
    prim.yield(%error)
  }
  prim.finally local {
    prim.yield()
  } cleanup {
    prim.yield()
  }
  prim.finally {
    prim.yield()
  } cleanup {
    prim.yield()
  }
  prim.return(%outcome)
}

// CHECK:      module.func @values (%x: !prim.any, %items: !prim.list<!prim.int>) -> !prim.any parameters ["x", "items"] {
// CHECK-NEXT:   %nothing = prim.constant none : !prim.none
// CHECK-NEXT:   %flag = prim.constant true : !prim.bool
// CHECK-NEXT:   %half = prim.constant -0.5 : !prim.float
// CHECK-NEXT:   %pair = prim.constant [1, "two"] : !prim.tuple<!prim.int, !prim.str>
// CHECK-NEXT:   %refused = prim.unsupported "no such thing" : !prim.any
// CHECK-NEXT:   %either = prim.cast(%x) : !prim.union<!prim.tensor, !prim.none>
// CHECK-NEXT:   %known = prim.defined "x" (%x) : !prim.any
// CHECK-NEXT:   %cell = prim.cell(%x) : !prim.cell
// CHECK-NEXT:   prim.store(%cell, %half)
// CHECK-NEXT:   %held = prim.load(%cell) : !prim.any
// CHECK-NEXT:   %inner = prim.closure @values (%cell, "items" = %items) : !prim.function
// CHECK-NEXT:   %called = prim.call(%inner, %x, *%items, "key" = %flag, **%held) : !prim.any
// CHECK-NEXT:   %total = prim.add(%x, %half) : !prim.any
// CHECK-NEXT:   %unique = prim.make_set(*%items) : !prim.set<!prim.int>
// CHECK-NEXT:   %table = prim.make_dict(%pair) : !prim.dict<!prim.int, !prim.str>
// CHECK-NEXT:   prim.return(%total)
// CHECK-NEXT: }
// CHECK-NEXT: module.func @control (%x: !prim.any) -> !prim.any parameters ["x"] {
// CHECK-NEXT:   %last = prim.loop(%x) : !prim.any {
// CHECK-NEXT:   ^bb0(%carried: !prim.any):
// CHECK-NEXT:     prim.if(%carried) {
// CHECK-NEXT:       prim.break(%carried)
// CHECK-NEXT:     } else {
// CHECK-NEXT:       prim.continue(%x)
// CHECK-NEXT:     }
// CHECK-NEXT:     prim.unreachable()
// CHECK-NEXT:   }
// CHECK-NEXT:   %outcome = prim.try : !prim.any {
// CHECK-NEXT:     prim.raise(%last)
// CHECK-NEXT:   } except {
// CHECK-NEXT:   ^bb0(%error: !prim.any):
// CHECK-NEXT:     prim.yield(%error)
// CHECK-NEXT:   }
// CHECK-NEXT:   prim.finally local {
// CHECK-NEXT:     prim.yield()
// CHECK-NEXT:   } cleanup {
// CHECK-NEXT:     prim.yield()
// CHECK-NEXT:   }
// CHECK-NEXT:   prim.finally {
// CHECK-NEXT:     prim.yield()
// CHECK-NEXT:   } cleanup {
// CHECK-NEXT:     prim.yield()
// CHECK-NEXT:   }
// CHECK-NEXT:   prim.return(%outcome)
// CHECK-NEXT: }
