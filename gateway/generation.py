"""What a backend sampled for one choice in one request, as a trainer needs it."""

from dataclasses import dataclass, field

from gateway.jsontext import Json


@dataclass(slots=True)
class Generation:
    prompt_ids: list[int]
    asked_at: float  # by `time.perf_counter`
    first_output_at: float
    ids: list[int] | None = None  # None if the backend gave none
    log_probs: list[float] = field(default_factory=list)
    finish: str = ""  # the backend's own reason
    grammar: str | None = None  # the kind of constraint that it was sampled under
    version: str | None = None  # of the weights, if the backend states it
    routing: Json = field(default_factory=dict)  # which experts ran, unread
