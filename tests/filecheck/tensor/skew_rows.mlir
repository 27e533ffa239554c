// RUN: tsopt %s -p skew-rows | filecheck %s

func.func @main() {
  %aliasing = aten.allocate #aten.formula<"; i0 < 1024, i1 < 196; "> () : !aten.tensor<1024x196xf32, order [1, 0]>
  %spread = aten.allocate #aten.formula<"; i0 < 196, i1 < 960; "> () : !aten.tensor<196x960xf32>
  %few = aten.allocate #aten.formula<"; i0 < 4, i1 < 1024; "> () : !aten.tensor<4x1024xf32>
  %seen = aten.allocate #aten.formula<"; i0 < 196, i1 < 1024; "> () : !aten.tensor<196x1024xf32>
  %result = rt.box 9 (%seen) : !prim.any
  func.return
}
// CHECK:      %aliasing = aten.allocate {{.*}} : !aten.tensor<1040x196xf32, order [1, 0]>
// CHECK-NEXT: %spread = {{.*}}<196x960xf32>
// CHECK-NEXT: %few = {{.*}}<4x1024xf32>
// CHECK-NEXT: %seen = {{.*}}<196x1024xf32>
