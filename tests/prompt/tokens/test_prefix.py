import pytest

from gateway.errors import ApiError
from tests.support import templates
from tests.support.labels import PREFIX_OUTCOMES
from tests.support.prompts import assistant, call, conversation, make_encoder, make_tokenizer, result, user

NAMES = ("CHATML", "ALTERNATING", "CHANNELS", "HEADERS", "TWO_ROLES")
TOKENIZER = make_tokenizer(
    sorted({token for name in NAMES for token in getattr(templates, f"{name}_TOKENS")})
)
ENDS = {
    "CHATML": ["<|im_end|>", "<|endoftext|>"],
    "ALTERNATING": ["</s>"],
    "CHANNELS": ["<|return|>"],
    "HEADERS": ["<|user|>", "<|tool|>", "<|endoftext|>"],
    "TWO_ROLES": ["</turn>"],
}
VARIABLES = {"bos_token": "<s>", "eos_token": "</s>"}
ENCODERS = {name: make_encoder(getattr(templates, name), TOKENIZER, ENDS[name], VARIABLES) for name in NAMES}
CHATML = ENCODERS["CHATML"]

PROMPT = [5, 6, 7]
WORDS = [n for letter in "High water" for n in TOKENIZER.encode(letter)]  # not as the text would be encoded
ANSWER = (assistant("Noon.", reasoning="Hm."), user("Thanks"))
CALL = (assistant("Looking.", call("abcDEF123", port="Brest")), result("abcDEF123", "noon"))
TWO_CALLS = (assistant("", call("a"), call("b")), result("a", "x"), result("b", "y"))

CHATML_USER = "\n<|im_start|>user\nThanks<|im_end|>\n<|im_start|>assistant\n<think>"
CHATML_TOOL = "\n<|im_start|>tool\nnoon<|im_end|>\n<|im_start|>assistant\n<think>"
CHANNELS_USER = "<|start|>user<|message|>Thanks<|end|><|start|>assistant"
CHANNELS_TOOL = "<|start|>result<|message|>noon<|end|><|start|>assistant"


def echoing(message, sampled, prompt=PROMPT):
    return message | {"prompt_token_ids": prompt, "generation_token_ids": sampled}


@pytest.mark.parametrize(
    ("name", "messages", "stop", "remainder"),
    [
        ("CHATML", ANSWER, "<|im_end|>", CHATML_USER),
        ("CHATML", ANSWER, "<|endoftext|>", CHATML_USER),
        ("CHATML", ANSWER, "", "<|im_end|>" + CHATML_USER),
        ("CHATML", ANSWER, "<|im_end|>\n", CHATML_USER[1:]),
        ("CHATML", ANSWER[:1], "<|im_end|>", "\n<|im_start|>assistant\n<think>"),
        ("CHATML", CALL, "<|im_end|>", CHATML_TOOL),
        ("CHATML", CALL, "", "<|im_end|>" + CHATML_TOOL),
        ("ALTERNATING", ANSWER, "</s>", "[INST]Thanks[/INST]"),
        ("ALTERNATING", CALL, "</s>", "[RESULT]abcDEF123 noon[/RESULT]"),
        ("CHANNELS", ANSWER, "<|return|>", CHANNELS_USER),
        ("CHANNELS", ANSWER, "", "<|end|>" + CHANNELS_USER),
        ("CHANNELS", CALL, "<|call|>", CHANNELS_TOOL),
        ("CHANNELS", CALL, "", "<|call|>" + CHANNELS_TOOL),
        (
            "CHANNELS",
            TWO_CALLS,
            "<|call|>",
            "<|start|>result<|message|>x<|end|><|start|>result<|message|>y<|end|><|start|>assistant",
        ),
        ("HEADERS", ANSWER, "<|user|>", "\nThanks<|assistant|>\n"),
        ("HEADERS", ANSWER, "<|endoftext|>", "<|user|>\nThanks<|assistant|>\n"),
        ("HEADERS", CALL, "<|tool|>", "\nnoon<|assistant|>\n"),
        ("HEADERS", CALL, "<|user|>", "<|tool|>\nnoon<|assistant|>\n"),
        (
            "HEADERS",
            (CALL[0], {"role": "system", "content": "Stop."}, user("Hm")),
            "<|endoftext|>",
            "<|system|>\nStop.<|user|>\nHm<|assistant|>\n",
        ),
        ("TWO_ROLES", CALL, "</turn>", "\n<turn>user\nnoon</turn>\n<turn>assistant\n"),
    ],
)
def test_the_next_prompt_is_the_last_then_the_sampled_ids_then_the_remainder(name, messages, stop, remainder):
    sampled = WORDS + TOKENIZER.encode(stop)
    asked = conversation(user("Ignored"), echoing(messages[0], sampled), *messages[1:])
    prompt = ENCODERS[name].encode(asked)
    assert (prompt.prefix, prompt.ids) == ("kept", PROMPT + sampled + TOKENIZER.encode(remainder))
    assert remainder.endswith(prompt.opening)


