"""The model that is used when none is named, and the notice that says so."""

import os

DEFAULT_MODEL = "local/ibm-granite/granite-4.0-350m"
# Sessions that were saved with no model in their options ran on this one.
FORMER_DEFAULT_MODEL = "local/HuggingFaceTB/SmolLM2-360M-Instruct"
# Without this, the default model calls a tool for more questions that need none. Telling it not to
# call tools has the opposite effect.
DEFAULT_MODEL_PROMPT = (
    "You are a knowledgeable assistant. You explain things, write, translate and answer questions "
    "of fact yourself."
)
DEFAULT_MODEL_DOCUMENTS_PROMPT = (
    "You answer questions from the user's documents. Always call document_search first. End your "
    "answer with the number of the passage that you used, in square brackets."
)
_LARGER_LOCAL_MODEL = "local/HuggingFaceTB/SmolLM3-3B"

_MODEL_FOR_KEY = {
    "OPENAI_API_KEY": "openai/gpt-5.4-mini",
    "ANTHROPIC_API_KEY": "anthropic/claude-haiku-4-5",
    "GEMINI_API_KEY": "gemini/gemini-flash-latest",
    "CEREBRAS_API_KEY": "cerebras/gpt-oss-120b",
    "DEEPINFRA_API_KEY": "deepinfra/openai/gpt-oss-120b",
    "DEEPSEEK_API_KEY": "deepseek/deepseek-v4-flash",
    "FIREWORKS_AI_API_KEY": "fireworks_ai/accounts/fireworks/routers/kimi-latest",
    "GROQ_API_KEY": "groq/openai/gpt-oss-120b",
    "MISTRAL_API_KEY": "mistral/mistral-small-latest",
    "MOONSHOT_API_KEY": "moonshot/kimi-k3",
    "OPENROUTER_API_KEY": "openrouter/deepseek/deepseek-v4-flash",
    "TOGETHERAI_API_KEY": "together_ai/openai/gpt-oss-120b",
    "XAI_API_KEY": "xai/grok-4.7-latest",
}


def suggested_models() -> list[str]:
    keyed = [model for variable, model in _MODEL_FOR_KEY.items() if os.environ.get(variable)]
    return [*keyed, DEFAULT_MODEL, _LARGER_LOCAL_MODEL]


def default_model_notice() -> list[str]:
    """Name the default model. A key that is set is only mentioned, as using it costs money."""
    offers = [
        f"{variable} is set: --model {model} would use it, at the provider's prices."
        for variable, model in _MODEL_FOR_KEY.items()
        if os.environ.get(variable, "").strip()
    ]
    return [
        "Using Granite 4.0 350M, a small local model that makes mistakes.",
        *(offers or ["For real work, choose a larger model with --model PROVIDER/NAME."]),
    ]
