import re
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.fastpaths import FAST
from gateway.policy.loading.files import load_policy
from gateway.policy.masks.pattern import Pattern
from gateway.policy.masks.sieve import Sieve
from tests.support.policy import judge_of, policy_of

CARD = r"\b\d{16}\b"


def masker_of(*patterns, max_length=128, mode="enforce"):
    rules = [
        {"action": "mask", "pattern": pattern, "message": f"<{number}>", "max_length": max_length}
        for number, pattern in enumerate(patterns)
    ]
    return judge_of(policy_of(*rules, mode=mode)).masker()


def run(masker, pieces):
    return "".join(map(masker.feed, pieces)) + masker.finish()


def cut(text, cuts):
    return [text[start:end] for start, end in pairwise([0, *sorted(cuts), len(text)])]


def oracle(patterns, text, max_length):
    """The rule in its plainest form, on the whole text and with Python's own engine."""
    spans = []
    for number, pattern in enumerate(patterns):
        regex, at = re.compile(pattern.replace(r"\z", r"\Z"), re.ASCII), 0
        while at < len(text):
            whole = regex.match(text, at)
            counts = (
                whole and whole[0] and regex.match(text, at, at + Pattern(pattern, max_length).max_length)
            )
            spans += [(at, number, whole.end())] if counts else []
            at = whole.end() if counts else at + 1
    output, at = "", 0
    for start, number, end in sorted(spans):
        if end > at:
            output, at = f"{output}{text[at:start]}<{number}>", end
    return output + text[at:]


texts = st.lists(
    st.sampled_from(["a", "b", "ab", "aaa", "1", "11", " ", "\n", "é", "😀", "\ud83d", "\0"]), max_size=30
).map("".join)
cuts = st.sets(st.integers(0, 90))
atoms = st.sampled_from(
    ["a", "b", r"\d", r"\w", ".", "[^a]", "é", "(?:ab|a)", "(a|1b)", "[]a-]", r"\x61", "(?i:A)"]
)
pieces = st.builds(str.__add__, atoms, st.sampled_from(["", "", "?", "*", "+", "+?", "{2}", "{1,3}", "{2,}"]))
positions = st.sampled_from([r"\b", "^", r"\z", "(?m:^)", "(?m:$)", "|"])
any_patterns = st.lists(st.one_of(pieces, pieces, positions), min_size=1, max_size=4).map("".join)
# These never stop growing for a while and then go on, so for them the plain rule is the whole rule.
steady_patterns = st.sampled_from(
    [r"\b\d{2}\b", "a+", "ab[^ ]*", r"a\w{3,}", "(?m)^a.*", "^.", r"\d*", "é.", "a{5}", r"(?s)b.*?(1|\z)"]
)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(any_patterns, min_size=1, max_size=2), texts, cuts)
def test_short_matches_are_those_of_another_engine(patterns, text, cuts):
    assert run(masker_of(*patterns), cut(text, cuts)) == oracle(patterns, text, 128)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(steady_patterns, min_size=1, max_size=3), texts, cuts, st.integers(1, 6))
def test_a_match_counts_within_max_length_and_then_grows(patterns, text, cuts, max_length):
    assert run(masker_of(*patterns, max_length=max_length), cut(text, cuts)) == oracle(
        patterns, text, max_length
    )


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(any_patterns, min_size=1, max_size=2), texts, cuts, st.integers(1, 6))
def test_no_split_changes_the_result(patterns, text, cuts, max_length):
    splits = [text], text, cut(text, cuts)
    assert len({run(masker_of(*patterns, max_length=max_length), split) for split in splits}) == 1


@pytest.mark.parametrize(
    ("pattern", "text", "expected"),
    [
        (r"\Qa.(\E+b", "a.((b axb", "<0> axb"),
        (r"x\Q)", "x)", "<0>"),
        (r"(?P<n>[[:digit:]\]]+)\p{Greek}\pL", "1]αz 1a", "<0> 1a"),
        (r"(?i)k\x{45}\171{,2}", "KEY{,2}", "<0>"),
        (r"(?U)a.+b", "a1b2b", "<0>2b"),
        (r"a\B", "ab a", "<0>b a"),
        ("a$", "a\na", "a\n<0>"),
    ],
)
def test_re2_syntax(pattern, text, expected):
    assert run(masker_of(pattern), text) == expected


def test_text_is_held_only_while_it_could_match():
    masker = masker_of(CARD)
    assert (masker.feed("Pay with 4242"), masker.held) == ("Pay with ", 4)
    assert masker.feed("424242424242") == ""
    assert (masker.feed(". Or 12 of "), masker.held) == ("<0>. Or 12 of ", 0)
    assert masker.feed("x4242424242424242") == "x4242424242424242"


def test_rules_see_the_original_text_and_overlaps_leak_nothing():
    masker = masker_of("abc", "cde", "b", "<0>", "zzz")
    assert run(masker, "abcde abc") == "<0><1> <0>"
    assert sorted(decision.rule for decision in masker.decisions) == ["r0", "r1", "r2"]


def test_a_match_at_the_end_of_a_long_near_miss_is_found():
    assert run(masker_of(r"\w+@", max_length=8), ["a" * 5000 + "@ b"]) == "a" * 4993 + "<0> b"


def test_audit_holds_nothing_back():
    masker = masker_of(CARD, mode="audit")
    assert [masker.feed("42424242") for _ in range(2)] + [masker.finish()] == ["42424242", "42424242", ""]
    assert [(each.action, each.tool, each.enforced) for each in masker.decisions] == [("mask", None, False)]


def test_without_a_mask_rule_there_is_no_masker():
    assert judge_of(policy_of({})).masker() is None


