"""Kernels written as `linalg` text, and not by the outliner, give NumPy's results or are refused at their line."""

import ctypes
import random
from dataclasses import dataclass, field

import numpy as np
import pytest

from tensorscript.backend.codegen import compile_object
from tensorscript.backend.cpu import host_cpu
from tensorscript.backend.linker import Library
from tensorscript.dialects import make_context, parse, to_text
from tensorscript.dialects.errors import CompileError
from tensorscript.passes.loops.kernels import read_kernel, schedule_of
from tensorscript.passes.loops.linalg_to_loops import ConvertLinalgToLoops
from tensorscript.passes.pipelines import PIPELINES

TYPES = {"bool": "i1", "int8": "i8", "int32": "i32", "int64": "i64", "float16": "f16", "float32": "f32"}
TYPES |= {"float64": "f64"}


@dataclass
class Kernel:
    """Builds the text of a kernel. Each tensor has a name, a type and the array that NumPy says it holds."""

    arguments: dict = field(default_factory=dict)
    types: dict = field(default_factory=dict)
    lines: list = field(default_factory=list)
    result: str = ""
    expected: np.ndarray | None = None
    attributes: str = ""

    def named(self, type_):
        name = f"%v{len(self.types)}"
        self.types[name] = type_
        return name

    def argument(self, array, is_dynamic=lambda: False):
        sizes = "".join("?x" if is_dynamic() else f"{size}x" for size in array.shape)
        name = self.named(f"tensor<{sizes}{TYPES[array.dtype.name]}>")
        self.arguments[name] = array
        return name

    def value(self, text, type_):
        name = self.named(type_)
        self.lines.append(f"{name} = {text}")
        return name

    def op(self, text, type_):
        """For an operation whose text ends with the type of its result."""
        return self.value(f"{text} : {type_}", type_)

    def element(self, tensor):
        return self.types[tensor].removeprefix("tensor<").removesuffix(">").split("x")[-1]

    def generic(self, iterators, inputs, output, body):
        """Operands are pairs of a name and an index. `body` takes the block's arguments and returns what to yield."""
        loops = ", ".join(f"d{loop}" for loop in range(len(iterators)))
        maps = ", ".join(f"affine_map<({loops}) -> ({', '.join(index)})>" for _, index in (*inputs, output))
        kinds = ", ".join(f'"{kind}"' for kind in iterators)
        ins = f"ins({', '.join(name for name, _ in inputs)} : {', '.join(self.types[name] for name, _ in inputs)})"
        type_ = self.types[output[0]]
        result, elements = self.named(type_), [self.named(self.element(name)) for name, _ in (*inputs, output)]
        self.lines += [
            f"{result} = linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}}",
            f"{ins if inputs else ''} outs({output[0]} : {type_}) {{",
            f"^bb0({', '.join(f'{name}: {self.types[name]}' for name in elements)}):",
        ]
        yielded = body(*elements)
        self.lines.append(f"linalg.yield {yielded} : {self.types[yielded]} }} -> {type_}")
        return result

    def text(self, name):
        signature = ", ".join(f"{argument}: {self.types[argument]}" for argument in self.arguments)
        type_ = self.types[self.result]
        header = f"func.func private @{name}({signature}) -> {type_} attributes {{{self.attributes}}} {{"
        return "\n".join([header, *self.lines, f"func.return {self.result} : {type_}", "}"])


def check(kernels, keeps_schedules=False):
    """Compiles the kernels as one program, and calls each on its arrays."""
    program = parse("\n".join(kernel.text(f"k{number}") for number, kernel in enumerate(kernels)))
    program.verify()
    readings = [read_kernel(function) for function in program.body.block.ops]
    for step in (ConvertLinalgToLoops() if keeps_schedules else PIPELINES["loops"], PIPELINES["llvm"]):
        step.apply(make_context(), program)
    library = Library(compile_object(program.body.block.ops, host_cpu()))
    for number, (kernel, reading) in enumerate(zip(kernels, readings)):
        arrays = [array.copy() for array in kernel.arguments.values()]
        dimensions = [reading.dimensions[size] for size in reading.implicit_sizes]
        words = [array.ctypes.data for array in arrays] + [arrays[at].shape[axis] for at, axis in dimensions]
        ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * len(words))(library[f"k{number}"])(*words)
        np.testing.assert_array_equal(arrays[0], kernel.expected, err_msg=kernel.text("k"), strict=True)


