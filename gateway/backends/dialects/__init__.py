"""One small dialect for each kind of model server."""

from gateway.backends.dialects.generic import Dialect
from gateway.backends.dialects.llama import LlamaServer
from gateway.backends.dialects.megatron import Megatron
from gateway.backends.dialects.sglang import SGLang
from gateway.backends.dialects.vllm import VLLM

__all__ = ["DIALECTS", "Dialect", "recognize"]

DIALECTS = {dialect.kind: dialect for dialect in (Dialect(), VLLM(), LlamaServer(), SGLang(), Megatron())}


def recognize(owned_by: object) -> Dialect:
    """Find the dialect by what `/v1/models` says of a model's owner."""
    return next((found for found in DIALECTS.values() if found.owner == owned_by), DIALECTS["generic"])
