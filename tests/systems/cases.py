"""What each system runs: `cases.py FOLDER OUTPUT NAME...`. `compare.py` fills the folder, and reads the output."""

import contextlib
import io
import math
import pickle
import platform
import sys
import threading
import traceback
from pathlib import Path

import numpy as np

import tensorscript as ts
from tensorscript.tools.command.main import main as command

RELEASED = Path(__file__).parents[1] / "archives" / "released"


def noise(*shape, dtype=np.float32):
    return np.random.default_rng(0).standard_normal(shape).astype(dtype)


def attention(queries, keys):
    scores = queries @ keys.T / math.sqrt(keys.shape[1])
    weights = np.exp(scores - scores.max(axis=1, keepdims=True))
    return np.tanh(weights / weights.sum(axis=1, keepdims=True) @ keys)


def c_functions(x):
    size = np.abs(x) + 1
    return [np.hypot(x, size), np.arctan2(x, size), np.fmod(x, size / 3), size**x, np.cbrt(x), np.arcsinh(x)]


def orders(x):
    return [np.sort(x), np.argsort(x), np.cumsum(x), np.nonzero(x > 1)[0], (x * 1e12).astype(np.int64) // 7]


def words(text: str, scale: float):
    counts: dict[str, int] = {}
    for word in text.lower().split():
        counts[word] = counts.get(word, 0) + len(word) * 10**12
    numbers = f"{scale} {scale / 3:.25f} {-scale * 1e300:e} {scale * 1e308 * 99} {round(scale, 2)} {scale / 1.07:.0f}"
    return counts, f"{numbers} {counts['ünï']}", float("1e-7")


def depth(n: int) -> int:
    return 0 if n == 0 else depth(n - 1) + 1


def arithmetic(folder):
    return ts.script(attention)(noise(200, 64), noise(300, 64))


def numpy_programs(folder):
    floats = [ts.script(c_functions)(noise(99, dtype=dtype)) for dtype in (np.float32, np.float64)]
    return floats, ts.script(orders)(noise(1000, dtype=np.float64)), ts.script(words)("Ünï b ünï", 2.675)


def errors(folder):
    messages = []
    for call in (lambda: ts.script(depth)(10**8), lambda: ts.script(words)("none", 1.0)):
        try:
            call()
        except (RecursionError, KeyError) as error:
            messages.append(type(error).__name__)
    return messages, ts.script(depth)(500)


def threads(folder):
    compiled, results = ts.script(attention), {}

    def work(number):
        results[number] = [compiled(noise(200, 64) * number, noise(300, 64)) for _ in range(5)][-1]

    workers = [threading.Thread(target=work, args=(number,)) for number in range(3)]
    for action in (threading.Thread.start, threading.Thread.join):
        list(map(action, workers))
    return [results[number] for number in range(3)]


def released_files(folder):
    results = []
    for path in sorted(RELEASED.glob("*.ts")):
        model, known = ts.load(path), np.load(path.with_suffix(".npz"))
        results += [model(known["x0"]), model(known["x1"])]
    return results


def saved_files(folder):
    results = []
    for name in ("network.ts", "network.pt", "network.pt2"):
        for _ in range(2):
            ts.save(ts.load(folder / name), folder / "saved again ü.ts")
        results.append(ts.load(folder / "saved again ü.ts")(noise(1, 3, 32, 32)))
    return results


def int8(folder):
    return ts.load(folder / "int8.ts")(noise(1, 3, 32, 32))


def narrow_floats(folder):
    return ts.load(folder / "narrow.ts")(noise(64, 64))


def force_field(folder):
    pairs = np.stack(np.triu_indices(20, 1), axis=1)
    return ts.load(folder / "potential.ts")(noise(20, 3, dtype=np.float64), pairs)


def silero_vad(folder):
    model, time = ts.load(folder / "silero_vad.jit"), np.arange(512 * 6, dtype=np.float32) / 16000
    voice = sum(np.sin(2 * np.pi * 130 * k * time * (1 + time / 4)) / k for k in range(1, 20)) / 4
    return [model(chunk, 16000) for chunk in np.split(voice, 6)]


def the_command(folder):
    np.save(folder / "x.npy", noise(1, 3, 32, 32))
    with contextlib.redirect_stdout(io.StringIO()):
        status = command(
            ["run", *(str(folder / name) for name in ("network.ts", "x.npy")), "-o", str(folder / "y.npy")]
        )
    return status, np.load(folder / "y.npy")


def the_cache(folder):
    from tensorscript.backend import cache

    cache.write(key := cache.key_for(str(folder)), b"line\r\nend\x1a\n")
    return cache.read(key) == b"line\r\nend\x1a\n"


def export(folder):
    sys.path.append(str(Path(__file__).parents[1] / "deployment"))
    import torch
    from c_caller import Handle

    path, x = folder / ("net.dll" if sys.platform == "win32" else "libnet.so"), torch.from_numpy(noise(1, 3, 32, 32))
    # Under QEMU, `cc` would be the host's.
    linker = "aarch64-linux-gnu-gcc" if platform.machine() == "aarch64" else None
    ts.export_library(ts.load(folder / "network.ts"), x, path, linker=linker)
    return Handle(path)(x).numpy()


def torch_model(folder):
    import torch
    from models import make_network

    model, x = ts.script(make_network()), torch.from_numpy(noise(2, 3, 32, 32)).requires_grad_()
    model.load_state_dict(torch.load(folder / "weights.pt"))
    (result := model(x)).square().sum().backward()
    with torch.no_grad():
        frozen = ts.freeze(model)(x)
    return [each.detach().numpy() for each in (result, x.grad, frozen)]


if __name__ == "__main__":
    folder, output, *names = sys.argv[1:]
    ts.set_num_threads(2)
    outcomes = {}
    for name in names:
        try:
            outcomes[name] = globals()[name](Path(folder))
        except Exception:
            outcomes[name] = RuntimeError(traceback.format_exc())
    Path(output).write_bytes(pickle.dumps(outcomes))
