"""Writes a GGUF file with the shapes of a published model and random weights, for timing.

    python tools/synth_families.py SYNTH_MODEL_PY gemma4-e4b out.gguf [--layers N]

It adds families to the benchmarks' synth_model.py, whose random blocks it uses. Types are those of a Q4_K_M file, but
for gpt-oss (MXFP4 and Q8_0) and the encoders (F16). Needs numpy only.
"""

import argparse
import runpy
import struct
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, BinaryIO

import numpy as np

# name: (GGUF type id, weights per block, bytes per block)
MORE_TYPES = {"q5_0": (6, 32, 22), "mxfp4": (39, 32, 17)}
WITHOUT_SUPERBLOCKS = {"q4_k": "q5_0", "q6_k": "q8_0"}
# name: (general.file_type, most matrices, the sensitive ones)
RECIPES = {"q4_k_m": (15, "q4_k", "q6_k"), "mxfp4": (38, "q8_0", "q8_0"), "f16": (1, "f16", "f16")}


@dataclass
class Model:
    arch: str
    layers: int
    width: int
    ffn: int
    heads: int
    kv_heads: int
    head_size: int
    vocabulary: int
    describe: Callable[["Model"], None]
    recipe: str = "q4_k_m"
    keys: dict[str, Any] = field(default_factory=dict)
    tensors: list[tuple[str, str, tuple[int, ...]]] = field(default_factory=list)
    prefix: str = ""
    is_sensitive: bool = True

    def floats(self, name: str, *dimensions: int) -> None:
        self.tensors.append((self.prefix + name, "f32", dimensions))

    def norms(self, *stems: str, size: int = 0, bias: bool = False) -> None:
        for stem in stems:
            for suffix in ("weight", "bias") if bias else ("weight",):
                self.floats(f"{stem}.{suffix}", size or self.width)

    def matrix(self, stem: str, *dimensions: int, sensitive: bool = False, bias: bool = False) -> None:
        _, usual, wide = RECIPES[self.recipe]
        kind = wide if sensitive and self.is_sensitive else usual
        if self.recipe == "mxfp4" and stem.endswith("_exps"):
            kind = "mxfp4"
        elif dimensions[0] % 256:
            kind = WITHOUT_SUPERBLOCKS.get(kind, kind)
        self.tensors.append((f"{self.prefix}{stem}.weight", kind, dimensions))
        if bias:
            self.floats(f"{stem}.bias", *dimensions[1:])

    def ends(self, tied: bool = True, last_norm: str = "output_norm") -> None:
        self.matrix("token_embd", self.width, self.vocabulary, sensitive=tied)
        self.norms(last_norm, bias=self.arch in ("gpt2", "bert", "nomic-bert"))
        if not tied:
            self.matrix("output", self.width, self.vocabulary, sensitive=True)

    def each_layer(self, describe_layer: Callable[[int], None]) -> None:
        eighth = self.layers // 8
        for i in range(self.layers):
            self.prefix = f"blk.{i}."
            self.is_sensitive = i < eighth or i >= 7 * self.layers // 8 or (i - eighth) % 3 == 2
            describe_layer(i)

    def attention(self, parts: str = "qkv", size: int = 0, kv_heads: int = 0, bias: bool = False) -> None:
        size = size or self.head_size
        queries, keys = self.heads * size, (kv_heads or self.kv_heads) * size
        if parts == "fused":
            self.matrix("attn_qkv", self.width, queries + 2 * keys, sensitive=True, bias=bias)
        for part in "" if parts == "fused" else parts:
            rows = keys if part != "q" else 2 * queries if self.arch == "qwen35moe" else queries
            self.matrix(f"attn_{part}", self.width, rows, sensitive=part == "v", bias=bias)
            if part != "v" and self.arch.startswith(("gemma", "qwen", "lfm")):
                self.norms(f"attn_{part}_norm", size=size)
        self.matrix("attn_output", queries, self.width, bias=bias)

    def network(self, *stack: int, kind: str = "", size: int = 0, gated: bool = True, bias: bool = False) -> None:
        for stem in ("gate", "up") if gated else ("up",):
            self.matrix(f"ffn_{stem}{kind}", self.width, size or self.ffn, *stack, bias=bias)
        self.matrix(f"ffn_down{kind}", size or self.ffn, self.width, *stack, sensitive=True, bias=bias)

    def router(self, count: int, used: int, size: int) -> None:
        self.keys |= {"expert_count": count, "expert_used_count": used, "expert_feed_forward_length": size}
        self.floats("ffn_gate_inp.weight", self.width, count)

    def experts(self, count: int, used: int, size: int, bias: bool = False) -> None:
        self.router(count, used, size)
        self.network(count, kind="_exps", size=size, bias=bias)

    def recurrence(self, heads: int, size: int, groups: int, state: int) -> int:
        """Returns the number of convolved channels."""
        sizes = {"conv_kernel": 4, "inner_size": heads * size, "time_step_rank": heads}
        self.keys |= {f"ssm.{key}": n for key, n in (sizes | {"state_size": state, "group_count": groups}).items()}
        channels = heads * size + 2 * groups * state
        self.floats("ssm_conv1d.weight", 4, channels)
        self.floats("ssm_dt.bias", heads)
        self.matrix("ssm_out", heads * size, self.width)
        return channels


