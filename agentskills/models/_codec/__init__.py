"""The one wire format: OpenAI's chat completions, which litellm speaks for every provider."""
