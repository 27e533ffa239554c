"""Taking archives apart, changing them at random, and putting them together again with right checksums."""

import io
import pickletools
import re
import zipfile

NUMBERS = [
    b"0",
    b"1",
    b"-1",
    b"2",
    b"7",
    b"64",
    b"4294967296",
    b"9223372036854775807",
    b"1" + b"0" * 30,
    b"1e400",
    b"0.5",
]
WORDS = [
    *(b"null", b"none", b"None", b"true", b'""', b"[]", b"{}", b"()", b"@self", b"%0", b"\xff", b"\x00", b'"\\00"'),
    *(b"__class__", b"_modules", b"__setstate__", b"CONSTANTS.c99", b"import os", b"super()", b"lambda: 0", b"*"),
    *(b"dense<0> : tensor<99999999999xf32>", b"i99999999999", b'builtin<"os.system">', b"!prim.any", b"{-# #-}"),
]
OPCODES = [
    *(bytes([code]) for code in b"()]}teuasRbQN0.\x81\x85\x86\x88"),
    *(b"h\x00", b"h\x01", b"h\x05", b"K\x00", b"J\xff\xff\xff\xff", b"J\xff\xff\xff\x7f", b"X\xff\xff\xff\x7f"),
    *(b"\x8a\x08\xff\xff\xff\xff\xff\xff\xff\x7f", b"cos\nsystem\n", b"ctorch\nLongStorage\n", b"c__torch__\nx\n"),
]
TOKEN = re.compile(rb'"[^"\n]*"|[\w.]+|\s+|.', re.DOTALL)


def members_of(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def zipped(members, compression=zipfile.ZIP_STORED):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, compression)
    return stream.getvalue()


def changed_parts(random, parts, spares):
    """Drop, repeat, swap or replace one of the lines, tokens or opcodes."""
    here, there = random.randrange(len(parts)), random.randrange(len(parts))
    match random.randrange(6):
        case 0:
            del parts[here : here + random.choice([1, 1, 2, 8])]
        case 1:
            parts[here] *= random.choice([2, 2, 3, 1000])
        case 2:
            parts[here], parts[there] = parts[there], parts[here]
        case 3:
            parts[here] = parts[there]
        case _:
            parts[here : here + random.randrange(2)] = [random.choice(spares)]
    return b"".join(parts)


def changed_bytes(random, data):
    # A zip file's directory is at its end.
    here = random.choice([random.randrange(len(data)), max(len(data) - 1 - random.randrange(400), 0)])
    if random.random() < 0.15:
        return data[:here]
    patch = random.choice([bytes([data[here] ^ 1 << random.randrange(8)]), random.randbytes(2), b"\xff" * 4, b"\0" * 4])
    return data[:here] + patch + data[here + random.choice([0, len(patch), len(patch), len(patch)]) :]


def changed_text(random, text):
    """Most changes keep the syntax, so that they get past the parser."""
    tokens = TOKEN.findall(text)
    kind = random.choice([rb"\d+", rb'".*"', rb"[A-Za-z_][\w.]*", None, None, "lines"])
    if kind == "lines":
        return changed_parts(random, text.splitlines(keepends=True), WORDS)
    alike = [position for position, token in enumerate(tokens) if kind and re.fullmatch(kind, token)]
    if not alike:
        return changed_parts(random, tokens, WORDS)
    tokens[random.choice(alike)] = random.choice(NUMBERS) if kind == rb"\d+" else tokens[random.choice(alike)]
    return b"".join(tokens)


def changed_pickle(random, data):
    try:
        starts = [position for _, _, position in pickletools.genops(data)]
    except Exception:
        return changed_bytes(random, data)
    return changed_parts(random, [data[a:b] for a, b in zip(starts, [*starts[1:], None])], OPCODES)


def changed_member(random, name, data):
    if not data or random.random() < 0.1:
        return changed_bytes(random, data or b"0")
    if name.endswith(".pkl"):
        return changed_pickle(random, data)
    if name.endswith(".safetensors"):
        end = 8 + int.from_bytes(data[:8], "little")
        header = changed_text(random, data[8:end] or b"{}")
        return len(header).to_bytes(8, "little") + header + data[end:]
    return changed_text(random, data)


def mutated(random, data, members):
    """A changed copy of an archive, which is given both whole and as its members."""
    if random.random() < 0.15:
        return changed_bytes(random, data)
    members = dict(members)
    for _ in range(random.choice([1, 1, 1, 2, 3])):
        names = list(members)
        weights = [
            20 if name.endswith(("data.pkl", ".py", ".mlir", "model.json")) else 8 if "." in name else 1
            for name in names
        ]
        name, other = random.choices(names, weights, k=2)
        if random.random() < 0.04:
            members[random.choice([other, name + "x", "../" + name])] = members.pop(name)
        else:
            members[name] = changed_member(random, name, members[name])
    return zipped(members, random.choice([zipfile.ZIP_STORED] * 9 + [zipfile.ZIP_DEFLATED]))
