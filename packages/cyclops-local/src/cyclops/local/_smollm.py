"""SmolLM2's safetensors as a Q8_0 GGUF file."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

Json = dict[str, Any]

_VOCABULARY_SIZE = 49152
_NUMPY_TYPES = {"BF16": "<u2", "F16": "<f2", "F32": "<f4"}


def supports_config(config: Json) -> bool:
    return (
        config.get("model_type") == "llama"
        and config.get("vocab_size") == _VOCABULARY_SIZE
        and "rope_theta" in config
        and not config.get("rope_scaling")
        and not config.get("quantization_config")
    )


def supports_tokenizer(tokenizer: Json) -> bool:
    """llama.cpp knows pre-tokenizers by name, and a wrong one garbles text without an error."""
    steps = (tokenizer.get("pre_tokenizer") or {}).get("pretokenizers", ())
    return [step["type"] for step in steps] == ["Digits", "ByteLevel"]


def convert(weights: Path, config: Json, tokenizer: Json, template: str, target: Path) -> None:
    writer = gguf.GGUFWriter(target, "llama")
    try:
        _add_sizes(writer, config)
        _add_tokenizer(writer, config, tokenizer)
        writer.add_chat_template(template)
        _add_tensors(writer, config, weights)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
    finally:
        writer.close()
    with target.open("rb+") as written:  # On disk before it is renamed, in case power fails.
        os.fsync(written.fileno())


def _add_sizes(writer: gguf.GGUFWriter, config: Json) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])


def _add_tokenizer(writer: gguf.GGUFWriter, config: Json, tokenizer: Json) -> None:
    added = tokenizer["added_tokens"]
    texts = {number: text for text, number in tokenizer["model"]["vocab"].items()}
    texts |= {token["id"]: token["content"] for token in added}
    special = {token["id"] for token in added if token["special"]}
    numbers, kinds = range(config["vocab_size"]), gguf.TokenType
    merges = tokenizer["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([texts[number] for number in numbers])
    writer.add_token_types([kinds.CONTROL if n in special else kinds.NORMAL for n in numbers])
    writer.add_token_merges([each if isinstance(each, str) else " ".join(each) for each in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)


def _add_tensors(writer: gguf.GGUFWriter, config: Json, weights: Path) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    q8 = gguf.GGMLQuantizationType.Q8_0
    for name, values in _read_tensors(weights):
        gguf_name = names.get_name(name, try_suffixes=(".weight", ".bias"))
        if gguf_name is None:
            raise ValueError(f"its tensor {name} is not one of SmolLM2's")
        if count := heads.get(name.split(".")[-2]):
            # Each head's rotary pairs are stored as two halves; llama.cpp wants them interleaved.
            halves = values.reshape(count, 2, -1, *values.shape[1:])
            values = halves.swapaxes(1, 2).reshape(values.shape)
        if values.ndim == 1:
            writer.add_tensor(gguf_name, values)
        else:
            writer.add_tensor(gguf_name, gguf.quantize(values, q8), raw_dtype=q8)


def _read_tensors(path: Path) -> Iterator[tuple[str, NDArray[np.float32]]]:
    """Read here because the safetensors library needs torch for BF16, which numpy lacks."""
    with path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        base = file.tell()
        header.pop("__metadata__", None)
        for name, entry in header.items():
            start, end = entry["data_offsets"]
            file.seek(base + start)
            values = np.frombuffer(file.read(end - start), _NUMPY_TYPES[entry["dtype"]])
            if entry["dtype"] == "BF16":
                values = (values.astype(np.uint32) << 16).view(np.float32)
            yield name, values.astype(np.float32, copy=False).reshape(entry["shape"])
