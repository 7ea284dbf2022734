"""A prefix-matching cache for LLM calls."""
