// RUN: tsopt -p clone-classes %s | filecheck %s
// RUN: tsopt -p clone-classes %s | tsopt -p clone-classes | filecheck %s --check-prefix=TWICE

module.class @Leaf, "m:Leaf", ["torch.nn.modules.module:Module"] {
  module.method "forward", "method" (%self: !module.object<@Leaf>, %x: !prim.tensor) -> !prim.tensor parameters ["self", "x"] {
    prim.return(%x)
  }
}
module.class @Pair, "m:Pair", ["torch.nn.modules.module:Module"] {
  module.slot "a", "submodule", !module.object<@Leaf>
  module.slot "b", "submodule", !module.object<@Leaf>
  module.method "both", "method" (%self: !module.object<@Pair>) -> !prim.any parameters ["self"] {
    %a = module.get_attr "a" (%self) : !module.object<@Leaf>
    %listed = prim.make_list(%a) : !prim.list<!module.object<@Leaf>>
    prim.return(%listed)
  }
}
module.instance @a, @Leaf, []
module.instance @b, @Leaf, []
module.instance @pair, @Pair, [["a", @a], ["b", @b]]
// A class that is no module stays.
module.class @Plain, "m:Plain", [] {
  module.slot "n", "attribute", !prim.int
}
module.instance @plain, @Plain, [["n", 1]]

// CHECK:      module.class @Leaf.1, "m:Leaf"
// CHECK-NEXT:   (%self: !module.object<@Leaf.1>,
// CHECK-NOT:  module.class @Leaf
// CHECK:      module.class @Pair.1, "m:Pair"
// CHECK-NEXT:   module.slot "a", "submodule", !module.object<@Leaf.1>
// CHECK-NEXT:   module.slot "b", "submodule", !module.object<@Leaf.1>
// CHECK-NEXT:   (%self: !module.object<@Pair.1>)
// CHECK-NEXT:     module.get_attr "a" (%self) : !module.object<@Leaf.1>
// CHECK-NEXT:     !prim.list<!module.object<@Leaf.1>>
// CHECK:      module.instance @a, @Leaf.1,
// CHECK-NEXT: module.instance @b, @Leaf.1,
// CHECK-NEXT: module.instance @pair, @Pair.1,
// CHECK-NEXT: module.class @Plain,
// CHECK:      module.instance @plain, @Plain,

// TWICE:      module.instance @pair, @Pair.2,
