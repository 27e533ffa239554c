"""The flags of `tsopt`, and its messages, none of which is a traceback."""

import io
import subprocess
import sys

import pytest

from tensorscript import passes
from tensorscript.tools.tsopt import main

PROGRAM = """func.func @main() {
  %x = rt.input "x" : !aten.tensor<8xf32>
  %unused = rt.string "text" : !prim.str
  aten.write "zero_", #aten.formula<"a0: f32[]; i0 < 8; f32(0.0), True, i0"> (%x)
  func.return
}
"""
INVALID = 'func.func @f(%n: index) {\n  rt.store "slot" (%n)\n  func.return\n}\n'
MISMATCH = """func.func @f(%x: tensor<4xf32>, %y: tensor<8xf32>) -> tensor<8xf32> {
  %unused = arith.constant 0 : index
  %copy = linalg.generic {
    indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]
  } ins(%x : tensor<4xf32>) outs(%y : tensor<8xf32>) {
  ^bb0(%a: f32, %b: f32):
    linalg.yield %a : f32
  } -> tensor<8xf32>
  func.return %copy : tensor<8xf32>
}
"""
TO_LLVM = "--pass=lower-to-tensor,lower-to-loops,lower-to-llvm"


@pytest.fixture
def tsopt(tmp_path, capsys):
    def run(*flags, source=PROGRAM, name="input.mlir"):
        (tmp_path / name).write_bytes(source if isinstance(source, bytes) else source.encode())
        return main([str(tmp_path / name), *flags]), *capsys.readouterr()

    return run


def test_passes_are_repeated_or_separated_by_commas(tsopt):
    repeated = tsopt("-p", "remove-dead-code", "--pass=set-target{target=neon}")
    assert repeated == tsopt("-p", "remove-dead-code,set-target{target=neon}")
    assert repeated[0] == 0 and '"neon"' in repeated[1] and "rt.string" not in repeated[1]


def test_list_passes(tsopt):
    lines = tsopt("--list-passes")[1].splitlines()
    assert [line.split()[0] for line in lines if not line.startswith(" ")] == list(passes.all_passes())
    assert any(line.startswith("check-stage {stage=...}") for line in lines)


def test_reports_go_to_standard_error(tsopt):
    _, out, err = tsopt("-p", "lower-to-tensor", "--print-after-all", "--timing")
    assert out == tsopt("-p", "lower-to-tensor")[1]
    assert "// after fuse\nbuiltin.module" in err and " ms  fuse\n" in err


def test_output_file_and_standard_input(tsopt, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(PROGRAM.encode())))
    assert main(["-o", str(tmp_path / "out.mlir")]) == 0
    assert (tmp_path / "out.mlir").read_text() == tsopt()[1]


def test_the_output_replaces_no_source(tsopt, tmp_path):
    (tmp_path / "other.py").write_text("kept")
    assert_complains(tsopt("-o", str(tmp_path / "input.mlir")), "would replace the input")
    assert_complains(tsopt("-o", str(tmp_path / "other.py")), "would replace the Python file")
    assert [(tmp_path / name).read_text() for name in ("input.mlir", "other.py")] == [PROGRAM, "kept"]


def test_a_python_file_imports_the_modules_beside_it(tsopt, tmp_path):
    (tmp_path / "beside_the_input.py").write_text("def f(n):\n    return -n\n")
    assert "prim.neg" in tsopt(source="from beside_the_input import f\nexamples = [(f, 1)]\n", name="input.py")[1]
    assert str(tmp_path) not in sys.path


def test_the_generic_form_reads_back(tsopt):
    generic = tsopt("--generic")[1]
    assert '"rt.input"()' in generic and tsopt(source=generic) == tsopt()


def test_emit(tsopt):
    assert "define " in tsopt(TO_LLVM, "--emit=llvm")[1]
    assert "ret" in tsopt(TO_LLVM, "--emit=asm", "--cpu=aarch64")[1].split()


def test_a_python_file_gives_its_locations(tsopt):
    source = "def f(n):\n    return -n\nexamples = [(f, 1)]\n"
    assert 'input.py":2:' in tsopt("--print-locations", source=source, name="input.py")[1]


@pytest.mark.parametrize("encoding, newline", [("utf-8", "\r\n"), ("utf-8-sig", "\n"), ("utf-16", "\r\n")])
def test_line_ends_and_byte_order_marks(tsopt, encoding, newline):
    text = f"{PROGRAM}// -----\n{PROGRAM}"
    wanted = tsopt("--split-input-file", source=text)
    assert wanted[1].count("@main") == 2
    assert tsopt("--split-input-file", source=text.replace("\n", newline).encode(encoding)) == wanted


def test_a_python_file_with_a_byte_order_mark_and_crlf(tsopt):
    source = "def f(n):\r\n    return -n\r\nexamples = [(f, 1)]\r\n".encode("utf-8-sig")
    assert "prim.neg(%n)" in tsopt(source=source, name="INPUT.PY")[1]