def plain(m: Model) -> None:
    def layer(_: int) -> None:
        m.norms("attn_norm", "ffn_norm")
        m.attention()
        m.network()
        if m.arch == "gemma3":
            m.norms("post_attention_norm", "post_ffw_norm")

    keys: dict[str, dict[str, Any]] = {
        "gemma3": {"attention.sliding_window": 1024},
        "granite": {"attention.scale": 2**-7, "embedding_scale": 12.0, "residual_scale": 0.22, "logit_scale": 16.0},
        "mistral3": {"attention.temperature_scale": 0.1, "rope.scaling.yarn_log_multiplier": 1.0} | yarn(16, 16384),
    }
    m.keys |= keys.get(m.arch, {})
    m.ends(tied=m.arch != "mistral3")
    m.each_layer(layer)


def yarn(factor: float, original: int) -> dict[str, Any]:
    keys = {"type": "yarn", "factor": float(factor), "original_context_length": original}
    return {f"rope.scaling.{key}": value for key, value in keys.items()}


def gemma4(m: Model) -> None:
    has_experts = m.width == 2816
    slides = [(i + 1) % 6 != 0 and i + 1 < m.layers for i in range(m.layers)]
    shared, input_size = (0, 0) if has_experts else (max(m.layers - 24, 0), 256)
    kv_heads = [m.kv_heads if slide else 2 for slide in slides]

    def layer(i: int) -> None:
        m.norms("attn_norm", "ffn_norm", "post_attention_norm", "post_ffw_norm")
        m.attention("qk" if has_experts and not slides[i] else "qkv", 256 if slides[i] else 512, kv_heads[i])
        m.network()
        m.floats("layer_output_scale.weight", 1)
        if has_experts:
            m.norms("pre_ffw_norm_2", "post_ffw_norm_1", "post_ffw_norm_2")
            m.router(128, 8, 704)
            m.floats("ffn_gate_inp.scale", m.width)
            m.floats("ffn_down_exps.scale", 128)
            m.matrix("ffn_gate_up_exps", m.width, 2 * 704, 128)
            m.matrix("ffn_down_exps", 704, m.width, 128, sensitive=True)
        else:
            m.matrix("inp_gate", m.width, input_size)
            m.matrix("proj", input_size, m.width)
            m.norms("post_norm")

    m.keys |= dict.fromkeys(["attention.key_length_swa", "attention.value_length_swa", "rope.dimension_count_swa"], 256)
    m.keys |= {
        "attention.head_count_kv": np.array(kv_heads, np.int32),
        "attention.sliding_window": 1024 if has_experts else 512,
        "attention.sliding_window_pattern": np.array(slides),
        "attention.shared_kv_layers": shared,
        "embedding_length_per_layer_input": input_size,
        "rope.freq_base_swa": 10000.0,
        "final_logit_softcapping": 30.0,
    }
    m.ends()
    m.floats("rope_freqs.weight", 256)
    if input_size:
        m.matrix("per_layer_token_embd", input_size * m.layers, m.vocabulary, sensitive=True)
        m.tensors.append(("per_layer_model_proj.weight", "f16", (m.width, input_size * m.layers)))
        m.norms("per_layer_proj_norm", size=input_size)
    m.each_layer(layer)


