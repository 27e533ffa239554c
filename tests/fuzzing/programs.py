"""Random modules, each as the text of a file that defines `make()` and `calls()`.

A statement is drawn from a grammar, and stays if the program still runs in eager PyTorch. Tensors hold small multiples
of 1/16, on which arithmetic is exact in any order, so a comparison cannot come out differently through rounding.
What is not exact, sort `A`, goes through continuous functions only.
"""

import random
import re
import textwrap
import warnings

import torch
from drawn_gradients import draw_order

PRELUDE = """\
import torch
import torch.nn.functional as F
from torch import nn

FAMILY, C, WITH_GRAD, ORDER = "programs", {channels}, {with_grad}, {order}


def data(seed, shape, dtype=torch.float32, layout="dense", special=False):
    numbers = torch.Generator().manual_seed(seed)
    x = torch.randint(-4, 5, shape, generator=numbers)
    x = (x / 2 if dtype.is_floating_point else x > 0 if dtype is torch.bool else x).to(dtype)
    if special and dtype.is_floating_point and x.numel():
        x.view(-1)[torch.randint(x.numel(), (3,), generator=numbers)] = torch.tensor([torch.nan, torch.inf, -torch.inf]).to(dtype)
    if WITH_GRAD and dtype.is_floating_point and seed % 3 <= (ORDER > 0):
        # No leaf, so that it may be written to.
        with torch.enable_grad():
            x = x.requires_grad_().clone()
    if layout == "transposed" and x.dim() > 1:
        return x.movedim(1, -1).contiguous().movedim(-1, 1)
    return torch.stack([x, x], -1)[..., 1] if layout == "strided" else x


class Part(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner, self.uses = inner, 0
        self.weight = nn.Parameter(torch.zeros(C))

    def forward(self, x):
        self.uses += 1
        if self.inner is not None:
            x = self.inner(x)
        return x + self.weight * (self.uses % 2)


class Fork(nn.Sequential):
    def forward(self, x):
        y = self[0](x)
        return y.add_(x).relu_() if y.shape == x.shape else torch.cat([x, y], 1)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = Part(None)
        self.second = {second}
        self.maybe = {maybe}
        self.count, self.memory, self.history = 0, None, []
        self.register_buffer("total", torch.zeros(C))
{layers}

    def forward(self, x, y, z, n: int):
        a, b, k, items, table, out = x, y, 1, [x], {{"y": y}}, []
{body}
        return a, b, k, items, table, out


def make():
    model = Model().eval()
    for seed, (name, tensor) in enumerate(model.state_dict().items()):
        values = data(seed, tensor.shape, tensor.dtype)
        if name.startswith(("net", "rnn")) and tensor.dim() > 1:
            values /= tensor[0].numel() ** 0.5
        if name.startswith(("net", "conv", "norm")) and ORDER and values.is_floating_point():
            # Sums of round numbers cancel, and then rounding decides on which side of a kink they fall.
            values = values + torch.rand(values.shape, generator=torch.Generator().manual_seed(seed)) / 64
        tensor.copy_(values.abs() + 1 if name.endswith("_var") else values)
    return model


def calls():
    return [{calls}]
"""
LAYERS = {
    "linear": [
        "nn.Linear(C, C)",
        "nn.Linear(C, 33, bias=False)",
        "nn.Sequential(nn.Linear(C, 5), nn.ReLU(True), nn.Linear(5, C))",
    ],
    "conv": [
        *("nn.Conv2d(C, C, 3, padding=1)", "nn.Conv2d(C, 18, 1)", "nn.Conv2d(C, C, 3, 2, 1, groups=C)"),
        *("nn.Conv2d(C, 5, (2, 3), padding=2, dilation=2)", "nn.ConvTranspose2d(C, 3, 3, 2, 1)"),
        "nn.Sequential(nn.Conv2d(C, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(), nn.Conv2d(16, C, 1))",
    ],
    "norm": ["nn.LayerNorm(C, eps=0.1)", "nn.BatchNorm1d(C)", "nn.RMSNorm(C, eps=0.1)"],
    "rnn": ["nn.LSTM(C, 5)", "nn.GRU(C, 17, bidirectional=True)", "nn.RNN(C, C, 2)"],
    "embed": ["nn.Embedding(5, C)"],
    "parts": ["nn.ModuleList([self.first, nn.ReLU(), Part(self.first)])"],
}
DTYPES = ["float32"] * 6 + [
    "float64",
    "int64",
    "int64",
    "int32",
    "uint8",
    "int8",
    "int16",
    "bool",
    "float16",
    "bfloat16",
]
# A sort is a capital letter in angle brackets, and has leaves and branches. T is a tensor and V a view of one; N is
# a new tensor, M a mask, X an index, A inexact; I is an int, Q a condition, D a dimension, K a constant, S a slice.
GRAMMAR = {
    "T": (
        "x; y; z; a; a; b; b; items[-1]; self.total; table['y']",
        "<V>; <V>; <V>; <N>; <N>; <N>; <N>; <N>; <M>; (<T> if <Q> else <T>); items[<I> % len(items)]; <T>.contiguous();"
        "<T>.flatten(); <T>.reshape(-1, C); <T>.float(); <T>.double(); <T>.type_as(<T>.float()); table.get('a', <T>);"
        "(<T> if self.memory is None else self.memory); <T>[None].expand(3, *<T>.shape); <T>.half()",
    ),
    "V": (
        "a; b; x; z; self.total; items[0]",
        "<V>[<S>]; <V>[..., <S>]; <V>[<I>]; <V>[..., <I>]; <V>[<S>, <S>]; <V>.transpose(0, -1); <V>.unsqueeze(<D>);"
        "<V>.squeeze(); <V>.view(-1); <V>.movedim(<D>, <D>); <V>.narrow(<D>, 1, n % 2); <V>.diagonal(); <V>.detach();"
        "<V>.chunk(2, <D>)[-1]; <V>.split(2, <D>)[0]; <V>.unbind(<D>)[<I>]; <V>.flatten(1); <V>.select(<D>, -1)",
    ),
    "N": (
        "x.clone(); (a + 1); (b * 2); torch.arange(C); torch.ones(n % 3, 1); torch.tensor(k); torch.zeros_like(a)",
        "(<T> + <T>); (<T> - <T>); (<T> * <T>); (<T> + <K>); (<K> - <T>); (<T> * <I>); (-<T>); <T>.abs(); <T>.relu(); (<T> / 2);"
        "(<T> // 2); (<T> % 3); <T>.clamp(-1, 2); <T>.floor(); <T>.round(); <T>.sign(); (<T> ** 2); torch.maximum(<T>, <T>);"
        "torch.where(<M>, <T>, <T>); <T>.masked_fill(<M>, <K>); <T>.sum(<D>); <T>.sum(); <T>.sum(<D>, keepdim=True);"
        "<T>.amax(<D>); <T>.min(<D>, True).values; <T>.argmax(<D>); <T>.cumsum(<D>); <T>.sort(dim=<D>, stable=True)[<I> % 2];"
        "<T>.topk(1, <D>).values; <T>.flip(<D>); <T>.roll(<I>, <D>); torch.cat([<T>, <T>], <D>); torch.stack([<T>, <T>], <D>);"
        "torch.cat(items); <T>.repeat_interleave(2, <D>); <T>.tile(2); F.pad(<T>, (1, 2), value=1); F.pad(<T>, (-1, 1)); <T>.tril();"
        "<T>[<M>]; <T>[<X>]; <T>[..., <X>]; <T>.index_select(<D>, <X>); <M>.nonzero(); <T>.nan_to_num(0, 3, -3).long();"
        "<T>.nan_to_num(0, 3, -3).long().to(torch.uint8); (<T>.float() @ <T>.float().transpose(0, -1)); <T>.clone();"
        "self.first(<T>); self.second(<T>); (<N> if self.maybe is None else self.maybe(<T>)); self.linear(<T>.float());"
        "self.embed(<X> % 5); F.max_pool2d(<T>.float(), 2, 1, 1); F.interpolate(<T>.float(), scale_factor=2.0);"
        "<T>.unfold(-1, 2, 1).sum(-1); <T>.new_full((<I> % 3, C), 2); <T>.nan_to_num(0, 3, -3).unique(); <M>.sum(<D>);"
        "<T>.gather(-1, torch.zeros_like(<T>, dtype=torch.long)); <T>.index_add(0, torch.tensor([0]), <T>[:1]);"
        "<T>.cummax(<D>).values; <T>.diff(dim=<D>); <T>.median(<D>).values; <T>.sum((0, -1)); <T>.repeat(1, 2, 1); <T>.t().reshape(-1);"
        "F.pad(<T>.float()[None], (1, 1), 'reflect'); F.pad(<T>.float()[None], (2, 0), 'circular'); F.one_hot(<X> % 3, 3);"
        "F.pixel_unshuffle(<T>, 2); F.unfold(<T>.float(), 2, padding=1); torch.outer(<T>.flatten()[:5], <T>.flatten()[:19]);"
        "torch.einsum('...i,...i->...', <T>.float(), <T>.float()); <T>.scatter(-1, <M>.long(), <K>); (<T> & <T>); (<T> >> 1);"
        "<T>.fmod(2); torch.div(<T>, -2, rounding_mode='floor'); <T>.clamp(min=<T>); <T>.nansum(<D>); <T>.count_nonzero(<D>);"
        "F.hardtanh(<T>); F.leaky_relu(<T>, 0.5); <T>.diag_embed(); F.conv2d(<T>.float(), z.float()[:, :, :2, :3].nan_to_num(0, 2, -2), padding=1)",
    ),
    "M": (
        "(a > 0); (x < y); (b != 1)",
        "(<T> > <T>); (<T> <= <K>); (<T> == <T>); (<M> & <M>); (<M> ^ <M>); (~<M>); <T>.isnan(); <M>.any(<D>); <T>.bool()",
    ),
    "X": (
        "torch.tensor([0, -1, 0]); torch.arange(n % 3); torch.tensor([0])",
        "<M>.flatten().long(); <T>.flatten().argsort(stable=True)[:2]",
    ),
    "A": (
        "x.float(); z.float(); a.float(); b.float()",
        "<T>.float(); <T>.float(); (<A> + <A>); (<A> * <A>.sigmoid()); <A>.tanh(); F.gelu(<A>.clamp(-9, 9)); <A>.softmax(<D>); <A>.mean(<D>);"
        "(<A> / (<A>.abs() + 1)); (<A>.abs() + 1).log(); (<A>.square() + 1).rsqrt(); <A>.clamp(-3, 3).exp(); <A>.log_softmax(<D>);"
        "self.net(<A>); self.rnn(<A>.nan_to_num(0, 3, -3))[0]; F.scaled_dot_product_attention(*[<A>.nan_to_num(0, 3, -3).tanh()] * 3);"
        "self.norm(<A>); self.conv(<A>); self.conv(z.float()); self.conv(z.float()); self.linear(<A>); F.avg_pool2d(<A>, 3, 2, 1);"
        "F.adaptive_avg_pool2d(<A>, (2, 3)); F.interpolate(<A>.nan_to_num(0, 3, -3), size=(5, 4), mode='bilinear'); <A>.relu(); <A>.transpose(0, -1)",
    ),
    "I": (
        "0; 1; -1; 2; n; k; self.count % 3; len(items); x.size(0)",
        "(<I> + <I>); (<I> - <I>); (<I> * <I> % 5); (<I> // 2); <T>.size(<D>); <T>.dim(); <T>.numel() % 4; int(<M>.sum()) % 4;"
        "min(<I>, <I>); (<I> if <Q> else <I>); len(self.history)",
    ),
    "Q": (
        "n > 1; k % 2 == 0; self.memory is None; 'a' in table; x.size(0) > 2",
        "<I> < <I>; <M>.any(); <M>.all(); <T>.sum() > 0; <T>.sum().item() < <I>; not <Q>; (<Q> and <Q>); (<Q> or <Q>); <T>.is_floating_point()",
    ),
    "D": ("0; -1; -1; 1; -2", ""),
    "K": ("0; 1; 2; -1; 0.5; -1.5; True", ""),
    "S": ("1:; :-1; ::2; 1::3; :n; k:; -2:; 2:1; :", ""),
}
STATEMENTS = (
    "a = <T>; a = <N>; b = <T>; b = <N>; a = <V>; b = <V>; a, b = b, <T>; k = <I>; out.append(<N>); out.append(<T>);"
    "out.append(<A> + 3.3); out.append(<A> + 3.3); items.append(<T>); items[-1] = <T>; items = [t + 1 for t in items][-3:]; table['a'] = <T>;"
    "a += <N>; b *= <N>; <V>.add_(<N>); <V>.mul_(<K>); <V>.relu_(); <V>.copy_(<N>); <V>.fill_(<I>); <V>.zero_(); <V>.clamp_(-1, 1);"
    "<V>[<S>] = <N>; <V>[..., <S>] -= <N>; <V>[<I>] = <K>; <V>[<M>] = <K>; <V>[<X>] = <K>; <V>.masked_fill_(<M>, <K>); <V>.neg_();"
    "self.count += 1; self.total += <N>; self.total = <N>.float().reshape(-1, C).sum(0); self.memory = <T>; self.memory = None;"
    "self.history.append(<I>); for part in self.parts: a = part(a); if <Q>: return b, a, k, items, table, out"
)
EMPHASES = [
    "a = <N>; b = <N>; out.append(<N>)",
    "out.append(<A> + 3.3)",
    "out.append(self.net(z.float()) + 3.3)",
    "a = <N>; b = <V>; <V>.add_(<N>); <V>[<S>] = <N>",
    "",
]
VARIABLE = ["w = x.detach().float().clone().requires_grad_()", "a = w.clone()"]
GRADIENT = [
    "loss = (a.float() * a).sum() + b.float().sin().sum() + sum([t.float().sum() for t in out + items]) + w[:1].sum()",
    "out.append(torch.autograd.grad(loss, w, retain_graph=True, create_graph={})[0] + 3.3)",
]
"""The lines around the statements of a program that takes a gradient itself."""
GRADIENT_SHARE, INNER_GRADIENT_SHARE = 0.4, 0.1
"""Of the programs that run with grad enabled."""
JUMPS = ["if <Q>: break", "if <Q>: continue"]
COMPOUNDS = [
    ["if <Q>:"],
    ["if <Q>:", "else:"],
    ["for k in range(<I> % 4):"],
    ["for b in items[:3]:"],
    ["for b in <T>[:3]:"],
]
_FAIR_ERRORS = re.compile("out of range|out of bounds|must match the size|invalid for input of size")
"""Errors that compiled code must raise too. Others, such as a kernel that torch lacks for a dtype, it may not."""


