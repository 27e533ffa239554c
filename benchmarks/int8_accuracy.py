"""How close int8 is to float with pretrained weights, beside ONNX Runtime's int8. It downloads the weights."""

import argparse
import itertools
from collections.abc import Iterator

import skimage.data
import timm
import torch
import transformers
from engines import onnx_session
from int8 import onnx_int8, snr
from onnxruntime.quantization import CalibrationMethod
from torch import Tensor, nn
from torchvision.transforms import functional

import tensorscript as ts

quantization = ts.quantization
CALIBRATION, EVALUATION = ("astronaut", "coffee", "camera", "coins"), ("chelsea", "rocket", "motorcycle", "clock")
SENTENCES = (
    "The compiler turns each layer into native code.",
    "A cat is asleep on the warm windowsill.",
    "Heavy rain is expected along the coast on Tuesday night.",
    "How do I reset the password of my account?",
    "She bought two tickets for the late train to Lisbon.",
    "Interest rates rose for the third time this year, and housing sales slowed.",
    "Whisk the eggs, then fold in the flour.",
    "Nobody expected the goalkeeper to score.",
    "The trial found no difference between the drug and a placebo after twelve weeks.",
    "Thanks!",
    "Why is the sky blue?",
    "The old bridge was closed for repairs, so we took the ferry across the river instead.",
)


def crops(names: tuple[str, ...]) -> Tensor:
    """The corners and the centre of photographs that come with scikit-image."""
    found = []
    for name in names:
        pixels = skimage.data.stereo_motorcycle()[0] if name == "motorcycle" else getattr(skimage.data, name)()
        image = functional.resize(functional.to_tensor(pixels).expand(3, -1, -1), [288])
        found += functional.five_crop(functional.normalize(image, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]), [224])
    return torch.stack(found)


def classifier(name: str) -> Iterator[tuple[str, Tensor, Tensor, Tensor]]:
    model = timm.create_model(f"{name}.a1_in1k", pretrained=True).eval()
    batches, images = [(image,) for image in crops(CALIBRATION)[::2].split(1)], crops(EVALUATION).split(1)
    want = torch.cat([model(image) for image in images])
    for title, config, method in (
        ("min-max", quantization.default_per_channel_qconfig, CalibrationMethod.MinMax),
        ("histogram", quantization.default_histogram_qconfig, CalibrationMethod.Percentile),
    ):
        ours = quantization.quantize_jit(
            ts.script(model), {"": config}, lambda m: list(itertools.starmap(m, batches)), []
        )
        theirs = onnx_int8(model, batches, calibrate_method=method)
        image = torch.empty_like(images[0])
        session, results = onnx_session(theirs, (image,)), []
        for each in images:
            results.append((ours(image.copy_(each)), torch.as_tensor(session())))
        yield f"{name}, {title}", want, *map(torch.cat, zip(*results))


class Embedding(nn.Module):
    def __init__(self, encoder: nn.Module) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, tokens: Tensor, mask: Tensor) -> Tensor:
        states = self.encoder(input_ids=tokens, attention_mask=mask).last_hidden_state
        return (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)


def sentence_encoder(_: str) -> Iterator[tuple[str, Tensor, Tensor, Tensor]]:
    source = "sentence-transformers/all-MiniLM-L6-v2"
    model = Embedding(transformers.AutoModel.from_pretrained(source, attn_implementation="eager")).eval()
    text = transformers.AutoTokenizer.from_pretrained(source)(list(SENTENCES), padding=True, return_tensors="pt")
    arguments = (text["input_ids"], text["attention_mask"])
    ours = quantization.quantize_dynamic_jit(ts.trace(model, arguments), {"": quantization.per_channel_dynamic_qconfig})
    theirs = onnx_session(onnx_int8(model, [arguments], is_dynamic=True), arguments)
    yield "MiniLM, dynamic", model(*arguments), ours(*arguments), theirs()


def main() -> None:
    models = {"resnet18": classifier, "resnet50": classifier, "minilm": sentence_encoder}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(models))
    names = parser.parse_args().models
    torch.set_grad_enabled(False)
    print("Signal-to-noise ratio of the output against eager float32, in dB\n")
    print("| Model | tensorscript | ONNX Runtime |\n|---|--:|--:|")
    for name in names:
        for title, want, ours, theirs in models[name](name):
            print(f"| {title} | {snr(ours, want):.1f} | {snr(theirs, want):.1f} |", flush=True)


if __name__ == "__main__":
    main()