def gpt_oss(m: Model) -> None:
    def layer(_: int) -> None:
        m.norms("attn_norm", "post_attention_norm")
        m.attention(bias=True)
        m.floats("attn_sinks.weight", m.heads)
        m.experts(32, 4, m.ffn, bias=True)
        m.floats("ffn_gate_inp.bias", 32)

    m.keys |= {"attention.sliding_window": 128} | yarn(32, 4096)
    m.ends(tied=False)
    m.each_layer(layer)


def phi3(m: Model) -> None:
    def layer(_: int) -> None:
        m.norms("attn_norm", "ffn_norm")
        m.attention("fused")
        m.matrix("ffn_up", m.width, 2 * m.ffn)
        m.matrix("ffn_down", m.ffn, m.width, sensitive=True)

    m.ends(tied=False)
    m.each_layer(layer)


def classic(m: Model) -> None:
    """GPT-2 and the encoders."""
    is_encoder, is_rotary = m.arch != "gpt2", m.arch == "nomic-bert"

    def layer(_: int) -> None:
        m.norms(*(("attn_output_norm", "layer_output_norm") if is_encoder else ("attn_norm", "ffn_norm")), bias=True)
        m.attention("qkv" if m.arch == "bert" else "fused", bias=not is_rotary)
        m.network(gated=is_rotary, bias=not is_rotary)

    length = {"gpt2": 1024, "bert": 512, "nomic-bert": 2048}[m.arch]
    m.keys |= {"context_length": length, "attention.layer_norm_epsilon": 1e-5}
    m.ends(last_norm="token_embd_norm" if is_encoder else "output_norm")
    if not is_rotary:
        m.floats("position_embd.weight", m.width, length)
    if is_encoder:
        m.keys |= {"attention.causal": False, "pooling_type": 1}
        m.floats("token_types.weight", m.width, 2)
    m.each_layer(layer)


def lfm2(m: Model) -> None:
    has_experts = m.arch == "lfm2moe"
    attending = (2, 6, 10, 14, 18, 21) if has_experts else (2, 5, 8, 10, 12, 14)

    def layer(i: int) -> None:
        m.norms("attn_norm", "ffn_norm")
        if i in attending:
            m.attention()
        else:
            m.floats("shortconv.conv.weight", 3, m.width)
            m.matrix("shortconv.in_proj", m.width, 3 * m.width)
            m.matrix("shortconv.out_proj", m.width, m.width)
        if has_experts and i >= 2:
            m.experts(32, 4, 1792)
            m.floats("exp_probs_b.bias", 32)
        else:
            m.network()

    kv_heads = np.array([m.kv_heads * (i in attending) for i in range(m.layers)], np.int32)
    m.keys |= {"attention.head_count_kv": kv_heads, "shortconv.l_cache": 3}
    if has_experts:
        m.keys |= {"leading_dense_block_count": 2, "expert_gating_func": 2}
    m.ends(last_norm="token_embd_norm")
    m.each_layer(layer)


def qwen35moe(m: Model) -> None:
    def layer(i: int) -> None:
        m.norms("attn_norm", "post_attention_norm")
        if i % 4 == 3:
            m.attention()
        else:
            m.matrix("attn_qkv", m.width, m.recurrence(32, 128, 16, 128), sensitive=True)
            m.matrix("attn_gate", m.width, 32 * 128)
            m.matrix("ssm_alpha", m.width, 32)
            m.matrix("ssm_beta", m.width, 32)
            m.floats("ssm_a", 32)
            m.norms("ssm_norm", size=128)
        m.experts(256, 8, m.ffn)
        m.network(kind="_shexp")
        m.floats("ffn_gate_inp_shexp.weight", m.width)

    m.keys |= {"rope.dimension_count": 64, "rope.dimension_sections": np.array([11, 11, 10, 0], np.int32)}
    m.keys |= {"full_attention_interval": 4, "expert_shared_feed_forward_length": m.ffn}
    m.ends(tied=False)
    m.each_layer(layer)


