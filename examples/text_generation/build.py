"""Compiles a causal language model from the Hugging Face hub, with its cache, sampling and stop condition.

python build.py                     # writes generator.ts and tokenizer.json, for stream.py
python build.py --bits 4 --library  # also libgenerator.so and its header, for stream.c
"""

import argparse

import torch
import transformers
from torch import Tensor, nn
from transformers.cache_utils import Cache, DynamicLayer

import tensorscript as ts


class FixedLayer(DynamicLayer):
    """One layer's keys and values, in room that was made beforehand. The library's own would copy them in each step."""

    def __init__(self, room: Tensor, length: int) -> None:
        super().__init__()
        self.room, self.length, self.is_initialized = room, length, True

    def update(self, keys: Tensor, values: Tensor, *args: object, **kwargs: object) -> tuple[Tensor, Tensor]:
        start, count = self.length, keys.shape[2]
        self.room[0].narrow(2, start, count).copy_(keys)
        self.room[1].narrow(2, start, count).copy_(values)
        self.length = start + count
        return self.room[0].narrow(2, 0, self.length), self.room[1].narrow(2, 0, self.length)

    def get_seq_length(self) -> int:
        return self.length


class Step(nn.Module):
    """The part that is traced: from some tokens after `start` earlier ones, the logits of the next."""

    def __init__(self, model: transformers.PreTrainedModel) -> None:
        super().__init__()
        self.model = model

    def forward(self, tokens: Tensor, room: Tensor, start: int) -> Tensor:
        cache = Cache(layers=[FixedLayer(layer, start) for layer in room])
        return self.model(tokens[None], cache=cache, use_cache=True, logits_to_keep=1).logits[0, -1].float()


class Generator(nn.Module):
    """The part that is scripted. `read` takes a prompt, and each call then gives the next tokens."""

    def __init__(self, model: transformers.PreTrainedModel, context: int) -> None:
        super().__init__()
        tokens = torch.zeros(3, dtype=torch.long)
        example = model(tokens[None], use_cache=True)
        layers, (_, heads, _, width) = example.cache.layers, example.cache.layers[0].keys.shape
        self.room_shape, self.room_dtype = (len(layers), 2, 1, heads, context, width), model.dtype
        room = torch.zeros(self.room_shape, dtype=model.dtype)
        self.step = ts.trace(Step(model), (tokens, room, 0), check_inputs=[(tokens[:1], room, 3)])
        stop = model.generation_config.eos_token_id
        self.stop_tokens = tuple(stop) if isinstance(stop, list) else (stop,)
        self.register_buffer("room", room[:0].clone())
        self.register_buffer("logits", torch.zeros(example.logits.shape[-1]))
        self.context, self.length = context, 0

    @ts.export
    def read(self, prompt: Tensor) -> None:
        """Start a new text. The cache is made here, so that a saved file does not hold it."""
        if not 0 < len(prompt) <= self.context:
            raise ValueError(f"a prompt has 1 to {self.context} tokens, not {len(prompt)}")
        self.room = torch.empty(self.room_shape, dtype=self.room_dtype)
        self.logits, self.length = self.step(prompt, self.room, 0), len(prompt)

    def sample(self, temperature: float, top_k: int) -> Tensor:
        if temperature == 0:
            return self.logits.argmax(0, keepdim=True)
        best, tokens = self.logits.topk(top_k)
        return tokens[torch.multinomial((best / temperature).softmax(0), 1)]

    def forward(self, most: int, temperature: float, top_k: int) -> list[int]:
        """Up to `most` more tokens. There are fewer once the model has stopped, or the context is full."""
        tokens: list[int] = []
        while len(tokens) < most and 0 < self.length < self.context:
            token = self.sample(temperature, top_k)
            if int(token) in self.stop_tokens:
                self.length = 0
            else:
                tokens.append(int(token))
                self.logits = self.step(token, self.room, self.length)
                self.length += 1
        return tokens


@torch.no_grad()
def compile_generator(model: transformers.PreTrainedModel, context: int, bits: int | None) -> ts.ScriptModule:
    scripted = ts.script(Generator(model.eval(), context).eval(), dynamic_sizes={"prompt": [0]})
    return ts.freeze(scripted) if bits is None else ts.quantization.quantize_weights(scripted, bits)


def export(generator: ts.ScriptModule, path: str) -> None:
    examples = {"read": (torch.zeros(3, dtype=torch.long),), "forward": (2, 1.0, 5)}
    ts.export_library(generator, examples, path, dynamic_sizes={"prompt": [0]})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M", help="a name on the hub, or a folder")
    parser.add_argument("--dtype", default="float32", choices=["float32", "bfloat16"])
    parser.add_argument("--bits", type=int, choices=[4, 8], help="quantize the weights")
    parser.add_argument("--context", type=int, default=1024, help="the most tokens of a text")
    parser.add_argument("--library", action="store_true", help="export for C too")
    options = parser.parse_args()
    original = transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype=options.dtype)
    compiled = compile_generator(original, options.context, options.bits)
    ts.save(compiled, "generator.ts")
    transformers.AutoTokenizer.from_pretrained(options.model).backend_tokenizer.save("tokenizer.json")
    if options.library:
        export(compiled, "libgenerator.so")
