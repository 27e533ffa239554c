"""Text generation with pretrained models of the Hugging Face hub.

generate    a trace's own `generate` beside eager's, after checking that the tokens are the same
loop        the module of examples/text_generation in each format: its rates, and its memory without torch
quality     perplexity on a text, beside the roundings of llama.cpp, and the error of bfloat16
"""

import argparse
import copy
import importlib
import runpy
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
import transformers
from engines import cpu_name

import tensorscript as ts

LANGUAGE_MODEL = "HuggingFaceTB/SmolLM2-135M"
GENERATORS = {
    LANGUAGE_MODEL: transformers.AutoModelForCausalLM,
    "distilbert/distilgpt2": transformers.AutoModelForCausalLM,
    "google-t5/t5-small": transformers.AutoModelForSeq2SeqLM,
    "openai/whisper-tiny": transformers.AutoModelForSpeechSeq2Seq,
}
PROMPT = "translate English to German: The old house at the end of the street has been empty for many years, and"
FORMATS = {"float32": (torch.float32, None), "bfloat16": (torch.bfloat16, None)}
FORMATS |= {"int8": (torch.float32, 8), "int4": (torch.float32, 4)}
NEW_TOKENS, PROMPT_TOKENS, CONTEXT = 64, 128, 256
PASSAGE, PASSAGES = 512, 6
MEMORY = """
import sys, numpy as np, tensorscript as ts
def resident():
    return next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith("VmRSS")) * 1024
load, before = ts.load, resident()
generator = load(sys.argv[1])
generator.read(np.arange(3, 19))
assert sum(len(generator(1, 0.0, 1)) for _ in range(16))
print(resident() - before - generator.room[..., : generator.length, :].nbytes)
"""


def least_seconds(call: Callable[[], object], repeats: int = 3) -> float:
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    return min(seconds)


def inputs_for(name: str, model: transformers.PreTrainedModel) -> dict[str, torch.Tensor]:
    if model.main_input_name == "input_ids":
        return dict(transformers.AutoTokenizer.from_pretrained(name)(PROMPT, return_tensors="pt"))
    chirp = torch.sin(torch.linspace(0, 100, 32000) ** 2).numpy()
    extractor = transformers.AutoFeatureExtractor.from_pretrained(name)
    return dict(extractor(chirp, sampling_rate=16000, return_tensors="pt"))


def generate(names: list[str]) -> None:
    for name in names or GENERATORS:
        model = GENERATORS[name].from_pretrained(name, dtype=torch.float32)
        inputs = inputs_for(name, model)
        start = {"decoder_input_ids": torch.zeros(1, 2, dtype=torch.long)} if model.config.is_encoder_decoder else {}
        traced = ts.trace(model, example_kwarg_inputs=inputs | start)
        inputs |= {"max_new_tokens": NEW_TOKENS, "min_new_tokens": NEW_TOKENS, "do_sample": False}
        want, cells = model.generate(**inputs), []
        eager = least_seconds(lambda: model.generate(**inputs))  # noqa: B023
        for title, compiled in (("traced", traced), ("frozen", ts.freeze(traced))):
            began = time.perf_counter()
            assert torch.equal(compiled.generate(**inputs), want), f"{name} gives other tokens"
            first, seconds = time.perf_counter() - began, least_seconds(lambda: compiled.generate(**inputs))  # noqa: B023
            cells.append(f"{title} {eager / seconds:.2f}x (first call {first:.0f} s)")
        print(f"{name}: eager {NEW_TOKENS / eager:.0f} tokens/s, " + ", ".join(cells), flush=True)


def decode(generator: ts.ScriptModule) -> None:
    generator.read(torch.arange(3, 5))
    assert sum(len(generator(1, 0.0, 1)) for _ in range(NEW_TOKENS)) == NEW_TOKENS