def deepseek2(m: Model) -> None:
    """With a low-rank query, which llama.cpp wants unless there are 27 layers, when there are not."""
    latent, rotated, size, rank = 512, 64, 128, 0 if m.layers in (26, 27) else 768

    def layer(i: int) -> None:
        m.norms("attn_norm", "ffn_norm")
        if rank:
            m.matrix("attn_q_a", m.width, rank)
            m.norms("attn_q_a_norm", size=rank)
        m.matrix("attn_q_b" if rank else "attn_q", rank or m.width, m.heads * (size + rotated))
        m.matrix("attn_kv_a_mqa", m.width, latent + rotated)
        m.norms("attn_kv_a_norm", size=latent)
        m.matrix("attn_k_b", size, latent, m.heads)
        m.matrix("attn_v_b", latent, size, m.heads)
        m.matrix("attn_output", m.heads * size, m.width)
        if i:
            m.experts(64, 6, 1408)
        m.network(kind="_shexp" if i else "", size=2 * 1408 if i else m.ffn)

    lengths = {"value_length": latent, "key_length_mla": size + rotated, "value_length_mla": size}
    m.keys |= {f"attention.{key}": n for key, n in (lengths | {"kv_lora_rank": latent, "q_lora_rank": rank}).items()}
    m.keys |= {"rope.dimension_count": rotated, "leading_dense_block_count": 1, "expert_shared_count": 2}
    m.keys |= {"expert_weights_scale": 1.0, "rope.scaling.yarn_log_multiplier": 0.0707} | yarn(40, 4096)
    m.ends(tied=False)
    m.each_layer(layer)


