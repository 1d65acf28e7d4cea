"""Structural tags in GBNF, the language of llama.cpp's grammars."""
