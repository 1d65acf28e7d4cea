"""turngate: safe prompts, parsed replies and guarded tool calls for self-hosted models."""
