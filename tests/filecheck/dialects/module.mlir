// RUN: %roundtrip

module.interface @Step, "app:Step", [] {
  module.method "run", "method" (%self: !module.interface<@Step>, %n: !prim.int) -> !prim.int parameters ["self", "n"] {
    prim.unreachable()
  }
}
module.class @Counter, "app:Counter", ["app:Base"] {
  module.slot "count", "attribute", !prim.int
  module.slot "weight", "parameter", !prim.tensor
  module.class_attr "limit", 10
  module.method "run", "method" (%self: !module.object<@Counter>, %n: !prim.int) -> !prim.int parameters ["self", "n"] defaults [["n", 1]] {
    %old = module.get_attr "count" (%self) : !prim.int
    module.set_attr "count" (%self, %n)
    prim.return(%old)
  }
}
module.func @twice (%counter: !module.object<@Counter>, %n: !prim.int) -> !prim.int parameters ["counter", "*", "n"] {
  %first = module.call_method "run" (%counter, "n" = %n) : !prim.int
  %step = module.conform(%counter) : !module.interface<@Step>
  %second = module.call_interface "run" (%step, %first) : !prim.int
  prim.return(%second)
}
module.instance @root, @Counter, [["count", 0], ["weight", input<"weight", !aten.tensor<2xf32>>]]
module.entry @twice, [@root], [["n", 3]]

// CHECK:      module.interface @Step, "app:Step", [] {
// CHECK-NEXT:   module.method "run", "method" (%self: !module.interface<@Step>, %n: !prim.int) -> !prim.int parameters ["self", "n"] {
// CHECK-NEXT:     prim.unreachable()
// CHECK-NEXT:   }
// CHECK-NEXT: }
// CHECK-NEXT: module.class @Counter, "app:Counter", ["app:Base"] {
// CHECK-NEXT:   module.slot "count", "attribute", !prim.int
// CHECK-NEXT:   module.slot "weight", "parameter", !prim.tensor
// CHECK-NEXT:   module.class_attr "limit", 10
// CHECK-NEXT:   module.method "run", "method" (%self: !module.object<@Counter>, %n: !prim.int) -> !prim.int parameters ["self", "n"] defaults {{\[\[}}"n", 1]] {
// CHECK-NEXT:     %old = module.get_attr "count" (%self) : !prim.int
// CHECK-NEXT:     module.set_attr "count" (%self, %n)
// CHECK-NEXT:     prim.return(%old)
// CHECK-NEXT:   }
// CHECK-NEXT: }
// CHECK-NEXT: module.func @twice (%counter: !module.object<@Counter>, %n: !prim.int) -> !prim.int parameters ["counter", "*", "n"] {
// CHECK-NEXT:   %first = module.call_method "run" (%counter, "n" = %n) : !prim.int
// CHECK-NEXT:   %step = module.conform(%counter) : !module.interface<@Step>
// CHECK-NEXT:   %second = module.call_interface "run" (%step, %first) : !prim.int
// CHECK-NEXT:   prim.return(%second)
// CHECK-NEXT: }
// CHECK-NEXT: module.instance @root, @Counter, {{\[\[}}"count", 0], ["weight", input<"weight", !aten.tensor<2xf32>>]]
// CHECK-NEXT: module.entry @twice, [@root], {{\[\[}}"n", 3]]
