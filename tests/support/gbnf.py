"""A reader of GBNF that works as llama.cpp's does, with a set of stacks."""

import re

_WORD = re.compile(r'"(?:\\.|[^"\\])*"|\[(?:\\.|[^\]\\])*\]|[a-z0-9]+|\{\d+(?:,\d*)?\}|\S')
_SIGNS = {"?": "{0,1}", "*": "{0,}", "+": "{1,}"}


class Gbnf:
    def __init__(self, source):
        self._rules = {}
        for line in source.splitlines():
            name, body = line.split(" ::= ", 1)
            assert name not in self._rules
            self._rules[name] = self._choices(_WORD.findall(body)[::-1])
        used = {item for rule in self._rules.values() for choice in rule for item in choice}
        assert {item for item in used if isinstance(item, str)} <= self._rules.keys()

    def accepts(self, text):
        stacks = self._expanded([("root",)])
        for character in text:
            stacks = self._expanded(stack[1:] for stack in stacks if stack and stack[0].match(character))
        return () in stacks

    def _expanded(self, stacks):
        waiting = list(stacks)
        seen = set(waiting)
        while waiting:
            stack = waiting.pop()
            assert len(stack) < 2000, "a rule begins with itself"
            if stack and isinstance(stack[0], str):
                new = {choice + stack[1:] for choice in self._rules[stack[0]]} - seen
                seen |= new
                waiting.extend(new)
        return {stack for stack in seen if not (stack and isinstance(stack[0], str))}

    def _choices(self, words):
        choices = [[]]
        while words and (word := words.pop()) != ")":
            if word == "|":
                choices.append([])
            elif word == "(":
                choices[-1].append(self._rule(self._choices(words)))
            elif word[0] == '"':
                characters = word[1:-1].encode().decode("unicode_escape")
                choices[-1].append(self._rule([tuple(re.compile(re.escape(one)) for one in characters)]))
            elif word[0] == "[":
                choices[-1].append(re.compile(word))
            elif word[0] in "{?*+":
                choices[-1].append(self._repeated(choices[-1].pop(), _SIGNS.get(word, word)))
            else:
                choices[-1].append(word)
        return [tuple(choice) for choice in choices]

    def _repeated(self, item, count):
        least, *_, most = count[1:-1].split(",") * 2
        more = self._rule([()])
        if most:
            for _ in range(int(most) - int(least)):
                more = self._rule([(), (item, more)])
        else:
            self._rules[more].append((item, more))
        return self._rule([(item,) * int(least) + (more,)])

    def _rule(self, choices):
        name = f"_{len(self._rules)}"
        self._rules[name] = choices
        return name