def nemotron_h(m: Model) -> None:
    pattern = "M-M-M-MM-M-M-M*-M-M-M*-M-M-M-M*-M-M-M-M*-M-MM-M-M-M-M-M-"
    pattern = pattern if m.layers == len(pattern) else ("M-M*-" * m.layers)[: m.layers]

    def layer(i: int) -> None:
        m.norms("attn_norm")
        if pattern[i] == "*":
            m.attention()
        elif pattern[i] == "-":
            m.network(gated=False)
        else:
            channels = m.recurrence(128, 80, 8, 128)
            m.matrix("ssm_in", m.width, 128 * 80 + channels + 128)
            m.floats("ssm_conv1d.bias", channels)
            m.floats("ssm_a", 1, 128)
            m.floats("ssm_d", 1, 128)
            m.floats("ssm_norm.weight", 128 * 80 // 8, 8)

    m.keys["attention.head_count_kv"] = np.array([m.kv_heads * (kind == "*") for kind in pattern], np.int32)
    m.keys["feed_forward_length"] = np.array([m.ffn * (kind == "-") for kind in pattern], np.int32)
    m.ends(tied=False)
    m.each_layer(layer)


MODELS = {
    "gemma3-4b": Model("gemma3", 34, 2560, 10240, 8, 4, 256, 262144, plain),
    "gemma3-12b": Model("gemma3", 48, 3840, 15360, 16, 8, 256, 262144, plain),
    "gemma4-e4b": Model("gemma4", 42, 2560, 10240, 8, 2, 512, 262144, gemma4),
    "gemma4-26b-a4b": Model("gemma4", 30, 2816, 2112, 16, 8, 512, 262144, gemma4),
    "gpt-oss-20b": Model("gpt-oss", 24, 2880, 2880, 64, 8, 64, 201088, gpt_oss, "mxfp4"),
    "phi3-mini": Model("phi3", 32, 3072, 8192, 32, 32, 96, 32064, phi3),
    "ministral3-8b": Model("mistral3", 34, 4096, 14336, 32, 8, 128, 131072, plain),
    "granite3-8b": Model("granite", 40, 4096, 12800, 32, 8, 128, 49159, plain),
    "smollm3-3b": Model("smollm3", 36, 2048, 11008, 16, 4, 128, 128256, plain),
    "gpt2": Model("gpt2", 12, 768, 3072, 12, 12, 64, 50257, classic),
    "lfm2-1.2b": Model("lfm2", 16, 2048, 8192, 32, 8, 64, 65536, lfm2),
    "lfm2-8b-a1b": Model("lfm2moe", 24, 2048, 7168, 32, 8, 64, 65536, lfm2),
    "qwen3.5-35b-a3b": Model("qwen35moe", 40, 2048, 512, 16, 2, 256, 248320, qwen35moe),
    "deepseek2-lite": Model("deepseek2", 27, 2048, 10944, 16, 1, 576, 102400, deepseek2),
    "nemotron-h-9b": Model("nemotron_h", 56, 4480, 15680, 40, 8, 128, 131072, nemotron_h),
    "minilm-l6": Model("bert", 6, 384, 1536, 12, 12, 32, 30522, classic, "f16"),
    "nomic-embed": Model("nomic-bert", 12, 768, 3072, 12, 12, 64, 30528, classic, "f16"),
}


def random_blocks(base: dict[str, Any], kind: str, deviation: float, rng: np.random.Generator) -> np.ndarray:
    if kind not in MORE_TYPES:
        return np.asarray(base["random_blocks"](kind, deviation, rng))
    size = MORE_TYPES[kind][2]
    blocks = rng.integers(0, 256, (base["POOL_BYTES"] // size, size), np.uint8)
    if kind == "mxfp4":
        blocks[:, 0] = 127 + round(np.log2(deviation / 2.9))
    else:
        blocks[:, :2] = (rng.choice((-1, 1), (len(blocks), 1)) * deviation / 9.2).astype("<f2").view(np.uint8)
    return blocks


def small_numbers(name: str, dimensions: tuple[int, ...], rng: np.random.Generator) -> np.ndarray | None:
    """For a tensor that is no matrix of weights."""
    if name.endswith("bias"):
        return rng.normal(0, 0.1, dimensions)
    if name.endswith("ssm_a"):
        return rng.normal(-0.6, 0.1, dimensions)
    if name.endswith("inp_shexp.weight"):
        return rng.normal(0, dimensions[0] ** -0.5, dimensions)
    if name.endswith("layer_output_scale.weight"):
        return np.full(dimensions, 0.9)
    if name.endswith(("q_norm.weight", "k_norm.weight")):  # Gemma 4 leaves the scores' scale to these
        return rng.normal(1 if dimensions[0] < 256 else 0.3, 0.03, dimensions)
    return rng.normal(1, 0.1, dimensions) if len(dimensions) == 1 or name.endswith(("ssm_d", "norm.weight")) else None


def encode(base: dict[str, Any], value: Any) -> bytes:
    if isinstance(value, bool):
        return struct.pack("<I?", 7, value)
    if isinstance(value, np.ndarray) and value.dtype == bool:
        return struct.pack("<IIQ", 9, 7, len(value)) + value.tobytes()
    return bytes(base["value"](value))


def write(base: dict[str, Any], out: BinaryIO, name: str, m: Model) -> None:
    rng, types, string = np.random.default_rng(0), base["TYPES"] | MORE_TYPES, base["string"]
    shape = base["Shape"](m.arch, m.layers, m.width, m.ffn, m.heads, m.kv_heads, m.head_size, m.vocabulary)
    pairs = base["metadata"](name, shape, "f16") | {f"{m.arch}.{key}": value for key, value in m.keys.items()}
    pairs |= {"general.file_type": RECIPES[m.recipe][0], "tokenizer.ggml.token_type_count": 2}
    pairs["tokenizer.ggml.tokens"][-1] = "<|endoftext|>"  # which llama.cpp looks up in a Phi-3
    out.write(b"GGUF" + struct.pack("<IQQ", 3, len(m.tensors), len(pairs)))
    out.writelines(string(key) + encode(base, value) for key, value in pairs.items())
    offset = 0
    for tensor, kind, dimensions in m.tensors:
        count = len(dimensions)
        out.write(string(tensor) + struct.pack(f"<I{count}QIQ", count, *dimensions, types[kind][0], offset))
        offset += int(np.prod(dimensions)) // types[kind][1] * types[kind][2]
        offset += -offset % base["ALIGNMENT"]
    pools: dict[tuple[str, int], np.ndarray] = {}
    for tensor, kind, dimensions in m.tensors:
        base["pad"](out)
        if (numbers := small_numbers(tensor, dimensions, rng)) is not None:
            out.write(numbers.astype("<f4").tobytes())
            continue
        if (kind, dimensions[0]) not in pools:
            pools[kind, dimensions[0]] = random_blocks(base, kind, dimensions[0] ** -0.5, rng)
        pool, left = pools[kind, dimensions[0]], int(np.prod(dimensions)) // types[kind][1]
        while left:
            run = pool[rng.integers(len(pool) // 2) :][:left]
            out.write(run.data)
            left -= len(run)
    base["pad"](out)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("base", metavar="SYNTH_MODEL_PY", help="the path of synth_model.py")
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("out")
    parser.add_argument("--layers", type=int, help="make only this many layers")
    arguments = parser.parse_args()
    model = MODELS[arguments.model]
    model.layers = arguments.layers or model.layers
    model.describe(model)
    with open(arguments.out, "wb") as out:
        write(runpy.run_path(arguments.base), out, arguments.model, model)


if __name__ == "__main__":
    main()
