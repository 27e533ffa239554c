"""Runs `cases.py` here and on another system, on two threads, and compares the results."""

import argparse
import importlib.util
import os
import pickle
import runpy
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from models import Narrow, make_network

import tensorscript as ts

HERE = Path(__file__).parent
sys.path.append(str(HERE.parent))
from oracle import assert_close  # noqa: E402

CASES = (
    "arithmetic numpy_programs errors threads released_files saved_files int8 narrow_floats force_field silero_vad "
    "the_command the_cache export torch_model"
).split()


def write_models(folder, cases):
    torch.manual_seed(0)
    network, image = make_network(), torch.randn(1, 3, 32, 32)
    ts.save(ts.script(network), folder / "network.ts")
    ts.save(ts.script(Narrow().eval()), folder / "narrow.ts")
    torch.save(network.state_dict(), folder / "weights.pt")
    prepared = ts.quantization.prepare_jit(ts.script(network), {"": ts.quantization.default_per_channel_qconfig})
    prepared(image)
    ts.save(ts.quantization.convert_jit(prepared), folder / "int8.ts")
    example = runpy.run_path(str(HERE.parents[1] / "examples" / "molecular_dynamics" / "potential.py"))
    ts.save(ts.script(example["make_potential"]()), folder / "potential.ts")
    if "saved_files" in cases:
        torch.jit.save(torch.jit.script(network), folder / "network.pt")
        torch.export.save(torch.export.export(network, (image,)), folder / "network.pt2")
    if "silero_vad" in cases:
        if (package := importlib.util.find_spec("silero_vad")) is None:
            raise SystemExit("this needs the model's package: pip install --no-deps silero-vad")
        shutil.copy(Path(package.origin).parent / "data" / "silero_vad.jit", folder)


def outcomes(python, folder, cases):
    environment = os.environ | {"WITH_TORCH": "1" if {"torch_model", "export"} & {*cases} else ""}
    command = [python, HERE / "cases.py", folder, folder / "outcomes", *cases]
    subprocess.run(command, check=True, env=environment, stdin=subprocess.DEVNULL)
    return pickle.loads((folder / "outcomes").read_bytes())


def differences(guest, cases, folder):
    """For each case, what is wrong on the guest, or None."""
    write_models(folder, cases)
    want, got = (outcomes(python, folder, cases) for python in (sys.executable, HERE / guest))
    found = dict.fromkeys(cases)
    for case in cases:
        try:
            for outcome in (want[case], got[case]):
                assert not isinstance(outcome, Exception), outcome
            assert_close(got[case], want[case])
        except AssertionError as error:
            found[case] = str(error) or f"{got[case]} is not {want[case]}"
    return found


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("guest", choices=["arm", "wine"])
    parser.add_argument("cases", nargs="*", default=CASES)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        found = differences(options.guest, options.cases, Path(name))
    print("\n".join(f"{case}: {fault or 'agrees'}" for case, fault in found.items()))
    sys.exit(any(found.values()))
