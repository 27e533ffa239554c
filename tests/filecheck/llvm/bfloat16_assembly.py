# DEFINE: %{asm} = tsopt %s -p lower-to-aten,lower-to-tensor,lower-to-loops,lower-to-llvm --emit asm
# RUN: %{asm} --cpu neoverse-v1 | filecheck %s
# RUN: %{asm} --cpu neoverse-n1 | filecheck %s --check-prefix WITHOUT

import torch

import tensorscript as ts


@ts.script
def narrowed(x):
    return x.bfloat16()


examples = [(narrowed, torch.ones(64))]

# CHECK:       bfcvtn
# WITHOUT-NOT: bfcvt
