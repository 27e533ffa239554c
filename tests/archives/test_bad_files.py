"""Files that are damaged, of another kind, or made to do harm, for both readers."""

import io
import pickle
import struct
import subprocess
import zipfile
from collections import OrderedDict

import fuzz_readers
import pytest
import torch
from mutations import members_of, zipped
from oracle import assert_close
from torch import nn

import tensorscript as ts

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")
X = torch.ones(2, 2)


def written(save, *arguments, **keywords):
    stream = io.BytesIO()
    save(*arguments, stream, **keywords)
    return stream.getvalue()


@pytest.fixture(scope="module")
def files():
    model = fuzz_readers.Seed()
    return {"own": written(ts.save, ts.script(model)), "jit": written(torch.jit.save, torch.jit.script(model))}


def edited(data, ending, old, new, compression=zipfile.ZIP_STORED):
    """With `old` replaced in a member; or all of the member, if `old` is None."""
    members = members_of(data)
    (name,) = (name for name in members if name.endswith(ending))
    assert old is None or old in members[name]
    return zipped(members | {name: new if old is None else members[name].replace(old, new, 1)}, compression)


def refused(data, message):
    with pytest.raises(ts.LoadError, match=message):
        ts.load(io.BytesIO(data))


def test_other_kinds_of_file_are_named(tmp_path):
    state = nn.Linear(1, 1).state_dict()
    refused(written(torch.save, state), "checkpoint of torch.save")
    refused(written(torch.save, state, _use_new_zipfile_serialization=False), "checkpoint of torch.save")
    refused(b"\x08\x0a\x12\x07pytorch\x1a\x062.14.1:\x00", "ONNX")
    refused(b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "Git LFS")
    refused(struct.pack("<q", 8) + b'{"a": 1}', "safetensors")
    refused(zipped({"model/archive_format": b"pt2", "model/data/aotinductor/model/a.so": b""}), "AOTInductor")
    refused(zipped({"notes.txt": b""}), "zip file, but neither")
    refused(pickle.dumps(state), "is a pickle")
    refused(b"", "empty")
    with pytest.raises(ts.LoadError, match="folder"):
        ts.load(tmp_path)
    with pytest.raises(FileNotFoundError):
        ts.load(tmp_path / "absent")
    with pytest.raises(TypeError, match="binary mode"):
        ts.load(io.StringIO())


