"""Exports a model with state for main.c, beside it. In an empty folder:

python path/to/export.py && cc path/to/main.c -I. -L. -ldetector -lm -Wl,-rpath,'$ORIGIN' && ./a.out
"""

import torch

import tensorscript as ts


class Detector(torch.nn.Module):
    """Scores each frame of a stream, which arrives in chunks of any length."""

    def __init__(self) -> None:
        super().__init__()
        self.recurrent, self.head = torch.nn.GRU(8, 32), torch.nn.Linear(32, 1)
        self.hidden: torch.Tensor | None = None
        self.frames = 0

    def forward(self, chunk: torch.Tensor, gain: float) -> tuple[torch.Tensor, int]:
        if gain <= 0:
            raise ValueError(f"the gain must be positive, not {gain}")
        features, self.hidden = self.recurrent(chunk * gain, self.hidden)
        self.frames += len(chunk)
        return self.head(features).sigmoid()[:, 0], self.frames


def make_detector() -> Detector:
    torch.manual_seed(0)
    return Detector().eval()


if __name__ == "__main__":
    compiled = ts.script(make_detector())
    ts.export_library(compiled, (torch.randn(5, 8), 1.0), "libdetector.so", dynamic_sizes={"chunk": [0]})
