"""Small tokenizers and short ways to write conversations, for the tests of prompts."""

import json
import re
from datetime import datetime
from functools import cache

import tokenizers
from tokenizers import decoders, models, pre_tokenizers, trainers

from gateway.prompt.clean import clean
from gateway.prompt.repairs.quirks import probe_quirks
from gateway.prompt.template import ChatTemplate
from gateway.prompt.tokens.encode import PromptEncoder
from gateway.prompt.tokens.tokenizer import AddedToken, Tokenizer
from gateway.request import ChatRequest

NOW = datetime(2031, 2, 3, 4, 5, 6)
# What looks like a special token in a template's source.
MARKER = re.compile(
    r"<\|[\w\"]+\|?>|<\w+\|>|<｜[\w▁]+｜>|｜DSML｜|</?seed:\w+>|<sop>|\[gMASK\]|\[/?[A-Z][A-Z_]{2,}\]"
    r"|</?(?:think|tool_call|tool_response|arg_key|arg_value)>"
)
_CORPUS = [
    "system user assistant tool\n\nWhen is high water in Brest? High water is at noon, and low water at six.",
    '{"name": "get_tide", "arguments": {"port": "Brest"}} <|> </> the of to you your flight    \n\n',
]


@cache
def definition(kind="bytes"):
    """The text of a tokenizer.json with a few merges: byte-level, or SentencePiece's kind ("metaspace")."""
    tokenizer = tokenizers.Tokenizer(models.BPE(byte_fallback=kind == "metaspace"))
    if kind == "bytes":
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.decoder = decoders.ByteLevel()
        trainer = trainers.BpeTrainer(
            initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), show_progress=False
        )
    else:
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
        steps = [
            decoders.Replace("▁", " "),
            decoders.ByteFallback(),
            decoders.Fuse(),
            decoders.Strip(" ", 1, 0),
        ]
        tokenizer.decoder = decoders.Sequence(steps)
        trainer = trainers.BpeTrainer(show_progress=False)
    tokenizer.train_from_iterator(_CORPUS, trainer)
    data = json.loads(tokenizer.to_str())
    if kind == "metaspace":
        vocab = data["model"]["vocab"]
        vocab |= {f"<0x{byte:02X}>": len(vocab) + byte for byte in range(256)}
    return json.dumps(data)


def make_tokenizer(special=(), ordinary=(), kind="bytes"):
    added = [token if isinstance(token, AddedToken) else AddedToken(token) for token in special]
    return Tokenizer(definition(kind), added + [AddedToken(token, special=False) for token in ordinary])


def make_encoder(source, tokenizer, ends=(), variables=None, **options):
    template = ChatTemplate(source, variables or {}, now=lambda: NOW)
    end_ids = frozenset(map(tokenizer.token_id, ends))
    return PromptEncoder(template, tokenizer, probe_quirks(template.render), end_ids, **options)


def special_ids(tokenizer, ids):
    return [n for n in ids if n in tokenizer.added_tokens and tokenizer.added_tokens[n].special]


def conversation(*messages, tools=None, **options):
    return clean(
        ChatRequest.read({"messages": list(messages), "tools": tools, "chat_template_kwargs": options})
    )


def system(text):
    return {"role": "system", "content": text}


def user(text):
    return {"role": "user", "content": text}


def assistant(text="", *calls, **fields):
    return {"role": "assistant", "content": text, **({"tool_calls": list(calls)} if calls else {}), **fields}


def call(call_id, name="get_tide", **arguments):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}


def result(call_id, text):
    return {"role": "tool", "tool_call_id": call_id, "content": text}


def tool(name="get_tide", description="Tide table of a port.", **properties):
    properties = properties or {"port": {"type": "string", "description": "Its name."}}
    parameters = {"type": "object", "properties": properties, "required": []}
    return {
        "type": "function",
        "function": {"name": name, "description": description, "parameters": parameters},
    }
