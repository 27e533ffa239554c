"""`tsopt`: reads IR or a Python file, runs passes, and prints IR, LLVM IR or assembly."""

from __future__ import annotations

import argparse
import codecs
import dataclasses
import difflib
import functools
import inspect
import re
import runpy
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass
from xdsl.utils.arg_spec import parse_pipeline
from xdsl.utils.exceptions import ArgSpecParseError, DiagnosticException, ParseError

import tensorscript
from tensorscript import dialects, passes
from tensorscript.backend import codegen, llvm_text
from tensorscript.backend.atomic_files import replacing
from tensorscript.backend.cpu import Cpu, named_cpu, selected_cpu
from tensorscript.dialects.errors import CompileError, Place
from tensorscript.dialects.target import set_target
from tensorscript.passes.manager import Instrumentation, PassManager, Timing
from tensorscript.passes.stages import CheckStage

_SEPARATOR = re.compile(r"^// -----.*$", re.MULTILINE)
_EXPECTED_ERROR = re.compile(r"expected-error\b[^{\n]*\{\{(.*?)\}\}")
_LONGEST_QUOTE = 200
_DIAGNOSTICS = (CompileError, ParseError, DiagnosticException)
"""What `--verify-diagnostics` prints and goes on from."""


class UsageError(Exception):
    pass


class _Input(NamedTuple):
    """One program. It is read late, so that an error in it can be one that its text expects."""

    text: str
    read: Callable[[], ModuleOp]


@dataclasses.dataclass
class _Printer(Instrumentation):
    """Prints to standard error what the options ask for after each pass."""

    options: argparse.Namespace

    def after(self, timing: Timing, program: ModuleOp) -> None:
        if self.options.timing:
            print(f"{1000 * timing.seconds:9.1f} ms  {timing.step}", file=sys.stderr)
        if self.options.print_after_all:
            print(f"// after {timing.step}\n{_text(program, self.options)}", file=sys.stderr)


def _text(program: ModuleOp, options: argparse.Namespace) -> str:
    return dialects.to_text(program, options.print_locations, options.generic)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="tsopt", description=__doc__)
    add = parser.add_argument
    add("input", nargs="?", default="-", help="IR, or a .py file that defines `examples`; by default, standard input")
    add(
        "-p",
        "--pass",
        dest="passes",
        action="append",
        default=[],
        metavar="NAME",
        help="repeat it, or use commas; options go in braces: set-target{target=avx512}",
    )
    add("-o", "--output", help="by default, standard output")
    add("--list-passes", action="store_true", help="list the passes and pipelines")
    add("--print-after-all", action="store_true", help="print the IR after each pass, to standard error")
    add("--timing", action="store_true", help="print how long each pass took, to standard error")
    add("--split-input-file", action="store_true", help="treat the parts between lines of '// -----' separately")
    add(
        "--verify-diagnostics",
        action="store_true",
        help="print errors as the output, and fail only if that of an `expected-error {{text}}` comment is missing",
    )
    add("--backward", action="store_true", help="give the programs of a Python file their reverse sweep")
    add("--print-locations", action="store_true", help="show the source line of each operation")
    add("--generic", action="store_true", help="print operations in MLIR's generic form")
    add("--emit", choices=("ir", "llvm", "asm"), default="ir", help="llvm and asm need the llvm stage")
    add(
        "--cpu", help="the CPU for --emit and for a Python file; by default that of TENSORSCRIPT_CPU, or this machine's"
    )
    return parser


def _summary(kind: type[ModulePass]) -> str:
    options = "".join(f" {{{field.name}=...}}" for field in dataclasses.fields(kind))
    first = " ".join((inspect.getdoc(kind) or "").split("\n\n")[0].split()).split(". ")[0].rstrip(".")
    steps = "".join(f"\n{'':<30}- {step.name}" for step in getattr(kind, "passes", ()))
    return f"{kind.name + options:<27} {first}.{steps}"


def _passes(specifications: Sequence[str]) -> list[ModulePass]:
    known, chosen = passes.all_passes(), list[ModulePass]()
    for specification in (part for text in specifications for part in parse_pipeline(text)):
        if specification.name not in known:
            close = difflib.get_close_matches(specification.name, known)
            hint = f"did you mean {' or '.join(close)}?" if close else "--list-passes shows them"
            raise UsageError(f"there is no pass '{specification.name}': {hint}")
        try:
            made = known[specification.name].from_spec(specification)
        except ValueError as error:
            raise UsageError(str(error)) from None
        chosen.append(made)
    return chosen


