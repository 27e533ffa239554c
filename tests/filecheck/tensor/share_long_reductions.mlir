// RUN: tsopt %s -p share-long-reductions | filecheck %s

// CHECK: %[[PARTS:\w+]] = aten.compute "amax", {{.*}} (%x) : !aten.tensor<16xf32>
// CHECK: aten.compute "amax", {{.*}}max([i0 < 16], a0[i0]){{.*}} (%[[PARTS]])
func.func @main() {
  %x = rt.input "x" : !aten.tensor<1000003xf32>
  %y = aten.compute "amax", #aten.formula<"a0: f32[]; ; max([i0 < 1000003], a0[i0])"> (%x) : !aten.tensor<f32>
  %result = rt.box 9 (%y) : !prim.any
  rt.store "result" (%result)
  func.return
}
