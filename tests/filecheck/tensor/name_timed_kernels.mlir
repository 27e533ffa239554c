// RUN: tsopt %s -p name-timed-kernels | filecheck %s

// The launch between the two timed ones belongs to neither.
// CHECK: kernels = {{\[\[}}"exp", [4], "", "", ["first"]], ["neg", [4], "", "", ["second"]]]
builtin.module attributes {rt.interface = #rt.interface<kernels = [["exp", [4], "", "", []], ["neg", [4], "", "", []]]>} {
  func.func private @first(tensor<4xf32>) -> tensor<4xf32>
  func.func private @untimed(tensor<4xf32>) -> tensor<4xf32>
  func.func private @second(tensor<4xf32>) -> tensor<4xf32>
  func.func @main() {
    %x = rt.input "x" : !aten.tensor<4xf32>
    %start = rt.call "system.nanoseconds" () : index
    aten.launch @first, "exp" (%x)
    rt.call "calls.record" (%start, %start, %start, %start)
    aten.launch @untimed, "fill" (%x)
    %again = rt.call "system.nanoseconds" () : index
    aten.launch @second, "neg" (%x)
    rt.call "calls.record" (%again, %again, %again, %again)
    func.return
  }
}
