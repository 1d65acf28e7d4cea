"""The token counts of a reply."""

from msgspec import Struct

from gateway.jsontext import Json

_MAX_COUNT = 2**53  # a larger count is invalid, and the metrics' floats could not hold it
# Each kind of token: its name in the metrics, the object of `usage` that holds it, and its field there.
_KINDS = (
    ("prompt", None, "prompt_tokens"),
    ("completion", None, "completion_tokens"),
    ("cached", "prompt_tokens_details", "cached_tokens"),
    ("reasoning", "completion_tokens_details", "reasoning_tokens"),
)


class Usage(Struct):
    """A backend's `usage` object, which chat clients get with all its fields. Invalid counts read as 0."""

    reported: Json
    spent: Json | None = None  # the counts of all attempts, if there were several prompts

    @classmethod
    def of(cls, prompt: int, completion: int) -> "Usage":
        return cls(
            {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion}
        )

    @property
    def prompt(self) -> int:
        return _count(self.reported, "prompt_tokens")

    @property
    def completion(self) -> int:
        return _count(self.reported, "completion_tokens")

    @property
    def total(self) -> int:
        return _count(self.reported, "total_tokens") or self.prompt + self.completion

    @property
    def cached(self) -> int:
        return _count(self.reported.get("prompt_tokens_details"), "cached_tokens")

    @property
    def reasoning(self) -> int:
        return _count(self.reported.get("completion_tokens_details"), "reasoning_tokens")

    def by_kind(self) -> dict[str, int]:
        """Return the nonzero counts of all attempts.

        `cached` tokens are included in `prompt`, and `reasoning` tokens in `completion`.
        """
        spent = self.spent or self.reported
        counts = {}
        for kind, details, name in _KINDS:
            holder = spent.get(details) if details else spent
            if holder and (count := _count(holder, name)):
                counts[kind] = count
        return counts

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(_added(self.reported, other.reported))

    def without_prompt(self) -> "Usage":
        """Leave the prompt out, for a request that repeats one which is already counted."""
        fields = {name: value for name, value in self.reported.items() if not name.startswith("prompt_")}
        return Usage(fields | {"total_tokens": self.completion})

    def only_prompt(self) -> "Usage":
        fields = {name: value for name, value in self.reported.items() if name.startswith("prompt_")}
        return Usage(fields | {"total_tokens": self.prompt})

    def with_reasoning(self, tokens: int) -> "Usage":
        details = self.reported.get("completion_tokens_details")
        if not isinstance(details, dict):
            details = {}
        counted = {"completion_tokens_details": details | {"reasoning_tokens": tokens}}
        return Usage(self.reported | counted, self.spent and self.spent | counted)


def _count(counts: object, name: str) -> int:
    count = counts.get(name) if isinstance(counts, dict) else None
    return count if type(count) is int and 0 < count <= _MAX_COUNT else 0


def _added(first: Json, second: Json) -> Json:
    added = dict(first)
    for name, value in second.items():
        before = first.get(name)
        if isinstance(value, dict) and isinstance(before, dict):
            added[name] = _added(before, value)
        elif isinstance(value, int) and isinstance(before, int):
            added[name] = before + value
        elif before is None:
            added[name] = value
    return added
