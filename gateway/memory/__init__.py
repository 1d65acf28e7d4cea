"""Remembers turns for `--remember`: the key under which a reply is filed, and the stores."""
