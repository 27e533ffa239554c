"""Times one chunk of silero-vad's published archive beside TorchScript, after checking a stream against it."""

import argparse
import importlib.util
from functools import partial
from pathlib import Path

import torch
from engines import cpu_name, time_together

import tensorscript as ts

CHUNKS = {16000: 512, 8000: 256}


def archive() -> Path:
    """Importing the package would change torch's number of threads."""
    spec = importlib.util.find_spec("silero_vad")
    if spec is None or spec.origin is None:
        raise SystemExit("this needs the model's package: pip install --no-deps silero-vad")
    return Path(spec.origin).parent / "data" / "silero_vad.jit"


def voice(rate: int, samples: int) -> torch.Tensor:
    """A rising tone with overtones, which the model takes for speech some of the time."""
    t = torch.arange(samples) / rate
    return sum(torch.sin(2 * torch.pi * 130 * k * t * (1 + t / 4)) / k for k in range(1, 20)) * torch.sin(9 * t) / 4


def calls_for(rate: int) -> dict[str, partial]:
    models = {"load": ts.load(archive()), "load, freeze": ts.freeze(ts.load(archive()))}
    models["TorchScript"] = torch.jit.load(archive())
    chunks = voice(rate, 40 * CHUNKS[rate]).split(CHUNKS[rate])
    results = {name: torch.cat([model(chunk, rate) for chunk in chunks]) for name, model in models.items()}
    for got in results.values():
        torch.testing.assert_close(got, results["TorchScript"], rtol=1e-3, atol=1e-4)
    return {name: partial(model, chunks[-1], rate) for name, model in models.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    threads = parser.parse_args().threads
    ts.set_num_threads(threads)
    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    print(f"{cpu_name()}; microseconds for each chunk, and the share of TorchScript's time\n")
    print("| Rate | load | load, freeze | TorchScript |\n|---|--:|--:|--:|")
    for rate in CHUNKS:
        times = time_together(calls_for(rate))
        cells = [f"{1e6 * time:.0f} ({time / times['TorchScript']:.2f})" for time in times.values()]
        print(f"| {rate} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