def test_an_error_in_a_later_part_has_its_line_in_the_file(tsopt):
    assert "input.mlir:8:" in tsopt("--split-input-file", source=f"{PROGRAM}// -----\n}}")[2]


def test_verify_diagnostics(tsopt):
    flags = "--verify-diagnostics", "--split-input-file"
    status, out, _ = tsopt(*flags, source=f"// expected-error {{{{tagged}}}}\n{INVALID}// -----\n{PROGRAM}")
    assert status == 0 and out.startswith("error: ") and "@main" in out
    for source in (INVALID, PROGRAM):
        status, _, err = tsopt(*flags, source="// expected-error {{another}}\n" + source)
        assert status == 1 and "was not produced: another" in err


def test_an_internal_failure_is_no_diagnostic(tsopt, monkeypatch):
    monkeypatch.setattr(passes.all_passes()["fuse"], "apply", lambda *_: 1 / 0)
    status, _, err = tsopt("-p", "fuse", "--verify-diagnostics")
    assert status == 1 and "internal error: ZeroDivisionError" in err


def assert_complains(outcome, message):
    status, out, err = outcome
    assert (status, out) == (1, "") and err.startswith("tsopt: error: ") and message in err, err
    assert "Traceback" not in err and "internal error" not in err and err.count("\n") < 8, err


@pytest.mark.parametrize(
    "flags, message",
    [
        (["-p", "fuze"], "did you mean fuse"),
        (["-p", "zzz"], "--list-passes"),
        (["-p", "fuse{"], "fuse{"),
        (["-p", "fuse{fast=1}"], "fast"),
        (["-p", "check-stage"], "stage"),
        (["-p", "check-stage{stage=last}"], "the stages are"),
        (["-p", "set-target{target=z80}"], "the targets are"),
        (["-p", "lower-to-aten"], "needs one module.entry"),
        (["-p", "lower-to-loops"], "does not belong to the loops stage"),
        (["-p", "lower-to-llvm"], "cannot be converted"),
        (["--emit=asm"], "llvm stage"),
        ([TO_LLVM, "--emit=asm", "--cpu=z80"], "z80"),
    ],
)
def test_bad_flags(tsopt, flags, message):
    assert_complains(tsopt(*flags), message)


@pytest.mark.parametrize(
    "name, source, message",
    [
        ("input.mlir", "", "is empty"),
        ("input.mlir", "func.func @f() {\n  rt.frobnicate()\n}", "input.mlir:2:"),
        ("input.mlir", INVALID, "expected a tagged value, not index\n  in "),
        ("input.mlir", b"\n\xff\x00", "not UTF-8: line 2"),
        ("input.py", "def f(:", "SyntaxError"),
        ("input.py", "raise SystemExit(3)", "SystemExit"),
        ("input.py", "", "must define `examples"),
        ("input.py", "examples = [print]", "must define `examples"),
        ("input.py", "examples = [(3, 1)]", "int"),
    ],
)
def test_bad_input(tsopt, name, source, message):
    assert_complains(tsopt(source=source, name=name), message)


@pytest.mark.parametrize(
    "source, where",
    [
        (MISMATCH, "at {}:3"),
        (MISMATCH.replace("} -> tensor<8xf32>", '} -> tensor<8xf32> loc("model.py":7:1)'), "at model.py:7"),
        ("func.func @f() {\n  %last = arith.constant 0 : index\n}", "at {}:2"),
        (f"\n{INVALID}", "inside the func.func at {}:2"),
    ],
    ids=["shapes", "stated location", "no terminator", "host code"],
)
def test_what_a_verifier_rejects_has_its_line(tsopt, tmp_path, source, where):
    assert_complains(tsopt(source=source), f"\n  {where.format(tmp_path / 'input.mlir')}\n")


def test_a_missing_file_in_a_process_of_its_own(tmp_path):
    done = subprocess.run(
        [sys.executable, "-m", "tensorscript.tools.tsopt", tmp_path / "no.mlir"], capture_output=True, text=True
    )
    assert_complains((done.returncode, done.stdout, done.stderr), "No such file")


def test_a_python_file_is_shown_with_its_backward(tsopt):
    source = "import torch\nexamples = [(lambda x: x.sin(), torch.ones(3, requires_grad=True))]\n"
    flags = ["--pass=lower-to-aten,lower-to-tensor"]
    assert "@backward" not in tsopt(*flags, source=source, name="input.py")[1]
    assert "@backward" in tsopt(*flags, "--backward", source=source, name="input.py")[1]
    assert "requires grad" in tsopt("--backward", source=source.replace("True", "False"), name="input.py")[2]
    assert "needs a Python file" in tsopt("--backward")[2]
