# DEFINE: %{asm} = tsopt %s -p lower-to-aten,lower-to-tensor,lower-to-loops,lower-to-llvm --emit asm
# RUN: %{asm} --cpu haswell | filecheck %s --check-prefix AVX2
# RUN: %{asm} --cpu icelake-server | filecheck %s --check-prefix VNNI
# RUN: %{asm} --cpu neoverse-n1 | filecheck %s --check-prefix SDOT
# RUN: %{asm} --cpu neoverse-v1 | filecheck %s --check-prefix I8MM
# A register tile of an int8 product, at the full width of the CPU.

import torch

import tensorscript as ts

layer, configs = ts.script(torch.nn.Linear(64, 64)), {"": ts.quantization.default_dynamic_qconfig}
examples = [(ts.quantization.quantize_dynamic_jit(layer, configs), torch.ones(24, 64))]

# AVX2-COUNT-8:  vpmaddubsw {{.*}}%ymm
# VNNI-COUNT-16: vpdpbusd {{.*}}%zmm
# SDOT-COUNT-16: {{\bsdot}} {{.*}}.4s
# I8MM-COUNT-16: usdot {{.*}}.4s
