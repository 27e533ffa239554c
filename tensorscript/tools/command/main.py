"""Looks into, runs, times, warms, converts and exports saved models and TorchScript's archives. It needs no torch."""

from __future__ import annotations

import argparse
import contextlib
import importlib
import re
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import tensorscript as ts
from tensorscript.archive.bare_module import CompiledModule
from tensorscript.archive.file import extra_files_in
from tensorscript.backend.cache import cache_folder
from tensorscript.backend.cpu import selected_cpu
from tensorscript.dialects import to_text
from tensorscript.frontend.signature import History
from tensorscript.inspection import entry_of
from tensorscript.jit.frozen import frozen_of
from tensorscript.tools.command.outputs import is_numpy_file, is_saved_module, require_no_input, require_replaceable
from tensorscript.tools.command.summary import entry_points, summary
from tensorscript.tools.command.values import Call, UsageError, naming_dtypes, parse_call, parts_of, write_result
from tensorscript.tools.command.warming import warm

_ARGUMENTS = """Each argument is an .npy file; an .npz file, whose arrays are passed by their names; a Python literal;
or a type such as 'float32[1,3,224,224]', for a tensor of random floats or of zeros. NAME=ARGUMENT is by name."""
FEWEST_RUNS = 3
"""Of `bench`, so that a slow model still has a median."""
_LISTED_KERNELS = 20
_INTERRUPTED = 130
"""The exit status that shells give a command which Ctrl-C has ended."""


def _load(options: argparse.Namespace) -> CompiledModule:
    if options.torch:
        importlib.import_module("torch")
    model: CompiledModule = ts.load(options.model)
    return model.eval() if options.eval else model


def _load_to_call(options: argparse.Namespace) -> CompiledModule:
    if options.output is not None and not options.output.parent.is_dir():
        raise UsageError(f"there is no folder {options.output.parent}")
    if options.threads is not None:
        ts.set_num_threads(options.threads)
    model = _load(options)
    if getattr(model, "training", False):
        print("tensorscript: the model was saved in training mode; --eval leaves it", file=sys.stderr)
        return model
    return ts.freeze(model)


def _method(model: CompiledModule, name: str) -> Callable[..., Any]:

    if name not in (known := entry_points(model)):
        raise UsageError(f"the model has no method '{name}'; it has {', '.join(known) or 'none'}")
    return model if name == "forward" else getattr(model, name)


