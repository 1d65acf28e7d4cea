"""From raw model output to reasoning, content and calls. No I/O."""