def _options(text):
    return [option.strip() for option in text.split(";") if option]


class Dialect:
    """A random part of the grammar. With fewer forms to choose from, each meets itself and the others more often."""

    def __init__(self, draw):
        def some(text):
            options = _options(text)
            return draw.sample(options, min(len(options), max(3, round(len(options) * share))))

        share, self.draw = draw.choice([0.15, 0.3, 1]), draw
        self.sorts = {sort: (_options(leaves), some(branches)) for sort, (leaves, branches) in GRAMMAR.items()}
        self.sorts["T"][1].extend(["<N>", "<N>", "<V>"])
        self.statements = some(STATEMENTS) + _options(draw.choice(EMPHASES)) * 2

    def expanded(self, form, depth):
        def expand(match):
            leaves, branches = self.sorts[match[1]]
            is_branch = branches and self.draw.random() < depth * 0.4
            # `T` only passes on to another sort, which should cost no depth.
            text = self.expanded(self.draw.choice(branches if is_branch else leaves), depth - (match[1] != "T") - 0.2)
            return f"({text})" if match[1] in "IQ" and " " in text else text

        return re.sub("<([A-Z])>", expand, form)


def _network(draw, channels):
    """A few layers on images, for the passes that choose layouts, tiles and algorithms."""
    layers = []
    for _ in range(draw.randint(1, 3)):
        groups = draw.choice([1, 1, 1, channels, 2 - channels % 2])
        made = (
            channels if draw.random() < 0.3 else groups * draw.choice([1, 2] if groups > 2 else [3, 8, 16, 24, 32, 50])
        )
        size, dilation = draw.choice([1, 3, 3, 3, 5]), draw.choice([1, 1, 1, 2])
        layer = f"nn.Conv2d({channels}, {made}, {size}, {{}}, {{}}, {dilation}, {groups}, {draw.random() < 0.5})"
        if draw.random() < 0.3:
            layers.append(f"Fork({layer.format(1, size // 2 * dilation)})")
            channels += made * (made != channels)
        else:
            layers.append(
                layer.format(draw.choice([1, 1, 2, (1, 3)]), draw.choice([size // 2 * dilation] * 3 + [0, 3]))
            )
            channels = made
        following = [f"nn.BatchNorm2d({channels})", "nn.ReLU(True)", "nn.SiLU()", f"nn.PReLU({channels})", "nn.ReLU6()"]
        following += ["nn.MaxPool2d(3, 2, 1, ceil_mode=True)", "nn.AvgPool2d(3, 1, 1)", "nn.Upsample(scale_factor=2)"]
        layers += draw.sample(
            following + [f"nn.GroupNorm(1, {channels}, 0.1)", "nn.ZeroPad2d((1, 0, 2, 1))"], draw.randrange(3)
        )
    return f"nn.Sequential({', '.join(layers)})"


def _calls(draw, channels):
    dtypes, is_special = [draw.choice(DTYPES) for _ in "xyz"], draw.random() < 0.25
    layouts = [draw.choice(["dense"] * 4 + ["transposed", "strided"]) for _ in "xyz"]
    row, image = (
        draw.choice(["C", "rows", "none"]),
        (draw.choice([1, 2]), "C", draw.choice([1, 4, 9, 22]), draw.choice([3, 7, 18, 29])),
    )
    rows, n, found = draw.choice([0, 1, 2, 3, 3, 5, channels, channels, 17, 700]), draw.randrange(4), []
    for _ in range(2):
        shapes = [(rows, "C"), {"C": ("C",), "rows": (rows, 1), "none": ()}[row], image]
        tensors = [
            f"data({draw.randrange(99)}, {str(shape).replace(chr(39), '')}, torch.{dtype}, {layout!r}, {is_special})"
            for shape, dtype, layout in zip(shapes, dtypes, layouts)
        ]
        found.append(f"({', '.join(tensors)}, {n})")
        if draw.random() < 0.5:
            rows, n = draw.choice([0, 1, 2, 4, 6, 19]), draw.randrange(4)
            image = (*image[:3], image[3] + draw.choice([0, 0, 3]))
    return ", ".join(found)


def tensors_in(value):
    if isinstance(value, (tuple, list, dict)):
        return [
            tensor for item in (value.values() if isinstance(value, dict) else value) for tensor in tensors_in(item)
        ]
    return [value] if torch.is_tensor(value) else []


def assert_same_requires_grad(got, want):
    ours, theirs = ([tensor.requires_grad for tensor in tensors_in(each)] for each in (got, want))
    assert ours == theirs, f"requires_grad is {ours}, and in eager {theirs}"


def _is_exact(tensor):
    if tensor.numel() > 200_000 or tensor.dim() > 6:
        return False
    values = tensor.double().nan_to_num(0, 0, 0)
    largest = 15 if tensor.dtype in (torch.float16, torch.bfloat16) else 2000
    return bool(((values.abs() <= largest) & (values * 16 % 1 == 0)).all())


class OnlyDefined(torch.overrides.TorchFunctionMode):
    """Raises where eager's result is undefined, and so cannot be compared."""

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        name, keywords = getattr(function, "__name__", ""), keywords or {}
        if name == "median" and arguments[0].dim() and arguments[0].stride(arguments[1]) == 0:
            raise ValueError("eager reads beyond the elements of an expanded dimension")
        if not (name.endswith("_") and name[0] != "_" or name in ("__iadd__", "__isub__", "__imul__", "__setitem__")):
            return function(*arguments, **keywords)
        target, *others = arguments
        if not any(tensor.untyped_storage() is target.untyped_storage() for tensor in tensors_in(others)):
            return function(*arguments, **keywords)
        apart = target.clone()
        function(apart, *others, **keywords)
        result = function(*arguments, **keywords)
        if not torch.allclose(target, apart, 0, 0, equal_nan=True):
            raise ValueError("the result depends on the order in which eager reads and stores")
        return result


def eager_error(source):
    """None if a program is fit to compare; else what it raises."""
    names = {}
    try:
        exec(source, names)
        with torch.set_grad_enabled(names["WITH_GRAD"]), warnings.catch_warnings(action="error"):
            # Eager warns where it takes a number from a tensor that requires grad, but only once in a process.
            warnings.filterwarnings("ignore", "Converting a tensor with requires_grad")
            model = names["make"]()
            for call in names["calls"]():
                with OnlyDefined():
                    *exact, inexact = model(*call)
                if not all(map(_is_exact, tensors_in([exact, call, model.total, model.memory]))):
                    return ValueError("rounding may matter")
                if any(each.requires_grad and not each.is_floating_point() for each in tensors_in([exact, call])):
                    return ValueError("a store through a view has made eager give integers a history")
                if sum(tensor.numel() for tensor in tensors_in(inexact)) > 500_000:
                    return ValueError("too large")
    except Exception as error:
        return error
    return None


def is_fair(error):
    return error is None or bool(_FAIR_ERRORS.search(str(error)))


def generate(seed, with_gradients=False):
    draw = random.Random(seed)
    channels = draw.choice([1, 3, 4, 7, 16, 19, 35, 64])
    layers = {name: draw.choice(options) for name, options in LAYERS.items()} | {"net": _network(draw, channels)}
    fixed = {
        "second": draw.choice(["self.first", "Part(self.first)", "Part(None)"]),
        "maybe": draw.choice(["None", "Part(None)"]),
    }
    calls, dialect = _calls(draw, channels), Dialect(draw)
    fixed["with_grad"] = draw.random() < 0.4 or with_gradients
    fixed["order"] = draw_order(seed, 1 if with_gradients else GRADIENT_SHARE * fixed["with_grad"])
    inner_share = 0.25 if with_gradients else INNER_GRADIENT_SHARE * fixed["with_grad"]
    # It is compared as a result is, NaN for NaN, so the data must be finite.
    has_inner_gradient = draw_order(f"inner {seed}", inner_share) and "True)" not in calls

    def program(lines):
        if has_inner_gradient:
            lines = [*VARIABLE, *lines, *[line.format(fixed["order"] == 1) for line in GRADIENT]]
        body = "\n".join(lines)
        made = "\n".join(f"self.{name} = {layer}" for name, layer in layers.items() if f"self.{name}" in body)
        indented = {"body": textwrap.indent(body, " " * 8), "layers": textwrap.indent(made, " " * 8)}
        return PRELUDE.format(channels=channels, calls=calls, **fixed, **indented)

    def extend(lines, indent, forms, may_raise=False):
        form = draw.choice(forms)
        for attempt in range(16):
            line = indent + dialect.expanded(form, 3.5 - attempt / 8)
            error = eager_error(program([*lines, line, *[indent + "    pass"] * line.endswith(":")]))
            if error is None or (may_raise and is_fair(error)):
                lines.append(line)
                return True
        return False

    def block(lines, indent, count, in_loop):
        for _ in range(count):
            if len(indent) > 4 or draw.random() > 0.2:
                extend(lines, indent, dialect.statements + JUMPS * in_loop)
                continue
            for header in draw.choice(COMPOUNDS):
                if not extend(lines, indent, [header]):
                    break
                start = len(lines)
                block(lines, indent + "    ", draw.randint(1, 2), in_loop or header.startswith("for"))
                lines += [indent + "    pass"] * (len(lines) == start)

    lines = []
    block(lines, "", draw.randint(3, 7), False)
    if draw.random() < 0.1:
        extend(lines, "", dialect.statements, may_raise=True)
    return program(lines)
