"""Models of `transformers`, unmodified."""

import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import tokenizers
import torch
import transformers
from oracle import assert_close, run_script

import tensorscript as ts

EXAMPLE = Path(__file__).parents[2] / "examples" / "text_generation"


@pytest.fixture(autouse=True)
def without_grad():
    with torch.no_grad():
        yield


@pytest.fixture
def model():
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.LlamaConfig(vocab_size=64, num_hidden_layers=1, initializer_range=0.5, **sizes)
    return transformers.LlamaForCausalLM(config).eval()


def test_generate_with_padding_beams_and_sampling(model):
    prompt, mask = torch.randint(3, 64, (2, 5)), torch.tensor([[1] * 5, [0, 0, 1, 1, 1]])
    traced, given = ts.trace(model, prompt), {"attention_mask": mask, "max_new_tokens": 6, "pad_token_id": 0}
    for options in ({}, {"do_sample": True}, {"num_beams": 2}):
        found = []
        for each in (traced, model):
            torch.manual_seed(0)
            found.append(each.generate(prompt, **given, **options))
        assert_close(*found)
    assert ts.explain(traced).compiles <= 4


def test_script_points_to_trace(model):
    with pytest.raises(ts.CompileError, match=r"use tensorscript\.trace"):
        ts.script(model)(torch.ones(1, 2, dtype=torch.long))


def test_the_example_streams_without_torch_and_from_c(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({f"w{token}": token for token in range(64)}))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained("model")
    tokens = model.generate(torch.tensor([[5, 6, 7]]), max_new_tokens=8)[0, 3:].tolist()
    model.generation_config.eos_token_id = tokens[-1]
    model.save_pretrained("model")
    tokens = tokens[: tokens.index(tokens[-1])]
    assert len(tokens) > 2

    monkeypatch.setattr(sys, "argv", ["build.py", "--model", "model", "--library"])
    runpy.run_path(str(EXAMPLE / "build.py"), run_name="__main__")
    printed = run_script(tmp_path, (EXAMPLE / "stream.py").read_text(), "w5 w6 w7", hide_torch=True)
    assert printed.split() == [f"w{token}" for token in (5, 6, 7, *tokens)]
    subprocess.run(["cc", EXAMPLE / "stream.c", "-I.", "-L.", "-lgenerator", "-Wl,-rpath,$ORIGIN"], check=True)
    assert list(map(int, subprocess.check_output(["./a.out", "5", "6", "7"]).split())) == tokens
