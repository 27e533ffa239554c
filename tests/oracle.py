"""Compares compiled code with eager PyTorch, and Python, which are the specification."""

import copy
import os
import subprocess
import sys
import textwrap

import numpy as np
import torch

import tensorscript as ts


def assert_close(got, want, tolerance=1e-4, where="result"):
    """Equal in structure, types, dtypes and shapes; floats to `tolerance` of the largest finite one."""
    if isinstance(want, (torch.Tensor, np.ndarray, np.generic)):
        assert isinstance(got, torch.Tensor) == isinstance(want, torch.Tensor), f"{where} is a {type(got)}"
        got, want = (torch.as_tensor(np.array(v)) if not torch.is_tensor(v) else v.detach() for v in (got, want))
        if want.is_complex():
            assert got.dtype == want.dtype, f"{where} is of {got.dtype}"
            got, want = (torch.view_as_real(v.resolve_conj()) for v in (got, want))
        scale = want.double().nan_to_num(0, 0, 0).abs().max().item() if want.numel() else 0
        slack = tolerance * want.is_floating_point()
        torch.testing.assert_close(
            got, want, rtol=slack, atol=slack * scale, equal_nan=True, msg=lambda text: f"{where}: {text}"
        )
    elif isinstance(want, (tuple, list, dict)):
        kind = next(kind for kind in (tuple, list, dict) if isinstance(want, kind))
        assert isinstance(got, kind) and len(got) == len(want), f"{where} is {got!r}, not {want!r}"
        assert kind is not dict or list(got) == list(want), f"{where} has the keys {list(got)}"
        for key in want if kind is dict else range(len(want)):
            assert_close(got[key], want[key], tolerance, f"{where}[{key!r}]")
    elif isinstance(want, float):
        assert isinstance(got, float), f"{where} is {got!r}, not {want!r}"
        np.testing.assert_allclose(got, want, rtol=tolerance, err_msg=where)
    else:
        assert type(got) is type(want) and got == want, f"{where} is {got!r}, not {want!r}"


def frozen(module):
    return ts.freeze(ts.script(module))


def agrees(program, *calls, compile=ts.script, tolerance=1e-4):
    """Each call, a tuple of arguments, must give eager's result or exception and change what eager changes."""
    eager, compiled = copy.deepcopy(program), compile(program)
    for arguments in calls:
        ours, theirs = copy.deepcopy(arguments), copy.deepcopy(arguments)
        with torch.no_grad():
            try:
                want = eager(*theirs)
            except Exception as error:
                raised = raised_by(compiled, *ours)
                assert isinstance(raised, type(error)), f"raised {raised!r} where eager raised {error!r}"
                assert isinstance(error, (TypeError, AttributeError)) or not isinstance(raised, ts.CompileError), raised
            else:
                assert_close(compiled(*ours), want, tolerance)
        assert_close(ours, theirs, tolerance, "arguments")
    if isinstance(eager, torch.nn.Module):
        assert_close(dict(compiled.state_dict()), dict(eager.state_dict()), tolerance, "state")
    return compiled


def raised_by(function, *arguments):
    try:
        function(*arguments)
    except Exception as error:
        return error
    return None


def run_script(folder, source, *arguments, hide_torch=False, environment=None, timeout=300):
    """Run a program in a process of its own, and give what it printed."""
    file = folder / "script.py"
    file.write_text("import sys; sys.modules['torch'] = None\n" * hide_torch + textwrap.dedent(source))
    command = [sys.executable, file, *map(str, arguments)]
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=timeout, env=os.environ | (environment or {})
    )
    assert done.returncode == 0, f"exit {done.returncode}\n{done.stderr[-3000:]}"
    return done.stdout
