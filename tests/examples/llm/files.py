"""Makes models with transformers, and writes them as the gguf package and llama.cpp would."""

import json

import gguf
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import LlamaConfig, LlamaForCausalLM

TEMPLATE = "{% for m in messages %}<s>{{ m.role }}: {{ m.content }}</s>{% endfor %}<s>assistant:"
LLAMA_3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 5000.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}


def random_llama(heads=16):
    """With 16 heads it is just wide enough for the kernels that real models use."""
    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=1024,
        hidden_size=64 * heads,
        intermediate_size=80 * heads,
        num_hidden_layers=2,
        num_attention_heads=heads,
        num_key_value_heads=max(heads // 4, 1),
        max_position_embeddings=512,
        rope_parameters=dict(LLAMA_3_ROPE),
        initializer_range=0.16 / heads**0.5,
        bos_token_id=0,
        eos_token_id=1,
    )
    model = LlamaForCausalLM(config).eval().requires_grad_(False)
    for weight in model.parameters():
        if weight.ndim == 1:
            weight.uniform_(0.5, 1.5)
    return model


def write_folder(folder, model):
    """In shards if it is wide, with a tokenizer that has a token for each byte."""
    model.save_pretrained(folder, max_shard_size="20MB")
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        special_tokens=["<s>", "</s>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(map(str, range(900)), trainer)
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "chat_template.jinja").write_text(TEMPLATE)


def write_gguf(path, model, folder, kind_of, architecture="llama", fields=None, split=0):
    """`kind_of` gives the format of a matrix by its name. `folder` has the tokenizer."""
    config, writer = model.config, gguf.GGUFWriter(path, architecture, split_max_tensors=split)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(base := config.rope_parameters["rope_theta"])
    add_tokenizer(writer, json.loads((folder / "tokenizer.json").read_bytes()), config)
    for key, value in ({"tokenizer.chat_template": TEMPLATE} | (fields or {})).items():
        writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    if config.rope_parameters["rope_type"] == "llama3":
        unscaled = base ** -(torch.arange(0, config.head_dim, 2) / config.head_dim)
        writer.add_tensor("rope_freqs.weight", (unscaled / model.model.rotary_emb.inv_freq).numpy())
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for key, weight in model.named_parameters():
        name = names.get_name(key, try_suffixes=[".weight"])
        if "attn_q" in name or "attn_k" in name:
            weight = (
                weight.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2).flatten(0, 2)
            )
        kind = gguf.GGMLQuantizationType[kind_of(name) if weight.ndim > 1 else "F32"]
        writer.add_tensor(name, gguf.quantize(weight.detach().numpy(), kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def add_tokenizer(writer, description, config):
    ids, merges = description["model"]["vocab"], description["model"]["merges"]
    special = {token["id"] for token in description["added_tokens"]}
    kinds = gguf.TokenType.NORMAL, gguf.TokenType.CONTROL
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm" if "Digits" in str(description["pre_tokenizer"]) else "gpt-2")
    writer.add_token_list(sorted(ids, key=ids.get))
    writer.add_token_types([int(kinds[index in special]) for index in range(len(ids))])
    writer.add_token_merges([one if isinstance(one, str) else " ".join(one) for one in merges])
    writer.add_bos_token_id(config.bos_token_id)
    writer.add_eos_token_id(config.eos_token_id)
