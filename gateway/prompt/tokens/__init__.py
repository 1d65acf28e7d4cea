"""Token mode: a conversation to ids, with text kept as text and sampled ids kept as they were."""