def loop(formats: list[str]) -> None:
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "text_generation" / "build.py"))
    for form in formats or FORMATS:
        dtype, bits = FORMATS[form]
        model = transformers.AutoModelForCausalLM.from_pretrained(LANGUAGE_MODEL, dtype=dtype)
        model.generation_config.eos_token_id = -1
        generator, prompt = example["compile_generator"](model, CONTEXT, bits), torch.arange(3, 3 + PROMPT_TOKENS)

        with tempfile.TemporaryDirectory() as folder:
            ts.save(generator, file := Path(folder, "generator.ts"))
            # The first process fills the cache.
            *_, added = (int(subprocess.check_output([sys.executable, "-c", MEMORY, file])) for _ in range(2))
            size, generator = file.stat().st_size, ts.load(file)
        decoding, reading = (
            least_seconds(partial(decode, generator), 8),
            least_seconds(partial(generator.read, prompt), 8),
        )
        rates = f"prompt {PROMPT_TOKENS / reading:.0f}, decoding {(NEW_TOKENS + 1) / decoding:.0f} tokens/s"
        print(f"{form}: {rates}; file {size / 1e6:.0f} MB, memory {added / size:.2f}x that", flush=True)


def rounded_as_llama_cpp(model: transformers.PreTrainedModel, kind: str) -> transformers.PreTrainedModel:
    gguf, rounded = importlib.import_module("gguf"), copy.deepcopy(model)
    for weight in (weight for weight in rounded.parameters() if weight.ndim == 2):
        form = gguf.GGMLQuantizationType[kind]
        weight.copy_(torch.from_numpy(gguf.quants.dequantize(gguf.quants.quantize(weight.numpy(), form), form)))
    return rounded


def decibels(got: torch.Tensor, exact: torch.Tensor) -> float:
    return 20 * torch.log10(exact.norm() / (got - exact).norm()).item()


def quality(files: list[str]) -> None:
    model = transformers.AutoModelForCausalLM.from_pretrained(LANGUAGE_MODEL, dtype=torch.float32)
    text = "".join(Path(file).read_text() for file in files)
    tokens = transformers.AutoTokenizer.from_pretrained(LANGUAGE_MODEL)(text, return_tensors="pt").input_ids
    passages = tokens[0, : PASSAGES * PASSAGE].view(PASSAGES, 1, PASSAGE)
    exact = torch.cat([model(each).logits for each in passages])

    def report(title: str, candidate: Callable[..., transformers.utils.ModelOutput]) -> None:
        logits = torch.cat([candidate(each, use_cache=False).logits.float() for each in passages])
        loss = torch.nn.functional.cross_entropy(logits[:, :-1].flatten(0, 1), passages[:, 0, 1:].flatten())
        print(
            f"{title}: perplexity {loss.exp():.3f}, logits within {decibels(logits, exact):.1f} dB of float32's",
            flush=True,
        )

    report("float32, eager", model)
    traced = ts.trace(model, example_kwarg_inputs={"input_ids": passages[0][:, :8], "use_cache": False})
    for bits in (8, 4):
        report(f"int{bits}", ts.quantization.quantize_weights(traced, bits))
        report(f"Q{bits}_0, eager", rounded_as_llama_cpp(model, f"Q{bits}_0"))
    narrow, tokens = transformers.AutoModelForCausalLM.from_pretrained(LANGUAGE_MODEL, dtype="bfloat16"), passages[0]
    for title, candidate in (("bfloat16", ts.trace(narrow, tokens[:, :8])), ("bfloat16, eager", narrow)):
        logits = candidate(tokens[:, :NEW_TOKENS]).logits
        print(f"{title}: logits within {decibels(logits, exact[:1, :NEW_TOKENS]):.1f} dB of float32's", flush=True)


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", choices=["generate", "loop", "quality"])
    parser.add_argument("subjects", nargs="*", help="names of models, names of formats, or the files of the text")
    options = parser.parse_args()
    transformers.logging.set_verbosity_error()
    print(cpu_name())
    {"generate": generate, "loop": loop, "quality": quality}[options.measure](options.subjects)


if __name__ == "__main__":
    main()