def _printable(text: str) -> str:
    """Names from a file must not get to steer the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def _inspect(options: argparse.Namespace) -> None:

    model = _load(options)
    extras = [f"extra file {name}: {len(data):,} bytes" for name, data in extra_files_in(options.model).items()]
    print(_printable(to_text(model.graph) if options.ir else "\n".join([summary(model), *extras])))


def _run(options: argparse.Namespace) -> None:
    if options.output is not None and options.output.suffix not in (".npy", ".npz"):
        raise UsageError(f"the output must be an .npy or .npz file, not {options.output}")
    call = parse_call(options.arguments)
    if options.output is not None:
        require_no_input(options.output, [options.model, *call.files])
        require_replaceable(options.output, is_numpy_file)
    model = _load_to_call(options)
    with naming_dtypes(call, model.parameters()):
        result = _method(model, options.method)(*call.arguments, **call.keywords)
    if options.output is not None:
        write_result(result, options.output)
        return
    for name, part in parts_of(result):
        kind = f"{part.dtype}{list(part.shape)}" if hasattr(part, "dtype") else type(part).__name__
        print(_printable(f"{name}: {kind}\n{part}"))


def _bench(options: argparse.Namespace) -> None:

    call, model = parse_call(options.arguments), _load_to_call(options)
    method = _method(model, options.method)

    def timed() -> float:
        start = time.perf_counter()
        method(*call.arguments, **call.keywords)
        return time.perf_counter() - start

    with naming_dtypes(call, model.parameters()):
        first = timed()
    # State may need a few calls to settle, each of which compiles.
    for _ in range(FEWEST_RUNS):
        timed()
    times, end = list[float](), time.perf_counter() + options.seconds
    while len(times) < FEWEST_RUNS or time.perf_counter() < end:
        times.append(1e3 * timed())
    print(f"first call: {first:.2f} s, with compiling")
    print(f"median: {statistics.median(times):.4g} ms, fastest: {min(times):.4g} ms, of {len(times)} calls")
    print(f"CPU: {selected_cpu().model}, threads: {ts.get_num_threads()}")
    if options.profile:
        print(_printable(ts.profile(method, *call.arguments, **call.keywords).table(limit=_LISTED_KERNELS)))


def _warm(options: argparse.Namespace) -> None:
    """A server may freeze the model or not, and call it in either grad mode. Each has its own code."""
    call, count = parse_call(options.arguments), 0
    grad_modes = [importlib.import_module("torch").enable_grad, sys.modules["torch"].no_grad] if options.torch else []
    for grad_mode in grad_modes or [contextlib.nullcontext]:
        # Calls may change the state, so each form starts from the file.
        model = _load(options)
        can_freeze = frozen_of(model) is None and not getattr(model, "training", False)
        for form in [ts.freeze(model), model] if can_freeze else [model]:
            with grad_mode(), naming_dtypes(call, form.parameters()):
                count += warm(_method(form, options.method), call)
    print(f"{count} program{'' if count == 1 else 's'} in {cache_folder()}")


def _convert(options: argparse.Namespace) -> None:

    require_no_input(options.output, [options.model])
    require_replaceable(options.output, is_saved_module)
    model = _load(options)
    ts.save(ts.freeze(model) if options.freeze else model, options.output, extra_files_in(options.model))


def _export(options: argparse.Namespace) -> None:

    model, examples, dynamic_sizes = _load_to_call(options), dict[str, list[Any]](), dict[str, list[int]]()
    everything = Call()
    for method, *words in [(options.method, *options.arguments), *options.also]:
        entry, call = entry_of(_method(model, method)), parse_call(words)
        if call.keywords:
            raise UsageError(f"C passes arguments by position, so '{min(call.keywords)}' cannot be passed by name")
        everything.files |= call.files
        examples.setdefault(method, []).append(tuple(call.arguments))
        names = list(entry.describe(call.arguments, History()))
        for name, dimensions in call.named_sizes(names).items():
            dynamic_sizes.setdefault(name, []).extend(dimensions)
    settings = {name: getattr(options, name) for name in ("cpu", "prefix", "linker")}
    require_no_input(options.output, [options.model, *everything.files])
    with naming_dtypes(everything, model.parameters()):
        header = ts.export_library(model, examples, options.output, dynamic_sizes=dynamic_sizes, **settings)
    print(f"wrote {options.output} and {header}")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="tensorscript", description=__doc__)
    parser.add_argument("--version", action="version", version=ts.__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(
        name: str, action: Callable[[argparse.Namespace], None], purpose: str, calls: bool = False
    ) -> Callable[..., argparse.Action]:
        """Gives the new command's `add_argument`. One that `calls` the model takes the arguments of that call."""
        own = commands.add_parser(name, help=purpose, description=purpose, epilog=_ARGUMENTS if calls else None)
        own.set_defaults(action=action, output=None)
        own.add_argument("model", help="a file of tensorscript.save or of torch.jit.save")
        own.add_argument("--eval", action="store_true", help="put the model into eval mode")
        own.add_argument("--torch", action="store_true", help="import torch first, so that tensors are torch's")
        if calls:
            own.add_argument("arguments", nargs="*", default=[], metavar="ARGUMENT")
            own.add_argument("--method", default="forward")
            own.add_argument("--threads", type=int)
        return own.add_argument

    add = command("inspect", _inspect, "show the methods, submodules and weights")
    add("--ir", action="store_true", help="print the module stage instead")
    add = command("run", _run, "call the model once", calls=True)
    add("-o", "--output", type=Path, help="an .npy or .npz file; by default the result is printed")
    add = command("bench", _bench, "time the model", calls=True)
    add("--seconds", type=float, default=2.0, help="how long to measure")
    add("--profile", action="store_true", help="list the slowest kernels")
    command("warm", _warm, "fill the cache for such calls; in a type, ? or 512? is any size", calls=True)
    add = command("convert", _convert, "write a model, with its extra files, in tensorscript's format")
    add("output", type=Path)
    add("--freeze", action="store_true")
    add = command(
        "export", _export, "write a shared library and its C header; in a type, ? or 512? is any size", calls=True
    )
    add("-o", "--output", type=Path, required=True, help="such as libnet.so, or net.dll for Windows")
    add("--also", nargs="+", action="append", default=[], metavar=("METHOD", "ARGUMENT"), help="one more example")
    add("--cpu", type=lambda names: names.split(","), help="such as aarch64, or x86-64-v3,x86-64-v4")
    add("--prefix", help="of the C functions; by default from the file's name")
    add("--linker", help="the command of a C compiler")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _parser()
    options, rest = parser.parse_known_args(arguments)
    # argparse loses the arguments that follow an option.
    if rest and ("arguments" not in options or any(re.match(r"--?[A-Za-z]", word) for word in rest)):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    options.arguments = [*getattr(options, "arguments", ()), *rest]
    try:
        options.action(options)
    except BrokenPipeError:
        sys.stdout = None
        return 1
    except Exception as error:
        kind = "" if isinstance(error, UsageError | OSError | ts.LoadError) else f"{type(error).__name__}: "
        lines = [f"tensorscript: error: {kind}{error}", *getattr(error, "__notes__", ())]
        print(_printable("\n".join(lines)), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return _INTERRUPTED
    return 0