@pytest.mark.parametrize("size", [1, 7, 100_000])
def test_a_long_private_key_is_hidden_whole(size):
    text = "é" * 1020 + "-----BEGIN PRIVATE KEY-----\n" + "QUJD\n" * 700 + "-----END PRIVATE KEY----- bye"
    masker = judge_of(load_policy("secrets")).masker()
    assert run(masker, cut(text, range(0, len(text), size))) == "é" * 1020 + "[private key] bye"


@pytest.mark.parametrize("size", [4, 100_000])
@pytest.mark.parametrize(
    ("pattern", "secret"),
    [
        (r"sk-\w+-end", f"sk-{'a' * 300}-end"),
        (r"eyJ[\w-]+\.[\w-]+\.[\w-]+", f"eyJ{'a' * 200}.{'b' * 700}.{'c' * 342}"),
        (r"(?s)BEGIN.*?END", "BEGIN\n" + "QUJD\n" * 680 + "END"),
    ],
    ids=["key", "token", "block"],
)
def test_a_match_with_a_long_gap_is_hidden_by_default(pattern, secret, size):
    text = f"See {secret} now"
    masker = judge_of(policy_of({"action": "mask", "pattern": pattern})).masker()
    assert run(masker, cut(text, range(0, len(text), size))) == "See [masked] now"


@pytest.mark.parametrize("size", [16, 1_000_000])
@pytest.mark.parametrize(
    ("pattern", "unit"),
    [("a+", "a"), ("ab(.*z)?", "ab      "), (r"\w+@", "a"), (r"a.*\z", "a"), ("b", "ab   ")],
)
def test_work_is_linear(pattern, unit, size, monkeypatch):
    read = []

    def counted(method):
        return lambda self, text, start, end: read.append(end - start) or method(self, text, start, end)

    for name in ("next_start", "next_whole", "match", "match_so_far"):
        monkeypatch.setattr(Pattern, name, counted(getattr(Pattern, name)))

    split = Sieve.split
    monkeypatch.setattr(
        Sieve, "split", lambda self, at, text: read.append(len(text)) or split(self, at, text)
    )

    def work(length):
        read.clear()
        text = unit * (length // len(unit)) + "\n"
        run(masker_of(pattern), cut(text, range(0, len(text), size)))
        return sum(read)

    assert work(16_000) < 6 * work(4_000)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(
    st.lists(st.tuples(any_patterns, st.none() | any_patterns), min_size=1, max_size=3),
    st.lists(st.sampled_from(["enforce", "enforce", "audit"]), min_size=1, max_size=2),
    texts,
    cuts,
    st.sampled_from([1, 3, 128]),
)
def test_the_sieve_changes_no_piece_and_no_decision(patterns, modes, text, cuts, max_length):
    rules = [
        {"action": "mask", "pattern": pattern, "max_length": max_length} | ({"after": after} if after else {})
        for pattern, after in patterns
    ]
    policies = [policy_of(*rules[number:], mode=mode, name=f"p{number}") for number, mode in enumerate(modes)]

    def trace(sieve, pieces):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(FAST, "mask_sieve", sieve)
            masker = judge_of(*policies).masker()
            return [(masker.feed(piece), masker.held) for piece in pieces], masker.finish(), masker.decisions

    steps, last, decisions = trace(True, cut(text, cuts))
    assert (steps, last, decisions) == trace(False, cut(text, cuts))
    assert "".join(piece for piece, _ in steps) + last == run(judge_of(*policies).masker(), [text])


def test_what_after_matches_is_needed_but_stays():
    rule = {"action": "mask", "after": r"(?i)\bpin: ?", "pattern": r"(?P<n>\d+)\b", "message": "#"}
    text = "é PIN: 12, spin: 34, 56, pin:78"
    assert run(judge_of(policy_of(rule)).masker(), text) == "é PIN: #, spin: 34, 56, pin:#"


def test_a_mask_takes_a_list_of_patterns_and_spares_what_unless_fits():
    rule = {"action": "mask", "after": "=", "pattern": [r"(?i)a\d+", r"b\d+"], "unless": r"=.(\d)\1+"}
    masker = judge_of(policy_of(rule | {"message": "#"})).masker()
    assert run(masker, "=A12 =b12 =B12 =a111 =a1112") == "=# =# =B12 =a111 =#"


def test_a_match_stays_hidden_if_unless_takes_too_long():
    rule = {"action": "mask", "pattern": r"\w+", "unless": r"(a|aa)+\1\d|\w+", "message": "#"}
    assert run(judge_of(policy_of(rule)).masker(), ["b ", "a" * 100]) == "b #"


@pytest.mark.parametrize("keys", [{"pattern": ["a)", "(b"]}, {"pattern": "a", "unless": ["b", "("]}])
def test_a_bad_pattern_in_a_list_is_a_mistake(keys):
    with pytest.raises(Exception, match=r"not (an RE2|a) pattern"):
        policy_of({"action": "mask"} | keys)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(
    st.lists(any_patterns, min_size=1, max_size=3),
    st.sampled_from(["", "a", " ", "\n"]),
    st.lists(st.text("ab1 \né\ud800", max_size=8), min_size=1, max_size=4),
    st.sampled_from([1, 3, 8192]),
)
def test_the_sieves_automaton_equals_a_search(sources, context, pieces, room):
    sieve = Sieve([Pattern(source, None) for source in sources])
    texts = [*pieces, *pieces, *("-" * 130 + piece for piece in pieces)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("gateway.policy.masks.sieve._MAX_TRANSITIONS", room)
        quick = [sieve.split(context, text) for text in texts]
        patch.setattr(FAST, "sieve_automaton", False)
        assert quick == [sieve.split(context, text) for text in texts]
