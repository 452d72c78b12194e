"""One adapter per API. They run on vLLM's finished JSON, so its parsers never mistake a refusal for model output."""