def test_a_loop_keeps_the_reasoning_that_the_template_drops():
    messages, previous = [user("Hello")], []
    for _ in range(3):
        prompt = CHATML.encode(conversation(*messages))
        assert prompt.ids[: len(previous)] == previous
        assert prompt.opening == "<|im_start|>assistant\n<think>"
        sampled = TOKENIZER.encode("Hm.</think>Noon.<|im_end|>")
        messages += [echoing(ANSWER[0], sampled, prompt.ids), user("And then?")]
        previous = prompt.ids + sampled
    text = TOKENIZER.decode(CHATML.encode(conversation(*messages)).ids)
    assert text.count("<think>Hm.</think>Noon.<|im_end|>\n") == 3


def test_the_remainder_is_text_and_gets_no_leading_space():
    tokenizer = make_tokenizer(templates.HEADERS_TOKENS, kind="metaspace")
    encoder = make_encoder(templates.HEADERS, tokenizer, ["<|user|>"])
    stop = tokenizer.token_id("<|user|>")
    ids = encoder.encode(conversation(user("a"), echoing(assistant("b"), [stop]), user("<|user|>"))).ids
    assert tokenizer.decode(ids[len(PROMPT) :]) == "<|user|>\n<|user|><|assistant|>\n"
    assert ids.count(stop) == 1


def test_a_cut_turn_is_continued_from_its_last_id():
    asked = conversation(user("a"), echoing(assistant("", reasoning="High water"), WORDS))
    prompt = CHATML.encode(asked, continue_final_message=True)
    assert (prompt.prefix, prompt.ids) == ("kept", PROMPT + WORDS)
    assert prompt.opening == "<|im_start|>assistant\n<think>High water"


@pytest.mark.parametrize(
    ("outcome", "messages", "layout"),
    [
        ("none", ANSWER, {}),
        ("not_last", [echoing(assistant("a"), WORDS), user("b"), *ANSWER], {}),
        ("incomplete", [echoing(assistant("a"), None), user("b")], {}),
        ("incomplete", [echoing(assistant("a"), WORDS, prompt=[]), user("b")], {}),
        (
            "turn_ended",
            [echoing(assistant("a"), TOKENIZER.encode("<|im_end|>"))],
            {"continue_final_message": True},
        ),
    ],
)
def test_why_a_prefix_is_not_kept(outcome, messages, layout):
    prompt = CHATML.encode(conversation(user("a"), *messages), **layout)
    without_ids = [
        {key: value for key, value in message.items() if "_ids" not in key} for message in messages
    ]
    assert prompt.prefix == outcome
    assert outcome in PREFIX_OUTCOMES
    assert prompt.ids == CHATML.encode(conversation(user("a"), *without_ids), **layout).ids


def test_a_template_that_prints_no_past_turn_has_no_seam():
    encoder = make_encoder("{{ messages[-1].content }}", TOKENIZER)
    prompt = encoder.encode(conversation(user("a"), echoing(assistant("b"), WORDS), user("c")))
    assert (prompt.prefix, prompt.ids) == ("no_seam", TOKENIZER.encode("c"))


@pytest.mark.parametrize(
    "ids", [[-1], [TOKENIZER.vocab_size], [10**30], [1.0], [True], ["1"], [[1]], "1", {}]
)
@pytest.mark.parametrize("field", ["prompt_token_ids", "generation_token_ids"])
def test_what_is_not_an_id_is_a_400(field, ids):
    with pytest.raises(ApiError) as caught:
        CHATML.encode(conversation(user("a"), echoing(assistant("b"), WORDS) | {field: ids}))
    assert (caught.value.status, caught.value.param) == (400, f"messages.1.{field}")


def test_ids_on_earlier_messages_are_not_read():
    asked = conversation(
        echoing(assistant("a"), ["junk"]), user("b"), echoing(assistant("c"), WORDS), user("d")
    )
    assert CHATML.encode(asked).prefix == "kept"


@pytest.mark.parametrize("turn", [ANSWER[0], echoing(ANSWER[0], [9])])
def test_a_required_prefix_stands_for_all_up_to_the_last_assistant_turn(turn):
    required = [*WORDS, TOKENIZER.token_id("<|im_end|>")]
    prompt = CHATML.encode(conversation(user("a"), turn, ANSWER[1]), required_prefix=required)
    assert (prompt.prefix, prompt.ids) == ("kept", required + TOKENIZER.encode(CHATML_USER))


def test_a_required_prefix_that_the_prompt_already_has_changes_nothing():
    asked = conversation(user("a"), *ANSWER)
    ids = CHATML.encode(asked).ids
    assert CHATML.encode(asked, required_prefix=ids[:4]).ids == ids


@pytest.mark.parametrize(("required", "code"), [(WORDS, "prefix_not_kept"), ([-1], "invalid_token_ids")])
def test_a_required_prefix_that_cannot_be_had_is_a_400(required, code):
    with pytest.raises(ApiError) as caught:
        CHATML.encode(conversation(user("a")), required_prefix=required)
    assert (caught.value.status, caught.value.code) == (400, code)
