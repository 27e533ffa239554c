"""Traces a small member of each family of `transformers` and `diffusers`, and compares the trace with eager.

A model that generates must give eager's tokens through its own `generate`, on a padded batch. Each is called with other
sizes than it was traced with. The verdicts are those of `sweep.py`, and the weights are random.
"""

import argparse
import fnmatch
import importlib
import sys
import warnings

import sweep
import torch
import transformers
from oracle import assert_close

import tensorscript as ts

TOLERANCE = 1e-3
VOCABULARY, WIDTH = 96, 32
LAYERS = {"hidden_size": WIDTH, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 48}
TOKENS = {"vocab_size": VOCABULARY, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
TEXT = {**LAYERS, **TOKENS, "initializer_range": 0.3}
GROUPED = {**TEXT, "num_key_value_heads": 2}
WINDOWED = {**GROUPED, "head_dim": 8, "sliding_window": 6}
VISION = {**LAYERS, "image_size": 32, "patch_size": 8}
TWO_STACKS = {**TOKENS, "d_model": WIDTH, "decoder_start_token_id": 1, "init_std": 0.3} | {
    f"{stack}_{name}": size
    for stack in ("encoder", "decoder")
    for name, size in {"layers": 2, "attention_heads": 4, "ffn_dim": 48}.items()
}


def text(count):
    """Padded on the left, as for generating."""
    mask = torch.ones(count, 3 + count, dtype=torch.long)
    mask[1:, :2] = 0
    return {"input_ids": torch.randint(3, VOCABULARY, mask.shape), "attention_mask": mask}


def images(count):
    return {"pixel_values": torch.randn(count, 3, 32, 32)}


def captions(count):
    return text(count) | images(count)


def spectra(count):
    return {"input_features": torch.randn(count, 8, 40)}


def sound(count):
    return {"input_values": torch.randn(count, 200 * count)}


def latents(count):
    sample, prompt = torch.randn(count, 4, 8, 8), torch.randn(count, 3 + count, WIDTH)
    return {"sample": sample, "timestep": torch.tensor(100 * count), "encoder_hidden_states": prompt}


MODELS = {
    "BertModel": (text, TEXT),
    "RobertaModel": (text, TEXT),
    "DistilBertModel": (text, {**TOKENS, "dim": WIDTH, "n_layers": 2, "n_heads": 4, "hidden_dim": 48}),
    "AlbertModel": (text, {**TEXT, "embedding_size": 16}),
    "ElectraModel": (text, {**TEXT, "embedding_size": 16}),
    "MPNetModel": (text, TEXT),
    "DebertaV2Model": (text, {**TEXT, "relative_attention": True, "pos_att_type": ["p2c", "c2p"]}),
    "ModernBertModel": (text, {**TEXT, "cls_token_id": 1, "sep_token_id": 2, "local_attention": 4}),
    "GPT2LMHeadModel": (text, {**TOKENS, "n_embd": WIDTH, "n_layer": 2, "n_head": 4, "initializer_range": 0.3}),
    "LlamaForCausalLM": (text, GROUPED),
    "MistralForCausalLM": (text, WINDOWED),
    "Qwen3ForCausalLM": (text, {**GROUPED, "head_dim": 8}),
    "Gemma2ForCausalLM": (text, WINDOWED),
    "Phi3ForCausalLM": (text, GROUPED),
    "GPTNeoXForCausalLM": (text, TEXT),
    "OPTForCausalLM": (text, {**LAYERS, **TOKENS, "ffn_dim": 48, "word_embed_proj_dim": WIDTH, "init_std": 0.3}),
    "BloomForCausalLM": (text, {**TOKENS, "hidden_size": WIDTH, "n_layer": 2, "n_head": 4, "initializer_range": 0.3}),
    "T5ForConditionalGeneration": (
        text,
        {**TOKENS, "d_model": WIDTH, "d_kv": 8, "d_ff": 48, "num_layers": 2, "decoder_start_token_id": 0},
    ),
    "BartForConditionalGeneration": (text, TWO_STACKS),
    "WhisperForConditionalGeneration": (
        spectra,
        {**TWO_STACKS, "num_mel_bins": 8, "max_source_positions": 20, "begin_suppress_tokens": None},
    ),
    "Wav2Vec2Model": (
        sound,
        {**LAYERS, "conv_dim": (8, 8), "conv_stride": (4, 2), "conv_kernel": (8, 3), "num_conv_pos_embeddings": 8},
    ),
    "ViTModel": (images, VISION),
    "Dinov2Model": (images, VISION),
    "SwinModel": (images, {"image_size": 32, "embed_dim": 8, "depths": [2, 1], "num_heads": [2, 2], "window_size": 4}),
    "ConvNextModel": (images, {"num_stages": 2, "hidden_sizes": [8, 16], "depths": [1, 1]}),
    "CLIPModel": (captions, {"text_config": LAYERS | TOKENS, "vision_config": VISION, "projection_dim": 16}),
    "diffusers.UNet2DConditionModel": (
        latents,
        {
            **{"block_out_channels": (16, 32), "layers_per_block": 1, "norm_num_groups": 8},
            **{"down_block_types": ("CrossAttnDownBlock2D", "DownBlock2D"), "cross_attention_dim": WIDTH},
            **{"up_block_types": ("UpBlock2D", "CrossAttnUpBlock2D"), "attention_head_dim": 4},
        },
    ),
}


def build(name, options):
    library, _, short = name.rpartition(".")
    if library:
        return getattr(importlib.import_module(library), short)(**options)
    cls = getattr(transformers, name)
    return cls(cls.config_class(**options))


def compare(model, inputs):
    has_two_stacks = getattr(model.config, "is_encoder_decoder", False)
    example = inputs(2) | ({"decoder_input_ids": text(2)["input_ids"]} if has_two_stacks else {})
    traced, given = ts.trace(model, example_kwarg_inputs=example), inputs(3)
    if isinstance(model, transformers.GenerationMixin):
        given |= {"max_new_tokens": 8, "min_new_tokens": 8, "do_sample": False}
        given |= {"return_dict_in_generate": True, "output_scores": True}
        got, want = (each.generate(**given) for each in (traced, model))
        assert_close((got["sequences"], got["scores"]), (want["sequences"], want["scores"]), TOLERANCE)
    else:
        got, want = traced(**given), model(**given)
        assert type(got) is type(want), f"the result is a {type(got).__name__}"
        assert_close(got, want, TOLERANCE)
    return ts.explain(traced).compiles


def check(name):
    """The verdict on a model, and the reason for it."""
    inputs, options = MODELS[name]
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.manual_seed(0)
        model = build(name, options).eval()
        try:
            return "passed", f"{compare(model, inputs)} programs"
        except Exception as error:
            return sweep.verdict_on(error), f"{type(error).__name__}: {' '.join(str(error).split())[:600]}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="names such as '*ForCausalLM', with shell wildcards")
    patterns = parser.parse_args().patterns
    torch.set_num_threads(1)
    transformers.logging.set_verbosity_error()
    return sweep.report(sweep.verdicts(check, [n for n in MODELS if any(fnmatch.fnmatch(n, p) for p in patterns)]))


if __name__ == "__main__":
    sys.exit(main())
