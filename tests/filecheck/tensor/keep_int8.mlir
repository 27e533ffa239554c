// RUN: tsopt -p lower-to-aten,forward-writes,keep-int8,remove-dead-code %s | filecheck %s

module.func @f (%given: !prim.any) -> !prim.any parameters ["given"] {
  %levels = prim.constant [0.5, 3] : !prim.any
  %two = prim.constant 2 : !prim.int
  %x = aten.sin(%given) : !prim.any
  %first = aten.quant.quantize(%x, %levels) : !prim.any
  %again = aten.quant.quantize(%x, %levels) : !prim.any
  %other = aten.cos(%given) : !prim.any
  %sum = aten.add(%other, %x) : !prim.any
  %parts = prim.make_list(%sum, %other) : !prim.any
  %joined = aten.cat(%parts) : !prim.any
  %pooled = aten.max_pool1d(%joined, %two) : !prim.any
  %last = aten.quant.quantize(%pooled, %levels) : !prim.any
  %all = prim.make_tuple(%last, %first) : !prim.any
  prim.return(%all)
}
module.entry @f, [input<"given", !aten.tensor<4x8xf32>>]

// The add reads the bytes of its operand, the parts of the cat are written as bytes, and the pool compares bytes.
// CHECK:      %[[BYTES:.*]] = aten.compute "{{[a-z0-9_.]*}}:quantize"
// CHECK-NOT:  "{{[a-z0-9_.]*}}:quantize"
// CHECK:      aten.compute "add", {{.*}}u8[]{{.*}}%[[BYTES]]
// CHECK-NEXT: %[[JOINED:.*]] = aten.allocate {{.*}} : !aten.tensor<8x8xu8>
// CHECK-NEXT: aten.write "cat"
// CHECK-NEXT: aten.write "cat"
// CHECK-NEXT: aten.compute "max_pool1d:pool", {{.*}} (%[[JOINED]]) : !aten.tensor<8x4xu8>
// CHECK-NOT:  aten.compute
