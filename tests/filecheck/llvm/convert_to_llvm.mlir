// RUN: tsopt %s -p lower-to-tensor,lower-to-loops,convert-to-llvm | filecheck %s

// CHECK:     slots = ["result", "x"]
// CHECK:     llvm.func {{.*}}@main(
// CHECK:     llvm.call @[[KERNEL:kernel\w+]](
// CHECK:     llvm.func {{.*}}@[[KERNEL]](
// CHECK:     llvm.load {{.*}}vector<{{[0-9]+}}xf32>
// CHECK:     llvm.store
// CHECK-NOT: {{(func|scf|arith|vector)\.[a-z]}}
func.func @main() {
  %x = rt.input "x" : !aten.tensor<64xf32>
  %y = aten.compute "relu", #aten.formula<"a0: f32[]; i0 < 64; maximum(a0[i0], f32(0.0))"> (%x) : !aten.tensor<64xf32>
  %result = rt.box 9 (%y) : !prim.any
  rt.store "result" (%result)
  func.return
}
