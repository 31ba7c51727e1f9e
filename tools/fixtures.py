"""Makes tests/fixtures: for each architecture, a tiny random model built by Transformers and converted by llama.cpp.

    python tools/fixtures.py LLAMA_CPP_SOURCE [NAME ...]

Each file also holds what Transformers makes of it, in three keys: row i of `test.results` is the result for the first
`test.lengths[i]` of `test.tokens`. Only the first logits are kept.
"""

import argparse
import importlib
import json
import logging
import sys
import tempfile
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import load_file, save_file

TOKENS, KEPT_LOGITS, VOCABULARY = 80, 24, 272
TEXT_LENGTHS = [80, 37, 64, 5]
SECOND_TEXT_AT = 3
NORMAL, UNKNOWN, CONTROL, BYTE = 1, 2, 3, 6
MEAN, FIRST, LAST, RANK = 1, 2, 3, 4
ABSENT = object()


@dataclass
class Fixture:
    model_class: str
    config: dict[str, Any]
    pooling: int = 0
    published: dict[str, Any] = field(default_factory=dict)  # what published configurations say, and saved ones do not
    options: dict[str, Any] = field(default_factory=dict)  # the converter's
    seed: int = 0  # another one, if two experts' scores come so close that rounding chooses between them


def rope(kind: str = "default", **rest: Any) -> dict[str, Any]:
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 1000.0, **rest}}


def yarn(**rest: Any) -> dict[str, Any]:
    return rope("yarn", factor=8.0, original_max_position_embeddings=32, **rest)


