"""`tensorscript warm`, and the processes that come after it."""

import shutil

import pytest
import torch
from oracle import run_script
from torch import nn

import tensorscript as ts
from tensorscript.jit import warmed
from tensorscript.tools.command.main import main

SERVER = """
    import sys, numpy as np, tensorscript as ts
    from tensorscript.tools.command.main import main

    if len(sys.argv) > 2:
        sys.exit(main(["warm", *sys.argv[1:]]))
    model = ts.freeze(ts.load(sys.argv[1]))
    print([model(np.ones((batch, 4), "float32")).shape for batch in (5, 1, 3)])
    print({str(program.origin) for program in ts.explain(model).programs})
"""


class Squeezing(nn.Linear):
    def forward(self, x):
        return super().forward(x).squeeze()


def test_another_process_finds_the_programs_under_other_paths(tmp_path):
    built, shipped = tmp_path / "built", tmp_path / "shipped"
    built.mkdir()
    ts.save(ts.script(Squeezing(4, 2).eval()), built / "m.ts")

    def run(folder, *words):
        environment = {"TENSORSCRIPT_CACHE_DIR": str(folder / "cache")}
        return run_script(tmp_path, SERVER, folder / "m.ts", *words, hide_torch=True, environment=environment)

    run(built, "float32[?,4]")
    shutil.copytree(built, shipped, copy_function=shutil.copyfile)
    assert run(shipped).splitlines() == ["[(5, 2), (2,), (3, 2)]", "{'read from the cache'}"]
    assert {file.name for file in shipped.rglob("*")} == {file.name for file in built.rglob("*")}


def test_a_call_gets_the_warmed_program_that_fits_it_best(tmp_path):
    ts.save(ts.script(nn.Softsign().eval()), file := str(tmp_path / "m.ts"))
    for kind in ("float32[?,4]", "float32[7,4]"):
        assert main(["warm", file, kind, "--torch"]) == 0
    for shape, taken in (((7, 4), "[7, 4]"), ((9, 4), "[?, 4]"), ((9, 5), "[9, 5]"), ((), "[]")):
        model, x = ts.load(file), torch.randn(shape)
        with torch.no_grad():
            torch.testing.assert_close(model(x), nn.Softsign()(x))
        (program,) = ts.explain(model).programs
        assert taken in program.title


def test_recipes_of_a_release_with_other_classes_are_not_read(tmp_path, monkeypatch):
    ts.save(ts.script(nn.Softshrink().eval()), file := str(tmp_path / "m.ts"))
    assert main(["warm", file, "float32[?,4]", "--torch"]) == 0
    monkeypatch.setattr(warmed, "_recipe_format", lambda: "edited")
    with torch.no_grad():
        (model := ts.load(file))(torch.randn(7, 4))
    assert "[7, 4]" in ts.explain(model).programs[0].title


@pytest.mark.parametrize(("folder", "message"), [("", "no cache to warm"), ("m.ts/cache", "cannot be written")])
def test_a_cache_that_cannot_be_filled_is_an_error(tmp_path, monkeypatch, capsys, folder, message):
    ts.save(ts.script(nn.Softsign().eval()), tmp_path / "m.ts")
    monkeypatch.setenv("TENSORSCRIPT_CACHE_DIR", folder and str(tmp_path / folder))
    assert main(["warm", str(tmp_path / "m.ts"), "float32[7,4]"]) == 1 and message in capsys.readouterr().err