# Random generics. Their numbers are small integers, so that the order of a sum does not show even in floats.

FUNCTIONS = {
    np.add: ("addi", "addf"),
    np.multiply: ("muli", "mulf"),
    np.maximum: ("maxsi", "maximumf"),
    np.minimum: ("minsi", "minimumf"),
    np.subtract: ("subi", "subf"),
}


class RandomGeneric:
    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.numbers, self.kernel = np.random.default_rng(seed), Kernel()
        self.dtype = np.dtype(rng.choice(["int32", "int64", "float32", "float64"]))
        self.type = TYPES[self.dtype.name]
        count = rng.randint(1, 4)
        self.extents = [rng.choice([1, 2, 3, 5, 8, 19] if count > 2 else [0, 1, 3, 8, 21, 70]) for _ in range(count)]
        self.iterators = [rng.choice(["parallel", "parallel", "reduction"]) for _ in range(count)]
        self.grid = np.indices(self.extents)
        self.share_of_dynamic = rng.choice([0, 0, 0.5])

    def argument(self, shape):
        array = self.numbers.integers(-3, 4, shape).astype(self.dtype)
        return self.kernel.argument(array, lambda: self.rng.random() < self.share_of_dynamic), array

    def index(self):
        """Its text, its value at each point, and the size of a dimension that it fits."""
        i, j = (self.rng.randrange(len(self.extents)) for _ in range(2))
        a, b, last = self.grid[i], self.grid[j], max(self.extents[i] - 1, 0)
        others = [(f"d{i} * 2 + d{j} + 1", a * 2 + b + 1), (f"{last} - d{i}", last - a), ("1", a * 0 + 1)]
        others += [(f"d{i} floordiv 2", a // 2), (f"d{i} ceildiv 3", -(-a // 3)), (f"d{i} mod 3", a % 3)]
        # xDSL's verifier takes the last iteration of an empty loop to be -1, and refuses what it then finds negative.
        if self.rng.random() < 0.7 or 0 in self.extents:
            return f"d{i}", a, self.extents[i]
        text, values = self.rng.choice(others)
        return text, values, max(values.max(initial=0), 2) + 1

    def inputs(self):
        indices = [[self.index() for _ in range(self.rng.randint(0, 3))] for _ in range(self.rng.randint(1, 3))]
        for loop, extent in enumerate(self.extents):
            is_named = any(text == f"d{loop}" for index in indices for text, _, _ in index)
            if self.iterators[loop] == "reduction" and not is_named:
                index = min(indices, key=len)
                index.insert(self.rng.randint(0, len(index)), (f"d{loop}", self.grid[loop], extent))
        for index in indices:
            name, array = self.argument([size for _, _, size in index])
            values = np.broadcast_to(array[tuple(at for _, at, _ in index)], self.extents)
            yield (name, [text for text, _, _ in index]), values

    def apply(self, function, a, b):
        return self.kernel.op(f"arith.{FUNCTIONS[function][self.dtype.kind == 'f']} {a}, {b}", self.type)

    def constant(self, number):
        return self.kernel.op(f"arith.constant {self.dtype.type(number)}", self.type)

    def number(self, index):
        whole = self.kernel.value(f"arith.index_cast {index} : index to i32", "i32")
        conversion = {"int64": "extsi", "float32": "sitofp", "float64": "sitofp"}.get(self.dtype.name)
        return self.kernel.value(f"arith.{conversion} {whole} : i32 to {self.type}", self.type) if conversion else whole

    def initial(self, destination, old):
        """A tensor of the destination's type, and its elements."""
        kernel, type_ = self.kernel, self.kernel.types[destination]
        identity, parallel = [f"d{loop}" for loop in range(old.ndim)], ["parallel"] * old.ndim
        match self.rng.choice(["fill", "fill", "destination", "argument", "generic"]):
            case "fill":
                axes = [axis for axis, size in enumerate(type_[len("tensor<") :].split("x")) if size == "?"]
                axes = [kernel.op(f"arith.constant {axis}", "index") for axis in axes]
                sizes = [kernel.value(f"tensor.dim {destination}, {axis} : {type_}", "index") for axis in axes]
                empty, number = kernel.op(f"tensor.empty({', '.join(sizes)})", type_), self.rng.randint(-2, 5)
                operands = f"ins({self.constant(number)} : {self.type}) outs({empty} : {type_})"
                return kernel.value(f"linalg.fill {operands} -> {type_}", type_), np.full_like(old, number)
            case "destination":
                return destination, old
            case "argument":
                name, array = self.argument(old.shape)
                kernel.types[name] = type_
                return name, array
        name, array = self.argument(old.shape[::-1])
        operands = [(name, identity[::-1])], (destination, identity)
        return kernel.generic(parallel, *operands, lambda a, b: self.apply(np.subtract, a, b)), array.T - old

    def build(self):
        rng, kernel = self.rng, self.kernel
        parallel = [loop for loop, kind in enumerate(self.iterators) if kind == "parallel"]
        reduced = tuple(loop for loop in range(len(self.extents)) if loop not in parallel)
        order = rng.sample(parallel, len(parallel))
        output, start = self.initial(*self.argument([self.extents[loop] for loop in order]))
        operands, values = zip(*self.inputs())

        def body(*elements):
            term, terms = elements[0], values[0]
            others = list(zip(elements[1:], values[1:]))
            if rng.random() < 0.3:
                loop = rng.randrange(len(self.extents))
                others.append((self.number(kernel.op(f"linalg.index {loop}", "index")), self.grid[loop]))
            for other, numbers in others:
                function = rng.choice(list(FUNCTIONS))
                term, terms = self.apply(function, other, term), function(numbers, terms).astype(self.dtype)
            # Products of many integers wrap exactly, but those of floats would round.
            combiners = [np.add, np.maximum, np.minimum] + ([np.multiply] if self.dtype.kind == "i" else [])
            function = rng.choice(combiners) if reduced else np.subtract
            if reduced:
                initial = {np.maximum: -1000, np.minimum: 1000}.get(function, function.identity)
                terms = function.reduce(terms, reduced, self.dtype, initial=initial)
            terms = terms.transpose([parallel.index(loop) for loop in order])
            if rng.random() < 0.5:
                kernel.expected = np.asarray(function(start, terms))
                return self.apply(function, elements[-1], term)
            kernel.expected = np.asarray(function(terms, start))
            return self.apply(function, term, elements[-1])

        kernel.result = kernel.generic(self.iterators, operands, (output, [f"d{loop}" for loop in order]), body)
        return kernel


def test_random_generics_give_numpys_results():
    check([RandomGeneric(seed).build() for seed in range(80)])


def random_schedule(rng, loops):
    def tilings(count, sizes):
        return [[loop, rng.choice(sizes)] for loop in rng.sample(range(loops), min(count, loops))]

    vector, *unroll = tilings(rng.randint(1, 2), [2, 3, 4])
    order = tilings(rng.randint(0, 1), [2, 3]) + tilings(loops if rng.random() < 0.9 else 1, [1])
    fields = f"vector = {[vector[0], vector[1] * 4]}, unroll = {unroll}, order = {order}"
    return f"kernel.schedule = #kernel.schedule<{fields}, parallel = {rng.randint(0, 2)}>"


def test_any_schedule_is_refused_or_right():
    accepted, refused = [], 0
    for seed in range(1000, 1060):
        kernel = RandomGeneric(seed).build()
        if loops := len(read_kernel(parse(kernel.text("k")).body.block.first_op).nest.loops):
            kernel.attributes = random_schedule(random.Random(seed), loops)
            try:
                schedule_of(parse(kernel.text("k")).body.block.first_op)
                accepted.append(kernel)
            except CompileError:
                refused += 1
    assert len(accepted) > 15 and refused > 3
    check(accepted, keeps_schedules=True)


# Single operations


def elementwise(operation, expected, *arrays):
    """`operation` is the text after the `=`, with `{0}` and `{1}` for its operands."""
    kernel = Kernel(expected=expected)
    output = kernel.argument(np.zeros_like(expected))
    inputs = [(kernel.argument(array), ["d0"]) for array in arrays]

    def body(*elements):
        return kernel.value(operation.format(*elements), kernel.element(output))

    kernel.result = kernel.generic(["parallel"], inputs, (output, ["d0"]), body)
    return kernel


def pairs(numbers, dtype):
    return [grid.ravel() for grid in np.meshgrid(*[np.array(numbers, dtype)] * 2)]


def comparisons():
    relations = {"eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal}
    relations |= {"gt": np.greater, "ge": np.greater_equal}
    a, b = pairs([-1, 0, 2, np.nan], "float32")
    unordered = np.isnan(a) | np.isnan(b)
    cases = {"ord": ~unordered, "uno": unordered, "true": unordered | True, "false": unordered & False}
    for name, relation in relations.items():
        cases |= {f"o{name}": relation(a, b) & ~unordered, f"u{name}": relation(a, b) | unordered}
    for predicate, expected in cases.items():
        yield elementwise(f"arith.cmpf {predicate}, {{0}}, {{1}} : f32", expected, a, b)
    for type_, (a, b) in {"i8": pairs([-128, -1, 0, 5], "int8"), "i1": pairs([False, True], "bool")}.items():
        signed = (a, b) if type_ == "i8" else (-a.astype(int), -b.astype(int))
        for name, relation in relations.items():
            signs = {"": signed} if name in ("eq", "ne") else {"s": signed, "u": (a.view("uint8"), b.view("uint8"))}
            for sign, numbers in signs.items():
                yield elementwise(f"arith.cmpi {sign}{name}, {{0}}, {{1}} : {type_}", relation(*numbers), a, b)


def conversions():
    small, flags = np.array([-128, -3, 0, 2, 127], "int8"), np.array([True, False])
    floats = np.array([0.0, 1.5, 2.999, 100.25], "float32")
    for name, source, expected in [
        ("extsi", small, small.astype("int32")),
        ("extui", small, small.view("uint8").astype("int32")),
        ("extsi", flags, -flags.astype("int32")),
        ("extui", flags, flags.astype("int32")),
        ("trunci", small.astype("int32") * 3, small * np.int8(3)),
        ("trunci", small, small % 2 == 1),
        ("sitofp", small, small.astype("float32")),
        ("sitofp", flags, np.array([-1, 0], "float32")),
        ("uitofp", small, small.view("uint8").astype("float64")),
        ("fptosi", -floats, (-floats).astype("int32")),
        ("fptoui", floats * 2, (floats * 2).astype("uint8").view("int8")),
        ("extf", floats, floats.astype("float64")),
        ("truncf", floats, floats.astype("float16")),
        ("bitcast", floats, floats.view("int32")),
    ]:
        types = f"{TYPES[source.dtype.name]} to {TYPES[expected.dtype.name]}"
        yield elementwise(f"arith.{name} {{0}} : {types}", expected, source)


def arithmetic():
    a, b = pairs([-7, -2, 3, 100], "int32")
    wide_a, wide_b, shift = a.view("uint32"), b.view("uint32"), b & 7
    x, y = pairs([-1.5, 0.3, 1000, np.nan], "float32")
    p, q = pairs([False, True], "bool")
    half_x, half_y = x.astype("float16"), y.astype("float16")
    for name, expected, *operands in [
        ("divsi", (a / b).astype("int32"), a, b),
        ("remsi", np.fmod(a, b), a, b),
        ("floordivsi", a // b, a, b),
        ("divui", (wide_a // wide_b).view("int32"), a, b),
        ("remui", (wide_a % wide_b).view("int32"), a, b),
        ("maxui", np.maximum(wide_a, wide_b).view("int32"), a, b),
        ("shli", a << shift, a, shift),
        ("shrsi", a >> shift, a, shift),
        ("shrui", (wide_a >> shift.view("uint32")).view("int32"), a, shift),
        ("addi", p ^ q, p, q),
        ("maxsi", p & q, p, q),
        ("maximumf", np.maximum(x, y), x, y),
        ("maxnumf", np.fmax(x, y), x, y),
        ("minnumf", np.fmin(x, y), x, y),
        ("addf", half_x + half_y, half_x, half_y),
    ]:
        yield elementwise(f"arith.{name} {{0}}, {{1}} : {TYPES[expected.dtype.name]}", expected, *operands)
    yield elementwise("arith.subf {0}, {1} fastmath<fast> : f32", x[:3] - y[:3], x[:3], y[:3])
    yield elementwise("math.rsqrt {0} : f32", np.array([0.5, 0.25], "float32"), np.array([4, 16], "float32"))


def test_each_operation_gives_numpys_result():
    check([*comparisons(), *conversions(), *arithmetic()])


def window_sum(step):
    """`7 + sum(x[i:stop[i]:step])`, where `stop[i]` may lie before `i`."""
    x, stops = np.arange(1, 61, dtype="float32"), np.array([50, 0, 2, 4, 1, 60, 3, 29])
    kernel = Kernel(expected=np.array([7 + x[i:stop:step].sum() for i, stop in enumerate(stops)], "float32"))
    output, source, limits = (kernel.argument(array) for array in (np.zeros(8, "float32"), x, stops))

    def body(stop, _):
        kernel.lines += [
            f"%first = linalg.index 0 : index  %stop = arith.index_cast {stop} : i64 to index",
            f"%step = arith.constant {step} : index  %seven = arith.constant 7.0 : f32",
            "%total = scf.for %at = %first to %stop step %step iter_args(%sum = %seven) -> (f32) {",
            f"  %term = tensor.extract {source}[%at] : tensor<60xf32>",
            "  %next = arith.addf %term, %sum : f32  scf.yield %next : f32 }",
        ]
        kernel.types["%total"] = "f32"
        return "%total"

    kernel.result = kernel.generic(["parallel"], [(limits, ["d0"])], (output, ["d0"]), body)
    return kernel


def test_a_loop_keeps_its_bounds_its_step_and_its_initial_value():
    check([window_sum(1), window_sum(3)])


# Refusals. Each case changes one valid program.

ROW_SUM = """\
func.func @main() {
  %x = rt.input "x" : !aten.tensor<4x8xf32>
  %y = aten.allocate #aten.formula<"; i0 < 4; "> () : !aten.tensor<4xf32>
  aten.launch @row_sum, "sum" (%y, %x)
  func.return
}
func.func private @row_sum(%out: tensor<4xf32>, %in: tensor<4x8xf32>) -> tensor<4xf32> attributes {} {
  %start = arith.constant 0.0 : f32
  %empty = tensor.empty() : tensor<4xf32>
  %filled = linalg.fill ins(%start : f32) outs(%empty : tensor<4xf32>) -> tensor<4xf32>
  %sums = linalg.generic {indexing_maps = [affine_map<(i, k) -> (i, k)>, affine_map<(i, k) -> (i)>],
      iterator_types = ["parallel", "reduction"]} ins(%in : tensor<4x8xf32>) outs(%filled : tensor<4xf32>) {
  ^bb0(%term: f32, %sum: f32):
    %next = arith.addf %sum, %term : f32
    linalg.yield %next : f32
  } -> tensor<4xf32>
  func.return %sums : tensor<4xf32>
}
"""
LAUNCH, FUNCTION, FILL, GENERIC, STEP, YIELD = 4, 7, 10, 11, 14, 15
ADD = "%next = arith.addf %sum, %term : f32"
FIRST = "%first = arith.constant 0 : index  "


def scheduled(fields):
    return "attributes {}", f"attributes {{kernel.schedule = #kernel.schedule<{fields}>}}"


REFUSED = [
    (ADD, "%next = arith.subf %sum, %term : f32", STEP, "cannot combine the terms"),
    (ADD, "%next = arith.maxnumf %sum, %term : f32", STEP, "cannot combine the terms"),
    (ADD, "%next = arith.addf %sum, %sum : f32", STEP, "uses the running value"),
    (ADD, "%twice = arith.mulf %sum, %term : f32\n%next = arith.addf %sum, %twice : f32", STEP, "running value"),
    (ADD, "%next = arith.addf %term, %term : f32", YIELD, "must yield the running value"),
    (ADD, f"{ADD}\n%rounded = math.round %term : f32", STEP + 1, "math.round cannot stand in a kernel"),
    (ADD, f"{ADD}\nfunc.call @main() : () -> ()", STEP + 1, "func.call cannot stand in a kernel"),
    (ADD, f"{ADD}\n%odd = arith.constant 1 : i7", STEP + 1, "uses the type i7"),
    (ADD, f"{ADD}\n%loop = linalg.index 2 : index", STEP + 1, "d2, which does not exist"),
    (ADD, f"{ADD}\n{FIRST}%unset = tensor.extract %empty[%first] : tensor<4xf32>", STEP + 1, "are not set"),
    (
        ADD,
        f"{FIRST}%old = tensor.extract %out[%first] : tensor<4xf32>\n{ADD.replace('%term', '%old')}",
        GENERIC,
        "may write",
    ),
    (
        ADD,
        f"{FIRST}%next = scf.for %j = %first to %first step %first iter_args(%s = %sum) -> (f32) {{\n"
        "%t = arith.addf %s, %term : f32  scf.yield %t : f32 }",
        STEP,
        "a step that is a positive constant",
    ),
    ("outs(%filled", "outs(%empty", GENERIC, "are not set"),
    ("-> (i, k)>", "-> (k, i)>", GENERIC, "different sizes along d0"),
    ("-> (i, k)>", "-> (i, k * 2)>", GENERIC, "no operand that d1 indexes directly"),
    ("-> (i, k)>", "-> (i + 1, k)>", GENERIC, "out of bounds"),
    ("-> (i, k)>", "-> (i)>", GENERIC, "does not fit its loops and its operand's rank"),
    ("-> (i)>", "-> (3 - i)>", GENERIC, "by every parallel loop once"),
    ('"reduction"', '"parallel"', GENERIC, "by every parallel loop once"),
    ('"reduction"', '"window"', GENERIC, "only parallel and reduction iterators"),
    ("linalg.fill ins(%start : f32)", "linalg.copy ins(%out : tensor<4xf32>)", FILL, "linalg.copy cannot stand"),
    ("(%y, %x)", "(%y)", LAUNCH, "passes 1 arguments to @row_sum, which takes 2"),
    ("!aten.tensor<4x8xf32>", "!aten.tensor<4x9xf32>", LAUNCH, "argument 1 that does not fit"),
    ("!aten.tensor<4x8xf32>", "!aten.tensor<4x8xf64>", LAUNCH, "argument 1 that does not fit"),
    ("!aten.tensor<4x8xf32>", "!aten.tensor<4x8xf32, order [1, 0]>", LAUNCH, "argument 1 that does not fit"),
    (*scheduled("vector = [1, 8]"), FUNCTION, "names loop 1"),
    (*scheduled("vector = [0, 8], sparse = true"), FUNCTION, "no product that leaves out terms"),
    (*scheduled("order = [[0, 2]]"), FUNCTION, "the last must be 1"),
    (*scheduled("order = [[0, 2], [0, 1]], parallel = 2"), FUNCTION, "as many different loops"),
]


def refusal_of(text):
    """Without xDSL's verifier, which finds some of these too."""
    program = parse(text, "kernel.mlir")
    with pytest.raises(CompileError) as raised:
        ConvertLinalgToLoops().apply(make_context(), program)
    return raised.value


@pytest.mark.parametrize(("old", "new", "line", "reason"), REFUSED, ids=[case[-1] for case in REFUSED])
def test_what_lies_outside_the_subset_is_refused_at_its_line(old, new, line, reason):
    assert ROW_SUM.count(old) == 1
    error = refusal_of(ROW_SUM.replace(old, new))
    assert reason in error.reason and str(error).endswith(f"kernel.mlir:{line}")


SCATTER = """\
func.func private @scatter(%out: tensor<9xf32>, %in: tensor<4x8xf32>, %mask: tensor<4x8xi1>, %at: tensor<4x8xindex>)
    -> tensor<9xf32> attributes {} {
  %new = kernel.update none (%out, %in, %mask, %at) : tensor<9xf32>
  func.return %new : tensor<9xf32>
}
"""


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ("vector = [1, 8]", "vectorises or unrolls loop 1"),
        ("unroll = [[0, 2]]", "vectorises or unrolls loop 0"),
        ("parallel = 1", "shares loop 0 among threads"),
        ("order = [[1, 1], [0, 1]]", "reorders loops"),
        ("order = [[0, 1]]", "leaves loop 1 out"),
    ],
)
def test_a_schedule_must_keep_the_order_of_stores_that_may_collide(fields, reason):
    error = refusal_of(SCATTER.replace(*scheduled(fields)))
    assert reason in error.reason and str(error).endswith("kernel.mlir:1")


def test_the_value_of_a_fill_reaches_the_machine_code():
    x = np.arange(32, dtype="float32").reshape(4, 8)
    lines = ROW_SUM.splitlines()[FUNCTION:-2]
    types = {"%out": "tensor<4xf32>", "%in": "tensor<4x8xf32>", "%sums": "tensor<4xf32>"}
    arguments = {"%out": np.ones(4, "float32"), "%in": x}
    check(
        [
            Kernel(arguments, types, [line.replace("0.0", str(start)) for line in lines], "%sums", x.sum(1) + start)
            for start in (0.0, 2.5)
        ]
    )


def test_a_program_with_dynamic_sizes_is_lowered_whole():
    text = ROW_SUM.replace("4x8xf32", "?x?xf32")
    program = parse(text, "kernel.mlir")
    for stage in ("loops", "llvm"):
        PIPELINES[stage].apply(make_context(), program)
        program.verify()
        if stage == "loops":
            assert f"different sizes along d0\\nat\\n  kernel.mlir:{GENERIC}" in to_text(program).replace("\\0A", "\\n")
