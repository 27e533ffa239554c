// RUN: tsopt %s -p 'split-by-config{configs="=minmax/per_tensor","b.leaf=none"}' | filecheck %s
// RUN: tsopt %s --verify-diagnostics -p 'split-by-config{configs="b.laef=none"}' | filecheck %s --check-prefix=UNKNOWN

// A parent is split with its child. The instances `a` and `c` have one config, and keep one class.
module.class @Leaf, "m:Leaf", ["torch.nn.modules.module:Module"] {
  module.method "forward", "method" (%self: !module.object<@Leaf>, %x: !prim.any) -> !prim.any parameters ["self", "x"] {
    prim.return(%x)
  }
}
module.class @Block, "m:Block", ["torch.nn.modules.module:Module"] {
  module.slot "leaf", "submodule", !module.object<@Leaf>
}
module.class @Root, "m:Root", ["torch.nn.modules.module:Module"] {
  module.slot "a", "submodule", !module.object<@Block>
  module.slot "b", "submodule", !module.object<@Block>
  module.slot "c", "submodule", !module.object<@Block>
}
module.instance @self.a.leaf, @Leaf, []
module.instance @self.a, @Block, [["leaf", @self.a.leaf]]
module.instance @self.b.leaf, @Leaf, []
module.instance @self.b, @Block, [["leaf", @self.b.leaf]]
module.instance @self.c.leaf, @Leaf, []
module.instance @self.c, @Block, [["leaf", @self.c.leaf]]
module.instance @self, @Root, [["a", @self.a], ["b", @self.b], ["c", @self.c]]
// CHECK:       module.class @Leaf,
// CHECK-NEXT:  module.method "forward", "method" (%self: !module.object<@Leaf>, %x: !prim.any) -> !prim.any parameters ["self", "x"] {
// CHECK-NEXT:  prim.return(%x)
// CHECK:       module.class_attr "_qconfig", ["minmax", "per_tensor"]
// CHECK:       module.class @Leaf.1,
// CHECK-NEXT:  module.method "forward", "method" (%self: !module.object<@Leaf.1>, %x: !prim.any) -> !prim.any parameters ["self", "x"] {
// CHECK-NEXT:  prim.return(%x)
// CHECK:       module.class_attr "_qconfig", none
// CHECK:       module.class @Block,
// CHECK-NEXT:  module.slot "leaf", "submodule", !module.object<@Leaf>
// CHECK-NEXT:  module.class_attr "_qconfig", ["minmax", "per_tensor"]
// CHECK:       module.class @Block.1,
// CHECK-NEXT:  module.slot "leaf", "submodule", !module.object<@Leaf.1>
// CHECK-NEXT:  module.class_attr "_qconfig", ["minmax", "per_tensor"]
// CHECK:       module.class @Root,
// CHECK-NEXT:  module.slot "a", "submodule", !module.object<@Block>
// CHECK-NEXT:  module.slot "b", "submodule", !module.object<@Block.1>
// CHECK-NEXT:  module.slot "c", "submodule", !module.object<@Block>
// CHECK-NEXT:  module.class_attr "_qconfig", ["minmax", "per_tensor"]
// CHECK:       module.instance @self.a.leaf, @Leaf, []
// CHECK-NEXT:  module.instance @self.a, @Block, {{\[\[}}"leaf", @self.a.leaf]]
// CHECK-NEXT:  module.instance @self.b.leaf, @Leaf.1, []
// CHECK-NEXT:  module.instance @self.b, @Block.1, {{\[\[}}"leaf", @self.b.leaf]]
// CHECK-NEXT:  module.instance @self.c.leaf, @Leaf, []
// CHECK-NEXT:  module.instance @self.c, @Block, {{\[\[}}"leaf", @self.c.leaf]]
// CHECK-NEXT:  module.instance @self, @Root, {{\[\[}}"a", @self.a], ["b", @self.b], ["c", @self.c]]

// UNKNOWN: there is no submodule 'b.laef' to give a config to: did you mean 'b.leaf'?
