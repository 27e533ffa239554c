"""Continues a text with the files that build.py wrote. It needs NumPy and `tokenizers`, and not torch.

python stream.py "The capital of France is" --temperature 0.7
"""

import argparse

import numpy as np
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import tensorscript as ts

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("prompt")
parser.add_argument("--tokens", type=int, default=64)
parser.add_argument("--temperature", type=float, default=0.0, help="0 always takes the likeliest token")
parser.add_argument("--top-k", type=int, default=40)
options = parser.parse_args()

generator, tokenizer = ts.load("generator.ts"), Tokenizer.from_file("tokenizer.json")
prompt = tokenizer.encode(options.prompt).ids
generator.read(np.array(prompt, np.int64))
text = DecodeStream(prompt, skip_special_tokens=True)
print(options.prompt, end="", flush=True)
for _ in range(options.tokens):
    if not (tokens := generator(1, options.temperature, options.top_k)):
        break
    print(text.step(tokenizer, tokens) or "", end="", flush=True)
print()
