import pytest
import torch
from oracle import run_script

import tensorscript as ts

PROGRAM = """
    import os, platform, sys, sysconfig
    import llvmlite.binding
    {pretence}
    import tensorscript as ts

    @ts.export
    def double(x):
        return 2 * x

    try:
        ts.script(double)(1)
    except RuntimeError as error:
        print(double(2), error)
"""


@pytest.mark.parametrize(
    ("pretence", "obstacle"),
    [
        ("platform.system = lambda: 'Darwin'; del os.sched_getaffinity", "use an Arm Linux container"),
        ("platform.machine = lambda: 'riscv64'", "this is Linux on riscv64"),
        ("platform.libc_ver = lambda: ('', '')", "another C library"),
        ("sysconfig.get_config_vars()['Py_GIL_DISABLED'] = 1", "free-threaded"),
        ("platform.machine = lambda: 'x86_64'; llvmlite.binding.get_host_cpu_features = dict", "CPU lacks avx2"),
    ],
)
def test_an_unsupported_system_gets_a_message_and_keeps_eager_code(pretence, obstacle, tmp_path):
    printed = run_script(tmp_path, PROGRAM.format(pretence=pretence), hide_torch=True)
    assert printed.startswith("4 tensorscript runs in 64-bit CPython: on Linux") and obstacle in printed


def test_beside_an_old_torch_arrays_work_and_tensors_get_a_message(tmp_path):
    ts.save(ts.script(torch.nn.ReLU()), tmp_path / "relu.ts")
    source = """
        import sys, numpy as np, torch
        torch.__version__ = "2.9.1+cpu"
        import tensorscript as ts

        def double(x):
            return 2 * x

        model = ts.load(sys.argv[1])
        print(ts.script(double)(np.ones(1)), model(-np.ones(1)))
        x = torch.ones(1)
        for use in (lambda: model(x), lambda: ts.script(torch.nn.ReLU()), lambda: ts.trace(double, x)):
            try:
                use()
            except ts.CompileError as error:
                print("needs torch 2.10 or later, and this is 2.9.1" in str(error))
    """
    assert run_script(tmp_path, source, tmp_path / "relu.ts").split() == ["[2.]", "[0.]", "True", "True", "True"]
