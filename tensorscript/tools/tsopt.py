"""`tsopt`: reads IR or a Python file, runs passes, and prints IR, LLVM IR or assembly."""

from __future__ import annotations

import argparse
import codecs
import dataclasses
import difflib
import inspect
import re
import runpy
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.utils.arg_spec import parse_pipeline
from xdsl.utils.exceptions import ArgSpecParseError, DiagnosticException, ParseError

from tensorscript import dialects, passes
from tensorscript.backend.atomic_files import replacing
from tensorscript.dialects.errors import CompileError

_SEPARATOR = re.compile(r"^// -----.*$", re.MULTILINE)
_DIAGNOSTICS = (CompileError, ParseError, DiagnosticException)
"""What `--verify-diagnostics` prints and goes on from."""


class UsageError(Exception):
    pass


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
        chosen += getattr(made, "passes", [made])
    return chosen


def _decode(data: bytes) -> str:
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return data.decode("utf-16" if is_wide else "utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        raise UsageError(f"the input is not UTF-8: line {data.count(bytes([10]), 0, error.start) + 1}") from None


def _cpu(options: argparse.Namespace) -> Any:
    from tensorscript.backend.cpu import named_cpu, selected_cpu

    try:
        return named_cpu(options.cpu) if options.cpu else selected_cpu()
    except ValueError as error:
        raise UsageError(str(error)) from None


def _examples(options: argparse.Namespace) -> Iterator[tuple[str, Any]]:
    """A Python file defines `examples`: tuples of a module or function, and the arguments to call it with."""
    from tensorscript import lower, script
    from tensorscript.dialects.target import set_target

    def translate(program: Any, *arguments: Any) -> ModuleOp:
        try:
            module = lower(script(program), *arguments, stage="module")
        except TypeError as error:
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
        yield "", lambda example=example: translate(*example)


def _inputs(options: argparse.Namespace) -> Iterator[tuple[str, Any]]:
    """The text of each part, and a function that reads it."""
    if options.input.lower().endswith(".py"):
        yield from _examples(options)
        return
    text, line = _decode(sys.stdin.buffer.read() if options.input == "-" else Path(options.input).read_bytes()), 0
    if not text.strip():
        raise UsageError("the input is empty")
    for part in _SEPARATOR.split(text) if options.split_input_file else [text]:
        name = "<stdin>" if options.input == "-" else options.input
        yield part, lambda padded="\n" * line + part, name=name: dialects.parse(padded, name)
        line += part.count("\n")


def _process(program: ModuleOp, steps: Sequence[ModulePass], options: argparse.Namespace) -> str:
    from tensorscript.passes.manager import deep_recursion

    context = dialects.make_context()
    program.verify()
    for step in steps:
        start = time.perf_counter()
        with deep_recursion():
            step.apply(context, program)
        if options.timing:
            print(f"{1000 * (time.perf_counter() - start):9.1f} ms  {step.name}", file=sys.stderr)
        if options.print_after_all:
            print(
                f"// after {step.name}\n{dialects.to_text(program, options.print_locations, options.generic)}",
                file=sys.stderr,
            )
        program.verify()
    if options.emit == "ir":
        return dialects.to_text(program, options.print_locations, options.generic) + "\n"
    from tensorscript.backend import codegen, llvm_text
    from tensorscript.passes.stages import CheckStage

    CheckStage("llvm").apply(context, program)
    ops = list(program.body.block.ops)
    return llvm_text.to_llvm(ops)[0] if options.emit == "llvm" else codegen.to_assembly(ops, _cpu(options))


def _message(error: Exception) -> str:
    """xDSL attaches the whole program to an error: keep the lines around the operation that it marks."""
    if isinstance(error, CompileError | ParseError | UsageError | OSError):
        return str(error).strip()
    if not isinstance(error, DiagnosticException):
        return f"internal error: {type(error).__name__}: {error}"
    lines = "\n".join(getattr(error, "__notes__", ())).splitlines()
    marked = next((number for number, line in enumerate(lines) if line.lstrip().startswith("^^^")), None)
    return str(error).strip() + ("" if not marked else f"\n  in {lines[marked - 1].strip()[:200]}")


def _run(options: argparse.Namespace) -> tuple[str, int]:
    if options.list_passes:
        return "".join(f"{_summary(kind)}\n" for kind in passes.all_passes().values()), 0
    steps, outputs, status = _passes(options.passes), [], 0
    for text, read in _inputs(options):
        expected, problem = re.findall(r"expected-error\b[^{\n]*\{\{(.*?)\}\}", text), None
        try:
            outputs.append(_process(read(), steps, options))
        except Exception as error:
            if not options.verify_diagnostics or not isinstance(error, _DIAGNOSTICS):
                raise
            problem = _message(error)
            outputs.append(f"error: {problem}\n")
        for wanted in expected if options.verify_diagnostics else ():
            if problem is None or wanted not in problem:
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
        print(
            f"tsopt: error: {_message(error) if not isinstance(error, ArgSpecParseError) else error}", file=sys.stderr
        )
        return 1
    finally:
        sys.path[:] = search_path
    return status


if __name__ == "__main__":
    sys.exit(main())