BASE = {
    "vocab_size": VOCABULARY,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 256,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
DECODER = BASE | {"num_key_value_heads": 2, "head_dim": 16, "tie_word_embeddings": True}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
SLIDING, FULL, LINEAR = "sliding_attention", "full_attention", "linear_attention"
QWEN35 = (
    DECODER
    | rope(partial_rotary_factor=0.5, mrope_section=[2, 1, 1], mrope_interleaved=True)
    | {"linear_key_head_dim": 16, "linear_value_head_dim": 16, "linear_num_key_heads": 2, "linear_num_value_heads": 4}
    | {"num_hidden_layers": 3, "layer_types": [LINEAR, FULL, LINEAR]}
)
GEMMA4 = DECODER | {"sliding_window": 12, "global_head_dim": 32, "hidden_size_per_layer_input": 0}
PHI3 = BASE | {"num_attention_heads": 2, "num_key_value_heads": 1, "tie_word_embeddings": True}
LFM2 = DECODER | {"head_dim": 8, "num_hidden_layers": 3, "layer_types": ["conv", FULL, "conv"]}
DEEPSEEK = (
    BASE
    | {"num_key_value_heads": 4, "kv_lora_rank": 32, "qk_nope_head_dim": 32, "qk_rope_head_dim": 8, "v_head_dim": 16}
    | {"n_routed_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 32, "first_k_dense_replace": 1}
    | {"n_group": 4, "topk_group": 2, "routed_scaling_factor": 1.5, "tie_word_embeddings": True}
)
NEMOTRON = (
    DECODER
    | {"ssm_state_size": 16, "mamba_num_heads": 4, "mamba_head_dim": 16, "n_groups": 2, "chunk_size": 16}
    | {"num_hidden_layers": 4, "use_mamba_kernels": False, "tie_word_embeddings": False}
)
NOMIC_PUBLISHED = {
    "n_positions": 8192,
    "activation_function": "swiglu",
    "rotary_emb_fraction": 1.0,
    "rotary_emb_scale_base": None,
} | dict.fromkeys(
    ["causal", "qkv_proj_bias", "mlp_fc1_bias", "mlp_fc2_bias", "prenorm", "rotary_emb_interleaved"], False
)

FIXTURES = {
    "qwen35": Fixture("Qwen3_5ForCausalLM", QWEN35, published={"mtp_num_hidden_layers": 1}),
    "qwen35moe": Fixture(
        "Qwen3_5MoeForCausalLM",
        QWEN35 | EXPERTS | {"shared_expert_intermediate_size": 64},
        options={"fuse_gate_up_exps": True},
        seed=14,
    ),
    "qwen3moe": Fixture("Qwen3MoeForCausalLM", DECODER | EXPERTS | {"norm_topk_prob": True}),
    "llama-experts": Fixture(
        "MixtralForCausalLM", DECODER | {"num_local_experts": 4, "intermediate_size": 32, "tie_word_embeddings": False}
    ),
    "gemma2": Fixture(
        "Gemma2ForCausalLM",
        DECODER | {"sliding_window": 12, "query_pre_attn_scalar": 16, "attn_logit_softcapping": 2.0},
    ),
    "gemma3": Fixture(
        "Gemma3ForCausalLM",
        DECODER
        | {"num_hidden_layers": 6, "intermediate_size": 32, "sliding_window": 12, "query_pre_attn_scalar": 16}
        | {
            "rope_parameters": {
                FULL: {"rope_type": "linear", "factor": 8.0, "rope_theta": 1000.0},
                SLIDING: {"rope_type": "default", "rope_theta": 100.0},
            }
        },
    ),
    "gemma4": Fixture(
        "Gemma4ForCausalLM",
        GEMMA4
        | {"layer_types": [SLIDING, FULL], "attention_k_eq_v": True, "num_global_key_value_heads": 1}
        | {"final_logit_softcapping": 3.0},
    ),
    "gemma4-shared": Fixture(
        "Gemma4ForCausalLM",
        GEMMA4
        | {"num_hidden_layers": 4, "layer_types": [SLIDING, FULL] * 2, "num_kv_shared_layers": 2}
        | {"hidden_size_per_layer_input": 32, "vocab_size_per_layer_input": VOCABULARY}
        | {"use_double_wide_mlp": True, "intermediate_size": 32},
    ),
    "gemma4-experts": Fixture(
        "Gemma4ForCausalLM",
        GEMMA4
        | {"layer_types": [SLIDING, FULL], "enable_moe_block": True}
        | {"num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 32},
    ),
    "gpt-oss": Fixture(
        "GptOssForCausalLM",
        DECODER
        | yarn(truncate=False, beta_fast=4.0, beta_slow=0.5)
        | {"num_local_experts": 4, "num_experts_per_tok": 2, "intermediate_size": 32, "sliding_window": 12}
        | {"tie_word_embeddings": False},
    ),
    "phi3": Fixture("Phi3ForCausalLM", PHI3 | {"sliding_window": 12, "original_max_position_embeddings": 256}),
    "phi3-long": Fixture(
        "Phi3ForCausalLM",
        PHI3
        | rope("longrope", partial_rotary_factor=0.5, short_factor=[1, 1.1, 1.2, 1.3], long_factor=[1.5, 2, 4, 8])
        | {"original_max_position_embeddings": 48},
    ),
    "mistral3": Fixture(
        "Ministral3ForCausalLM", DECODER | yarn(mscale=1.0, mscale_all_dim=1.0, llama_4_scaling_beta=0.3)
    ),
    "granite": Fixture(
        "GraniteForCausalLM",
        DECODER
        | {"embedding_multiplier": 3.0, "residual_multiplier": 0.5, "attention_multiplier": 0.125}
        | {"logits_scaling": 0.5, "head_dim": 8},
    ),
    "smollm3": Fixture("SmolLM3ForCausalLM", DECODER | {"num_hidden_layers": 4, "intermediate_size": 32}),
    "gpt2": Fixture(
        "GPT2LMHeadModel",
        {"vocab_size": VOCABULARY, "n_embd": 32, "n_layer": 2, "n_head": 2, "n_positions": 128, "n_ctx": 128}
        | {"bos_token_id": 1, "eos_token_id": 2},
    ),
    "lfm2": Fixture("Lfm2ForCausalLM", LFM2 | {"block_auto_adjust_ff_dim": False}),
    "lfm2moe": Fixture("Lfm2MoeForCausalLM", LFM2 | EXPERTS | {"num_dense_layers": 1}),
    "deepseek2": Fixture(
        "DeepseekV2ForCausalLM",
        DEEPSEEK
        | yarn(mscale=0.707, mscale_all_dim=0.707)
        | {"q_lora_rank": None, "topk_method": "group_limited_greedy"},
    ),
    "deepseek2-old": Fixture(
        "DeepseekV2ForCausalLM", DEEPSEEK | {"q_lora_rank": None, "n_routed_experts": 2, "n_group": 1, "topk_group": 1}
    ),
    "deepseek2-v3": Fixture(
        "DeepseekV3ForCausalLM",
        DEEPSEEK | yarn(mscale=1.0, mscale_all_dim=1.0) | {"q_lora_rank": 32},
        published={"scoring_func": "sigmoid"},
    ),
    "nemotron_h": Fixture(
        "NemotronHForCausalLM",
        NEMOTRON | {"hybrid_override_pattern": "M*M-"},
        published={"hybrid_override_pattern": "M*M-", "num_hidden_layers": 4}
        | dict.fromkeys(["num_experts_per_tok", "n_routed_experts", "layers_block_type"], ABSENT),
    ),
    "nemotron_h_moe": Fixture(
        "NemotronHForCausalLM",
        NEMOTRON
        | {"hybrid_override_pattern": "ME*E", "n_routed_experts": 4, "moe_intermediate_size": 32}
        | {"moe_shared_expert_intermediate_size": 64, "routed_scaling_factor": 1.5},
    ),
    "bert-mean": Fixture("BertModel", BASE, MEAN),
    "bert-first": Fixture("BertModel", BASE | {"num_hidden_layers": 1}, FIRST),
    "bert-rank": Fixture("BertForSequenceClassification", BASE | {"num_labels": 1}, RANK),
    "nomic-bert": Fixture("NomicBertModel", BASE | rope(), MEAN, NOMIC_PUBLISHED),
    "qwen3-last": Fixture("Qwen3ForCausalLM", DECODER, LAST),
    "qwen3-rank": Fixture("Qwen3ForCausalLM", DECODER, RANK),
}
DRAFT_NORMS = ["norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden"]
YES, NO = 260, 261  # a decoder ranks by these two tokens' logits


def random_weights(name: str, like: torch.Tensor, is_centred: bool) -> torch.Tensor:
    """Nothing is left at 0 or 1, where it could hide a fault. `is_centred`: if this is a norm, the model adds 1."""
    noise = torch.randn(like.shape)
    if like.dim() == 1 or name.endswith("bias"):
        is_factor = not is_centred and not name.endswith(("bias", "A_log", "sinks"))
        return 1 + 0.2 * noise if is_factor else 0.3 * noise
    if name.endswith(("conv1d.weight", "conv.weight")):
        return 0.6 * noise
    return noise * (0.25 if "q_proj" in name else 0.18)


def build(name: str, fixture: Fixture) -> Any:
    model_class = getattr(transformers, fixture.model_class)
    config = model_class.config_class(**json.loads(json.dumps(fixture.config)), attn_implementation="eager")
    model = model_class(config).eval()
    for key, tensor in model.state_dict().items():
        weights = random_weights(key, tensor, is_centred=not tensor.any())
        if name == "gpt-oss" and key.endswith("_proj"):
            weights *= 4 if "gate_up" in key else 0.1  # so that some values reach the clamp
        tensor.copy_(weights.half())
    return model


def result(model: Any, pooling: int, tokens: torch.Tensor) -> Any:
    is_encoder = not hasattr(model, "lm_head")
    if pooling == RANK and is_encoder:
        types = (torch.arange(len(tokens)) >= SECOND_TEXT_AT).long()
        return model(tokens[None], token_type_ids=types[None]).logits[0]
    if pooling in (0, RANK):
        logits = model(tokens[None], use_cache=False).logits[0, -1]
        return logits[[YES, NO]] if pooling else logits[:KEPT_LOGITS]
    states = model.base_model(tokens[None]).last_hidden_state[0]
    return {MEAN: states.mean(0), FIRST: states[0], LAST: states[-1]}[pooling]


def add_vocabulary(writer: Any, is_encoder: bool) -> None:
    if is_encoder:
        characters = [chr(c) for c in range(33, 127) if not chr(c).isupper()]
        tokens = ["[PAD]", "[CLS]", "[SEP]", "[UNK]"] + ["\u2581" + c for c in characters] + characters
        types = [CONTROL] * 4
        writer.add_token_type_count(2)
        writer.add_sep_token_id(2)
        writer.add_unk_token_id(3)
    else:
        tokens = ["<unk>", "<s>", "</s>"] + [f"<0x{byte:02X}>" for byte in range(256)] + ["\u2581", "yes", "no"]
        types = [UNKNOWN, CONTROL, CONTROL] + [BYTE] * 256
        writer.add_token_scores([0.0] * VOCABULARY)
    writer.add_tokenizer_model("bert" if is_encoder else "llama")
    writer.add_token_list(tokens + [f"t{i}" for i in range(len(tokens), VOCABULARY)])
    writer.add_token_types(types + [NORMAL] * (VOCABULARY - len(types)))
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)


def subclass(base: Any, **members: Any) -> Any:
    return type(base.__name__, (base,), {"model_arch": base.model_arch, **members})


def save(model: Any, fixture: Fixture, folder: Path) -> None:
    model.save_pretrained(folder)
    config = json.loads((folder / "config.json").read_text()) | fixture.published
    config = {key: value for key, value in config.items() if value is not ABSENT}
    (folder / "config.json").write_text(json.dumps(config))
    tokenizer = {"model": {"type": "WordPiece", "vocab": [""] * VOCABULARY}, "added_tokens": []}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    # The converter drops BERT's pooler under its own name.
    weights = folder / "model.safetensors"
    tensors = {key.replace("bert.pooler", "classifier"): tensor for key, tensor in load_file(weights).items()}
    if config.get("mtp_num_hidden_layers"):  # Transformers has no draft block, and checkpoints do
        width, layer = config["hidden_size"], "model.layers.1."
        tensors |= {key.replace(layer, "mtp.layers.0."): t.clone() for key, t in tensors.items() if layer in key}
        tensors |= {f"mtp.{stem}.weight": torch.ones(width) for stem in DRAFT_NORMS}
        tensors["mtp.fc.weight"] = torch.ones(width, 2 * width)
    save_file(tensors, weights)


def old_deepseek_converter(base: Any) -> Any:
    """As converters were until April 2025, which wrote most published files of DeepSeek-V2."""

    def modify_tensors(converter: Any, tensor: torch.Tensor, name: str, layer: int | None) -> Any:
        is_expansion = name.endswith("kv_b_proj.weight")
        if is_expansion:
            return [(converter.map_tensor_name(name), tensor)]
        return base.modify_tensors(converter, tensor, name, layer)

    def set_gguf_parameters(converter: Any) -> None:
        base.set_gguf_parameters(converter)
        keys, prefix = converter.gguf_writer.kv_data[0], "deepseek2.attention."
        keys[prefix + "head_count_kv"] = keys[prefix + "head_count"]
        for name in ("key_length", "value_length"):
            keys[prefix + name] = keys.pop(f"{prefix}{name}_mla")

    return subclass(base, modify_tensors=modify_tensors, set_gguf_parameters=set_gguf_parameters)


def make(name: str, fixture: Fixture, path: Path) -> None:
    conversion, gguf = importlib.import_module("conversion"), importlib.import_module("gguf")
    torch.manual_seed(zlib.crc32(name.encode()) + fixture.seed)
    model = build(name, fixture)
    tokens = torch.randint(4, VOCABULARY, (TOKENS,))
    lengths = TEXT_LENGTHS if fixture.pooling else list(range(1, TOKENS + 1))
    results = torch.cat([result(model, fixture.pooling, tokens[:length]) for length in lengths])
    is_encoder = "Bert" in fixture.model_class

    def set_vocab(converter: Any) -> None:
        writer = converter.gguf_writer
        add_vocabulary(writer, is_encoder)
        if fixture.pooling:
            writer.add_pooling_type(gguf.PoolingType(fixture.pooling))
        writer.add_array("test.tokens", tokens.tolist())
        writer.add_array("test.lengths", lengths)
        writer.add_array("test.results", results.tolist())

    base = conversion.get_model_class(fixture.model_class)
    base = old_deepseek_converter(base) if name == "deepseek2-old" else getattr(base, "Ministral3Model", base)
    converter_class = subclass(base, set_vocab=set_vocab, no_mtp="mtp_num_hidden_layers" not in fixture.published)
    with tempfile.TemporaryDirectory() as folder:
        save(model, fixture, Path(folder))
        file_type = gguf.LlamaFileType.MOSTLY_F16
        options = fixture.options | {"eager": True, "model_name": name}
        if ABSENT in fixture.published.values():  # or the converter has Transformers fill them in
            options["hparams"] = json.loads((Path(folder) / "config.json").read_text())
        converter = converter_class(Path(folder), file_type, path, **options)
        if fixture.pooling == RANK and not is_encoder:
            vars(converter).update(is_rerank=True, is_tied_embeddings=True, token_true_id=YES, token_false_id=NO)
        converter.write()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source", type=Path, help="llama.cpp's source tree")
    parser.add_argument("names", nargs="*", help="the fixtures to make; all by default")
    arguments = parser.parse_args()
    sys.path[:0] = [str(arguments.source), str(arguments.source / "gguf-py")]
    logging.disable(logging.WARNING)
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    for name in arguments.names or FIXTURES:
        make(name, FIXTURES[name], Path(__file__).parent.parent / "tests" / "fixtures" / f"{name}.gguf")


if __name__ == "__main__":
    main()
