// RUN: tsopt -p devirtualize %s | filecheck %s

module.interface @Stage, "m:Stage", ["torch.nn.modules.module:Module"] {
  module.method "forward", "method" (%self: !module.interface<@Stage>, %x: !prim.tensor) -> !prim.tensor parameters ["self", "x"] {
    prim.unreachable()
  }
}
module.class @A, "m:A", ["torch.nn.modules.module:Module"] {
  module.method "forward", "method" (%self: !module.object<@A>, %x: !prim.tensor) -> !prim.tensor parameters ["self", "x"] {
    prim.return(%x)
  }
}
module.class @B, "m:B", ["torch.nn.modules.module:Module"] {
  module.method "forward", "method" (%self: !module.object<@B>, %x: !prim.tensor) -> !prim.tensor parameters ["self", "x"] {
    prim.return(%x)
  }
}
module.instance @a, @A, []
module.instance @b, @B, []

module.class @Uniform, "m:Uniform", ["torch.nn.modules.module:Module"] {
  module.slot "stage", "submodule", !module.interface<@Stage>
  module.method "forward", "method" (%self: !module.object<@Uniform>, %x: !prim.tensor) -> !prim.any parameters ["self", "x"] {
    %stage = module.get_attr "stage" (%self) : !module.interface<@Stage>
    %y = module.call_interface "forward" (%stage, %x) : !prim.any
    prim.return(%y)
  }
}
module.instance @u1, @Uniform, [["stage", @a]]
module.instance @u2, @Uniform, [["stage", @a]]
// CHECK-LABEL: module.class @Uniform
// CHECK:         %[[KNOWN:.*]] = prim.cast{{ ?}}(%stage) : !module.object<@A>
// CHECK-NEXT:    module.call_method "forward" (%[[KNOWN]], %x)

module.class @Mixed, "m:Mixed", ["torch.nn.modules.module:Module"] {
  module.slot "stage", "submodule", !module.interface<@Stage>
  module.method "forward", "method" (%self: !module.object<@Mixed>, %x: !prim.tensor) -> !prim.any parameters ["self", "x"] {
    %stage = module.get_attr "stage" (%self) : !module.interface<@Stage>
    %y = module.call_interface "forward" (%stage, %x) : !prim.any
    prim.return(%y)
  }
}
module.instance @m1, @Mixed, [["stage", @a]]
module.instance @m2, @Mixed, [["stage", @b]]
// CHECK-LABEL: module.class @Mixed
// CHECK:         module.call_interface "forward"

module.class @Swapping, "m:Swapping", ["torch.nn.modules.module:Module"] {
  module.slot "next", "submodule", !module.interface<@Stage>
  module.method "forward", "method" (%self: !module.object<@Swapping>, %x: !prim.tensor) -> !prim.any parameters ["self", "x"] {
    %b = prim.constant @b : !prim.any
    module.set_attr "next" (%self, %b)
    %stage = module.get_attr "next" (%self) : !module.interface<@Stage>
    %y = module.call_interface "forward" (%stage, %x) : !prim.any
    prim.return(%y)
  }
}
module.instance @s, @Swapping, [["next", @a]]
// CHECK-LABEL: module.class @Swapping
// CHECK:         module.call_interface "forward"