def _decode(data: bytes) -> str:
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return data.decode("utf-16" if is_wide else "utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        raise UsageError(f"the input is not UTF-8: line {data.count(bytes([10]), 0, error.start) + 1}") from None


def _cpu(options: argparse.Namespace) -> Cpu:
    try:
        return named_cpu(options.cpu) if options.cpu else selected_cpu()
    except ValueError as error:
        raise UsageError(str(error)) from None


def _examples(options: argparse.Namespace) -> Iterator[_Input]:
    """A Python file defines `examples`: tuples of a module or function, and the arguments to call it with."""

    def translate(program: object, *arguments: object) -> ModuleOp:
        try:
            module = tensorscript.lower(
                tensorscript.script(program), *arguments, stage="module", backward=options.backward
            )
        except (TypeError, ValueError) as error:
            raise UsageError(f"an example of {options.input} cannot be compiled: {error}") from None
        set_target(module, _cpu(options).target)
        return module

    # As when Python runs the file, the modules beside it come first.
    sys.path.insert(0, str(Path(options.input).resolve().parent))
    try:
        names = runpy.run_path(options.input, run_name="examples")
    except (Exception, SystemExit) as error:
        raise UsageError(f"{options.input} failed: {type(error).__name__}: {error}") from None
    examples = names.get("examples")
    if not isinstance(examples, list | tuple) or not all(isinstance(e, tuple) and e for e in examples):
        raise UsageError(f"{options.input} must define `examples = [(module_or_function, *arguments), ...]`")
    for example in examples:
        yield _Input("", functools.partial(translate, *example))


def _inputs(options: argparse.Namespace) -> Iterator[_Input]:
    if options.input.lower().endswith(".py"):
        yield from _examples(options)
        return
    if options.backward:
        raise UsageError("--backward needs a Python file: IR says in its options whether it has a backward")
    text, line = _decode(sys.stdin.buffer.read() if options.input == "-" else Path(options.input).read_bytes()), 0
    if not text.strip():
        raise UsageError("the input is empty")
    name = "<stdin>" if options.input == "-" else options.input
    for part in _SEPARATOR.split(text) if options.split_input_file else [text]:
        # The empty lines give each part the line numbers that it has in the file.
        yield _Input(part, functools.partial(dialects.parse, "\n" * line + part, name))
        line += part.count("\n")


def _is_rejected(op: Operation, error: DiagnosticException) -> bool:
    """xDSL's errors do not hold their operation. It is the first one whose verifier gives the same error again."""
    try:
        op.verify(verify_nested_ops=False)
    except DiagnosticException as again:
        return str(again) == str(error)
    return False


def _source_line(rejected: Operation | None) -> str:
    """Host code that was read from text has no locations, so the nearest operation around it stands in."""
    op = rejected
    while op is not None:
        if place := Place.of(op.location):
            return f"\n  at {place}" if op is rejected else f"\n  inside the {op.name} at {place}"
        op = op.parent_op()
    return ""


def _process(program: ModuleOp, steps: Sequence[ModulePass], options: argparse.Namespace) -> str:
    try:
        program.verify()
        PassManager(verifies_passes=True, instrumentations=[_Printer(options)]).run(steps, program)
    except DiagnosticException as error:
        rejected = next((op for op in program.walk(region_first=True) if _is_rejected(op, error)), None)
        raise CompileError(_message(error) + _source_line(rejected)) from error
    if options.emit == "ir":
        return _text(program, options) + "\n"
    PassManager().run([CheckStage("llvm")], program)
    ops = list(program.body.block.ops)
    if options.emit == "llvm":
        return codegen.with_attributes(llvm_text.to_llvm(ops).text, _cpu(options))
    return codegen.to_assembly(ops, _cpu(options))


def _message(error: BaseException) -> str:
    """xDSL attaches the whole program to an error: keep the line of the operation that it marks."""
    if isinstance(error, CompileError | ParseError | UsageError | OSError | ArgSpecParseError):
        return str(error).strip()
    if not isinstance(error, DiagnosticException):
        return f"internal error: {type(error).__name__}: {error}"
    lines = "\n".join(getattr(error, "__notes__", ())).splitlines()
    marked = next((number for number, line in enumerate(lines) if line.lstrip().startswith("^^^")), None)
    where = f"\n  in {lines[marked - 1].strip()[:_LONGEST_QUOTE]}" if marked else ""
    return str(error).strip() + where


def _run(options: argparse.Namespace) -> tuple[str, int]:
    if options.list_passes:
        return "".join(f"{_summary(kind)}\n" for kind in passes.all_passes().values()), 0
    steps, outputs, status = _passes(options.passes), [], 0
    for text, read in _inputs(options):
        problem = ""
        try:
            outputs.append(_process(read(), steps, options))
        except _DIAGNOSTICS as error:
            if not options.verify_diagnostics:
                raise
            problem = _message(error)
            outputs.append(f"error: {problem}\n")
        if options.verify_diagnostics:
            for wanted in _EXPECTED_ERROR.findall(text):
                if not problem or wanted not in problem:
                    print(f"tsopt: the expected error was not produced: {wanted}", file=sys.stderr)
                    status = 1
    return "// -----\n".join(outputs), status


def _require_no_source(output: Path, source: Path) -> None:
    if output.is_file() and source.exists() and output.samefile(source):
        raise UsageError(f"the output {output} would replace the input: give it another name")
    if output.is_file() and output.suffix.lower() == ".py":
        raise UsageError(f"the output would replace the Python file {output}: give it another name")


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    search_path = sys.path.copy()
    try:
        if options.output:
            _require_no_source(Path(options.output), Path("/dev/stdin" if options.input == "-" else options.input))
        text, status = _run(options)
        if options.output:
            with replacing(options.output) as stream:
                stream.write(text.encode())
        else:
            sys.stdout.write(text)
    except (Exception, ArgSpecParseError) as error:
        print(f"tsopt: error: {_message(error)}", file=sys.stderr)
        return 1
    finally:
        sys.path[:] = search_path
    return status


if __name__ == "__main__":
    sys.exit(main())
