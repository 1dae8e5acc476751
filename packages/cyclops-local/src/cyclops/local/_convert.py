"""Writes safetensors as a Q8_0 GGUF file, a few rows at a time, so that memory stays small."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import gguf
import numpy as np

from cyclops.local._families import Family, Json
from cyclops.local._safetensors import Tensor, list_tensors
from cyclops.toolkit._addons import flush_to_disk

_ROWS_AT_ONCE = 128
_Q8_0, _F32 = gguf.GGMLQuantizationType.Q8_0, gguf.GGMLQuantizationType.F32


@dataclass(frozen=True, kw_only=True)
class Checkpoint:
    """The files of a downloaded model."""

    family: Family
    config: Json
    tokenizer: Json
    template: str
    shards: Sequence[Path]


class _OutputTensor(NamedTuple):
    name: str
    source: Tensor
    rotary_heads: int | None
    """For a query or key projection, its number of attention heads."""

    @property
    def type(self) -> gguf.GGMLQuantizationType:
        return _F32 if len(self.source.shape) == 1 else _Q8_0

    @property
    def byte_count(self) -> int:
        block_values, block_bytes = gguf.GGML_QUANT_SIZES[self.type]
        return self.source.size // block_values * block_bytes


class Conversion:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        self._tensors = list(_output_tensors(checkpoint))
        self.byte_count = sum(tensor.byte_count for tensor in self._tensors)

    def write(self, target: Path, on_progress: Callable[[int], object]) -> None:
        """`on_progress` is given each number of bytes written, which add up to `byte_count`."""
        self._write_header(target)
        # The library's writer is not used, because it takes only whole tensors.
        with target.open("ab") as file:
            for tensor in self._tensors:
                file.write(bytes(-file.tell() % gguf.GGUF_DEFAULT_ALIGNMENT))
                for part in _encode(tensor):
                    on_progress(file.write(part))
            file.write(bytes(-file.tell() % gguf.GGUF_DEFAULT_ALIGNMENT))
            flush_to_disk(file)  # It must be on disk before it is renamed, in case power fails.

    def _write_header(self, target: Path) -> None:
        checkpoint = self._checkpoint
        writer = gguf.GGUFWriter(target, gguf.MODEL_ARCH_NAMES[checkpoint.family.architecture])
        try:
            _add_sizes(writer, checkpoint.config)
            if checkpoint.family.architecture == gguf.MODEL_ARCH.GRANITE:
                _add_granite_scales(writer, checkpoint.config)
            _add_tokenizer(writer, checkpoint)
            writer.add_chat_template(checkpoint.template)
            for tensor in self._tensors:
                writer.add_tensor_info(
                    tensor.name, tensor.source.shape, np.dtype("f4"), tensor.byte_count, tensor.type
                )
            writer.write_header_to_file()
            writer.write_kv_data_to_file()
            writer.write_ti_data_to_file()
        finally:
            writer.close()


def _add_sizes(writer: gguf.GGUFWriter, config: Json) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(
        config.get("shared_intermediate_size") or config["intermediate_size"]
    )
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])


def _add_granite_scales(writer: gguf.GGUFWriter, config: Json) -> None:
    writer.add_vocab_size(config["vocab_size"])
    writer.add_attention_scale(config["attention_multiplier"])
    writer.add_embedding_scale(config["embedding_multiplier"])
    writer.add_residual_scale(config["residual_multiplier"])
    writer.add_logit_scale(config["logits_scaling"])


def _add_tokenizer(writer: gguf.GGUFWriter, checkpoint: Checkpoint) -> None:
    config, tokenizer, kinds = checkpoint.config, checkpoint.tokenizer, gguf.TokenType
    added = tokenizer["added_tokens"]
    texts = {number: text for text, number in tokenizer["model"]["vocab"].items()}
    texts |= {token["id"]: token["content"] for token in added}
    # A control token is left out of the reply's text, so <tool_call> must not be one.
    types = {
        token["id"]: kinds.CONTROL if token["special"] else kinds.USER_DEFINED for token in added
    }
    numbers, merges = range(config["vocab_size"]), tokenizer["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(checkpoint.family.pre_tokenizer)
    writer.add_token_list([texts[number] for number in numbers])
    writer.add_token_types([types.get(number, kinds.NORMAL) for number in numbers])
    writer.add_token_merges(
        [merge if isinstance(merge, str) else " ".join(merge) for merge in merges]
    )
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)


def _output_tensors(checkpoint: Checkpoint) -> Iterator[_OutputTensor]:
    config, family = checkpoint.config, checkpoint.family
    names = gguf.get_tensor_name_map(family.architecture, config["num_hidden_layers"])
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, tensor in _tensors_with_llama_names(checkpoint.shards):
        gguf_name = names.get_name(name, try_suffixes=(".weight", ".bias"))
        if gguf_name is None:
            raise ValueError(f"{family.name} has no tensor {name}")
        yield _OutputTensor(gguf_name, tensor, heads.get(name.split(".")[-2]))


def _tensors_with_llama_names(shards: Sequence[Path]) -> Iterator[tuple[str, Tensor]]:
    """Granite stacks the gate and up projections in one tensor, and has its own name for down."""
    for shard in shards:
        for name, tensor in list_tensors(shard).items():
            if "shared_mlp.input_linear" in name:
                gate, up = tensor.split(tensor.shape[0] // 2)
                yield name.replace("shared_mlp.input_linear", "mlp.gate_proj"), gate
                yield name.replace("shared_mlp.input_linear", "mlp.up_proj"), up
            else:
                yield name.replace("shared_mlp.output_linear", "mlp.down_proj"), tensor


def _encode(tensor: _OutputTensor) -> Iterator[bytes]:
    source, heads = tensor.source, tensor.rotary_heads
    for part in source.split(source.shape[0] // heads if heads else _ROWS_AT_ONCE):
        values = part.read()
        if heads:
            # A head's rotary pairs are stored as two halves; llama.cpp wants them interleaved.
            values = values.reshape(2, -1, *part.shape[1:]).swapaxes(0, 1).reshape(part.shape)
        yield gguf.quantize(values, tensor.type).tobytes()
