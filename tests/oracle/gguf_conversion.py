"""Writes a folder as GGUF, with the gguf package's own names for keys and tensors."""

import json

import gguf
import numpy as np
import torch
from gguf import GGMLQuantizationType as Type
from small_models import pair_neighbours

ARCHITECTURES = {"mistral": "llama", "gemma3_text": "gemma3"}


def write_shape(writer, config, head_dim):
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(head_dim)
    writer.add_value_length(head_dim)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    if getattr(config, "sliding_window", None):
        writer.add_sliding_window(config.sliding_window)


def write_rope(writer, model, head_dim):
    rope = model.config.rope_parameters
    if "sliding_attention" in rope:
        writer.add_rope_freq_base_swa(rope["sliding_attention"]["rope_theta"])
        rope = rope["full_attention"]
    writer.add_rope_freq_base(rope["rope_theta"])
    writer.add_rope_dimension_count(int(head_dim * rope.get("partial_rotary_factor", 1)))
    if rope["rope_type"] in ("linear", "yarn"):
        writer.add_rope_scaling_type(gguf.RopeScalingType(rope["rope_type"]))
        writer.add_rope_scaling_factor(rope["factor"])
    for key, write in {
        "original_max_position_embeddings": writer.add_rope_scaling_orig_ctx_len,
        "beta_fast": writer.add_rope_scaling_yarn_beta_fast,
        "beta_slow": writer.add_rope_scaling_yarn_beta_slow,
        "attention_factor": writer.add_rope_scaling_yarn_attn_factor,
    }.items():
        if key in rope:
            write(rope[key])
    if rope["rope_type"] == "llama3":
        plain = rope["rope_theta"] ** -(torch.arange(0, head_dim, 2) / head_dim)
        writer.add_tensor("rope_freqs.weight", (plain / model.model.rotary_emb.inv_freq).numpy())
    if rope["rope_type"] == "longrope":
        writer.add_rope_scaling_attn_factors(model.model.rotary_emb.attention_scaling)
        for kind in ("short", "long"):
            writer.add_tensor(f"rope_factors_{kind}.weight", np.float32(rope[f"{kind}_factor"]))


def write_smollm_tokenizer(writer, tokenizer):
    ids = range(len(tokenizer))
    control = tokenizer.added_tokens_decoder
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokenizer.convert_ids_to_tokens(ids))
    kinds = gguf.TokenType
    writer.add_token_types([kinds.CONTROL if n in control else kinds.NORMAL for n in ids])
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_bos_token_id(tokenizer.bos_token_id)
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_add_bos_token(False)


def write_gguf(model, path, stored_as=None, tokenizer=None, **writer_options):
    """`stored_as` gives a type and its bytes for some of the model's tensor names."""
    config = model.config
    architecture = ARCHITECTURES.get(config.model_type, config.model_type)
    writer = gguf.GGUFWriter(path, architecture, **writer_options)
    head_dim = model.model.layers[0].self_attn.head_dim
    write_shape(writer, config, head_dim)
    write_rope(writer, model, head_dim)
    if tokenizer:
        write_smollm_tokenizer(writer, tokenizer)

    number = next(n for n, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture)
    names = gguf.get_tensor_name_map(number, config.num_hidden_layers)
    for name, parameter in model.named_parameters():
        kind, data = (stored_as or {}).get(name, (Type.F32, parameter.detach().numpy()))
        if architecture == "llama" and name.endswith(("q_proj.weight", "k_proj.weight")):
            data = pair_neighbours(data, head_dim)
        if architecture == "gemma3" and name.endswith("norm.weight"):
            data = data + 1
        writer.add_tensor(names.get_name(name, (".weight", ".bias")), data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