@pytest.mark.parametrize("kind", ["own", "jit"])
def test_a_truncated_file_or_a_changed_weight(files, kind):
    data = files[kind]
    for length in (1, 10, len(data) // 2, len(data) - 1):
        refused(data[:length], "truncated")
    bias = ts.load(io.BytesIO(data)).linear.bias.detach().numpy().tobytes()
    refused(data.replace(bias, bytes(len(bias))), "damaged.*CRC")


CODE = "__torch__/fuzz_readers.py"
DEEP = b"]" * 100_000 + b"a" * 99_999
DOUBLING = b")" + b"q\x00h\x00\x86" * 60
EDITS = {
    "format 3, newer": ("own", "tensorscript.json", b'"format": 2', b'"format": 3'),
    "version 11, newer": ("jit", "/version", None, b"11\n"),
    "row reaches outside its storage": ("own", "tensorscript.json", b"2, [2], [1]", b"3, [2], [1]"),
    "offsets of self.row are not counts": ("own", "tensorscript.json", b"2, [2], [1]", b"2, [2], [-1]"),
    "self.row has more than the limit": ("own", "tensorscript.json", b"[2], [1]", b"[999999999, 999999999], [0, 0]"),
    "does not fit": ("own", "weights.safetensors", b'"shape": [2]', b'"shape": [9]'),
    "data/0 reaches outside its storage": ("jit", "data.pkl", b"K\x02(K\x02t(K\x01t", b"K\x02(K\x02t(K\x02t"),
    "data/0 are not counts": ("jit", "data.pkl", b"K\x02(K\x02t", b"J\xff\xff\xff\xff(K\x02t"),
    "does not have the size": ("jit", "data/0", None, b"abc"),
    "no slot": ("own", "module.mlir", b'["training", true]', b'["other", true]'),
    "not those of its class": ("jit", "data.pkl", b"training", b"trailing"),
    "does not define": ("jit", CODE, b"class Seed", b"class Weed"),
    "syntax that is not supported: Import": ("jit", CODE, b"class Seed", b"import os\nclass Seed"),
    "module.mlir is nested beyond": ("own", "module.mlir", b"true]", b"[" * 100_000),
    "json is nested beyond": ("own", "tensorscript.json", None, b"[" * 100_000),
    "values in the file are nested beyond": ("jit", "constants.pkl", None, DEEP + b"."),
    "py is nested beyond": ("jit", CODE, b"class Seed", b"(" * 100_000 + b"\nclass Seed"),
    "nested beyond the limit of Python's": ("jit", CODE, b"class Seed", b"a" + b".a" * 100_000 + b"\nclass Seed"),
    "nests loops": ("jit", CODE, None, b"".join(b" " * n + b"while a:\n" for n in range(40)) + b" " * 40 + b"pass"),
    "limit of 4,000,000 values": ("jit", "constants.pkl", None, DOUBLING + b"."),
    "a tuple as a key": ("jit", "constants.pkl", None, b"}" + DOUBLING + b"Ns."),
    "no kind of value": ("own", "module.mlir", b"true]", b"dense<0> : tensor<99999999999xf32>]"),
    "nothing of this kind": ("own", "module.mlir", b"builtin.module", b"#a = [1]\nbuiltin.module"),
    "before closing string": ("own", "module.mlir", None, b'"' + b"a" * 100),
    "two contents": ("own", "module.mlir", b"[1, 2]>", b'[container<"list", "self.table", []>]>'),
}


@pytest.mark.parametrize("message", EDITS)
def test_a_changed_member(files, message):
    kind, *edit = EDITS[message]
    refused(edited(files[kind], *edit), message)


@pytest.mark.parametrize("kind, member", [("own", "module.mlir"), ("jit", CODE), ("jit", "data.pkl")])
def test_a_member_that_unpacks_too_far(files, kind, member):
    refused(edited(files[kind], member, None, b" " * 10_000_000, zipfile.ZIP_DEFLATED), "beyond its limit")
    data = bytearray(zipped(members_of(files[kind]), zipfile.ZIP_DEFLATED))
    assert_close(*(ts.load(io.BytesIO(each)).state_dict() for each in (data, files[kind])))
    struct.pack_into("<I", data, data.rindex(b"PK\x01\x02") + 24, 4_000_000_000)
    refused(data, "would unpack to 4,000")


def test_nothing_that_a_file_names_is_called_or_read(files, tmp_path):
    created, secret = tmp_path / "created", tmp_path / "secret"
    secret.write_text("hidden words\n" * 99)
    call = b"cio\nopen\n" + pickle.dumps((str(created), "w"), 2)[2:-1] + b"R."
    refused(edited(files["jit"], "data.pkl", None, call), "asks to call io.open")
    key = pickle.dumps(f"../../..{secret}", 2)[2:-3]
    refused(edited(files["jit"], "data.pkl", b"X\x01\x00\x00\x000", key), "lacks the member")
    opening = f"open({str(created)!r}, 'w')".encode()
    for code in (opening, b"int.__class__.__subclasses__(int)"):
        with pytest.raises(ts.CompileError, match="is not supported"):
            ts.load(io.BytesIO(edited(files["jit"], CODE, b"torch.gt(step, n)", code)))(X)
    assert not created.exists()
    source = b"fuzz_readers.py"
    moved = {name: each.replace(source, bytes(secret)) for name, each in members_of(files["own"]).items()}
    with pytest.raises(ts.CompileError, match="secret") as caught:
        ts.load(io.BytesIO(zipped(moved)))(X, "no number")
    assert "hidden" not in str(caught.value)


ODD = '*/ #error \\"\n; } @llvm.trap %0 größe \0 {}'


class Odd(nn.Module):
    def __init__(self, name):
        super().__init__()
        self.inner, self.text = nn.Sequential(OrderedDict({name: nn.Linear(2, 2)})), ODD

    def forward(self, x):
        if x.sum() > 100:
            raise ValueError(self.text)
        return self.inner(x)


@pytest.mark.parametrize("library", [ts, torch.jit], ids=["own", "jit"])
@torch.no_grad()
def test_names_and_strings_stay_data(library, tmp_path):
    model = Odd(ODD.replace(".", "") if library is ts else "*/ #error ; }").eval()
    data = written(library.save, library.script(model))
    if library is ts:
        data = edited(data, "module.mlir", b'test_bad_files:Odd"', b'test_bad_files:*/ #error \\22\\0A"')
        data = zipped(
            {name: each.replace(b"test_bad_files.py", b"*/ #error \\0A") for name, each in members_of(data).items()}
        )
    loaded = ts.load(io.BytesIO(written(ts.save, ts.load(io.BytesIO(data)))))
    assert_close(loaded(X), model(X))
    with pytest.raises(ValueError, match="größe"):
        loaded(X * 100)
    ts.export_library(loaded, (X,), tmp_path / "libodd.so")
    subprocess.run(["cc", "-fsyntax-only", "-x", "c", tmp_path / "libodd.h"], check=True)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_seeded_part_of_the_fuzzer():
    results = dict(fuzz_readers.fuzz(0, 500))
    assert len(results) == 500 and set(results.values()) == {"refused", "loaded"}
