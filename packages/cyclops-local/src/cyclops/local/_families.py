"""The families of models whose safetensors can be converted, and how each is recognised."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gguf

Json = dict[str, Any]

_GPT4_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


@dataclass(frozen=True, kw_only=True)
class Family:
    name: str
    architecture: gguf.MODEL_ARCH
    matches_config: Callable[[Json], bool]
    pre_tokenizer: str
    """llama.cpp's name for `pre_tokenizer_steps`."""
    pre_tokenizer_steps: tuple[str, ...]
    own_template: str | None = None
    """A file of this package that replaces the repository's chat template."""

    def matches_tokenizer(self, tokenizer: Json) -> bool:
        """Whether this is the family's tokenizer. With another, llama.cpp garbles text."""
        steps = (tokenizer.get("pre_tokenizer") or {}).get("pretokenizers", ())
        found = tuple(step.get("pattern", {}).get("Regex", step["type"]) for step in steps)
        return found == self.pre_tokenizer_steps


def _is_smollm2(config: Json) -> bool:
    return config.get("model_type") == "llama" and config.get("vocab_size") == 49152


def _is_smollm3(config: Json) -> bool:
    """Whether every fourth layer has no position encoding, as llama.cpp assumes for SmolLM3."""
    return (
        config.get("model_type") == "smollm3"
        and config.get("no_rope_layer_interval") == 4
        and not config.get("use_sliding_window")
    )


def _is_dense_granite(config: Json) -> bool:
    """Whether it is Granite with no Mamba layers or experts. Hybrids have the same type."""
    return (
        config.get("model_type") == "granitemoehybrid"
        and set(config.get("layer_types") or ()) == {"attention"}
        and config.get("position_embedding_type") == "rope"
        and not config.get("num_local_experts")
    )


FAMILIES = (
    Family(
        name="Granite 4.0 (not hybrid)",
        architecture=gguf.MODEL_ARCH.GRANITE,
        matches_config=_is_dense_granite,
        pre_tokenizer="dbrx",
        pre_tokenizer_steps=(_GPT4_WORDS, "ByteLevel"),
    ),
    Family(
        name="SmolLM2",
        architecture=gguf.MODEL_ARCH.LLAMA,
        matches_config=_is_smollm2,
        pre_tokenizer="smollm",
        pre_tokenizer_steps=("Digits", "ByteLevel"),
    ),
    Family(
        name="SmolLM3",
        architecture=gguf.MODEL_ARCH.SMOLLM3,
        matches_config=_is_smollm3,
        pre_tokenizer="smaug-bpe",
        pre_tokenizer_steps=(_GPT4_WORDS, "ByteLevel"),
        # The repository's template drops earlier tool calls, and thinks unless told not to.
        own_template="smollm3.jinja",
    ),
)


def find_family(config: Json) -> Family | None:
    if "rope_theta" not in config or config.get("rope_scaling"):
        return None
    if config.get("quantization_config"):
        return None
    return next((family for family in FAMILIES if family.matches_config(config)), None)
