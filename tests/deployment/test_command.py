import shlex

import numpy as np
import pytest
import torch
from c_caller import Handle
from oracle import assert_close, run_script
from torch import nn

import tensorscript as ts
from tensorscript.tools.command.main import main


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 3)

    def forward(self, x: torch.Tensor, scale: float = 1.0):
        if scale < 0:
            raise ValueError("negative scale")
        return self.linear(x) * scale

    @ts.export
    def report(self, x: torch.Tensor, label: str):
        return {"file": x + 1, "rest": (label, len(x))}


X = torch.arange(8.0).view(2, 4)


@pytest.fixture
def net(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = Net().eval().requires_grad_(False)
    ts.save(ts.script(model), "größe 1.ts", {"labels\x1b.txt": "cat"})
    np.save("x.npy", X.numpy())
    np.savez("named.npz", x=X.numpy())
    np.savez("plain.npz", X.numpy())
    np.save("objects.npy", np.array([None]))
    np.save("doubles.npy", X.double().numpy())
    np.savez("swapped.npz", arr_1=np.float32(2), arr_0=X.numpy().astype(">f4", order="F"))
    np.savez("gap.npz", arr_0=X.numpy(), arr_2=np.float32(2))
    for name in ("notes.npy", "libmine.h"):
        (tmp_path / name).write_text("written by hand")
    return model


def command(line):
    return main(shlex.split(line.replace("NET", "'größe 1.ts'")))


def test_inspect(net, capsys):
    assert command("inspect NET") == 0
    printed = capsys.readouterr().out
    for part in ("linear: Linear  weight float32[3, 4]", "method report(", "15 elements", r"labels\x1b.txt: 3 bytes"):
        assert part in printed
    assert command("inspect NET --ir") == 0 and "module.class" in capsys.readouterr().out


@pytest.mark.parametrize("arguments", ["x.npy 2.0", "named.npz scale=2.0", "plain.npz --eval 2.0", "swapped.npz"])
def test_run_takes_files_and_literals(net, arguments):
    assert command(f"run NET {arguments} -o y.npy") == 0
    assert_close(np.load("y.npy"), net(X, 2.0).numpy())


def test_run_names_the_parts_of_a_result(net, capsys):
    assert command("""run NET --method report x.npy "'a'" -o y.npz""") == 0
    found = {name: array.tolist() for name, array in np.load("y.npz").items()}
    assert found == {"file": (X + 1).tolist(), "rest.0": "a", "rest.1": 2}
    assert command("run NET x.npy") == 0 and "result: float32[2, 3]" in capsys.readouterr().out


def test_bench_and_export_need_no_torch(net, tmp_path):
    source = """
        from tensorscript.tools.command.main import main
        assert not main(["bench", "größe 1.ts", "float32[5,4]", "--seconds", "0", "--profile", "--threads", "1"])
        assert not main(["export", "größe 1.ts", "float32[?,4]", "-o", "libnet.so", "--also", "report", "x.npy", "'a'"])
    """
    printed = run_script(tmp_path, source, hide_torch=True)
    assert "median:" in printed and "threads: 1" in printed and "GFLOP/s" in printed
    handle, x = Handle(tmp_path / "libnet.so"), torch.randn(7, 4)
    assert_close([handle(x), handle(X, "b", method="report")], [net(x), net.report(X, "b")])


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("source", ["NET", "old.pt"])
def test_convert_keeps_the_extra_files(net, source):
    torch.jit.save(torch.jit.script(net.linear), "old.pt", {"labels\x1b.txt": "cat"})
    assert command(f"convert {source} new.ts --freeze") == 0
    extra = {"labels\x1b.txt": ""}
    assert_close(ts.load("new.ts", _extra_files=extra)(X), net(X))
    assert list(extra.values()) == [b"cat"]


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_the_name_of_an_archive_does_not_make_its_members_extra_files(net, capsys):
    torch.jit.save(torch.jit.script(net.linear), "extra.pt", {"labels": "cat"})
    assert command("inspect extra.pt") == 0
    assert [line for line in capsys.readouterr().out.splitlines() if "extra" in line] == ["extra file labels: 3 bytes"]


def test_an_output_keeps_its_link_and_permissions(net, tmp_path):
    (tmp_path / "real.npy").touch(0o600)
    (tmp_path / "link.npy").symlink_to("real.npy")
    assert command("run NET x.npy -o link.npy") == 0
    assert_close(np.load("real.npy"), net(X).numpy())
    assert (tmp_path / "real.npy").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("inspect missing.ts", "missing.ts"),
        ("inspect x.npy", "a saved module"),
        ("run NET missing.npy", "missing.npy"),
        ("run NET objects.npy", "objects.npy is damaged, or"),
        ("run NET word", "needs its quotes"),
        ("run NET float32[-1]", "no tensor type"),
        ("run NET --method nothing", "it has forward, report"),
        ("run NET x.npy -1.0 -o doubles.npy", "ValueError: negative scale"),
        ("run NET x.npy -o y.txt", "must be an .npy or .npz"),
        ("run NET x.npy -o nowhere/y.npy", "no folder nowhere"),
        ("""run NET --method report x.npy "'a'" -o doubles.npy""", "write an .npz"),
        ("export NET x=x.npy -o libnet.so", "by position"),
        ("run NET gap.npz", "has arr_2 but no arr_1"),
        ("run NET named.npz x=x.npy", "'x' is given twice"),
        ("run NET x.npy 0,5", "one number or two"),
        ("run NET doubles.npy", "doubles.npy holds float64, and is passed as it is: if the model takes float32"),
        ("run NET x=x.npy -o ./x.npy", "would replace the input"),
        ("convert NET NET --freeze", "would replace the input"),
        ("export NET x.npy -o NET", "would replace the input"),
        ("run NET x.npy -o notes.npy", "no file that this command writes"),
        ("convert NET plain.npz", "no file that this command writes"),
        ("export NET x.npy -o plain.npz", "plain.npz exists, and no export wrote it"),
        ("export NET x.npy -o libmine.so", "libmine.h exists, and no export wrote it"),
    ],
)
def test_a_mistake_gets_one_message_and_changes_no_file(net, line, message, capsys, tmp_path):
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    assert command(line) == 1
    assert message in capsys.readouterr().err
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before
