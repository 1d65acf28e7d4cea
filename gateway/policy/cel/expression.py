"""CEL, behind the only module that imports it."""

import re
from collections.abc import Mapping
from functools import cache, cached_property
from typing import Any

from cel_expr_python import cel
from cel_expr_python.ext import ext_lists, ext_math, ext_optional, ext_strings

from gateway.errors import did_you_mean
from gateway.jsontext import Json
from gateway.policy.cel.causes import explain_compile_error, explain_runtime_error
from gateway.policy.cel.functions import FUNCTIONS, CelFunction
from gateway.policy.cel.reads import ANY, CALL_FIELDS, Outline
from gateway.policy.policy import Failure

_OBJECT = cel.Type.Map(cel.Type.STRING, cel.Type.DYN)
VARIABLES = {
    "name": cel.Type.STRING,
    "args": _OBJECT,
    "does": _OBJECT,
    "offered": cel.Type.BOOL,
    "valid": cel.Type.BOOL,
    "problem": cel.Type.STRING,
    "masks": cel.Type.List(cel.Type.STRING),
    "calls": cel.Type.List(_OBJECT),
    "history": cel.Type.List(_OBJECT),
    "tools": cel.Type.List(cel.Type.STRING),
    "user": cel.Type.STRING,
    "users": cel.Type.List(cel.Type.STRING),
    "system": cel.Type.STRING,
    "model": cel.Type.STRING,
    "client": cel.Type.STRING,
    "vars": _OBJECT,
    "derived": _OBJECT,
}
_TYPES = {
    "any": cel.Type.DYN,
    "bool": cel.Type.BOOL,
    "int": cel.Type.INT,
    "uint": cel.Type.UINT,
    "double": cel.Type.DOUBLE,
    "string": cel.Type.STRING,
    "strings": cel.Type.List(cel.Type.STRING),
    "list": cel.Type.List(cel.Type.DYN),
    "map": _OBJECT,
}
_OF_ONE_CALL = ("name", "args", "does", "offered", "valid", "problem", "masks")
_DOES_FIELDS = ("commands", "reads", "writes", "urls", "unknown")
_FLAWLESS: Json = {"offered": True, "valid": True, "masks": []}  # as nearly every call is


def _new_environment(functions: dict[str, CelFunction]) -> cel.Env:
    declared = [cel.FunctionDecl(name, _overloads(name, function)) for name, function in functions.items()]
    standard = [
        ext_lists.ExtLists(),
        ext_math.ExtMath(),
        ext_optional.ExtOptional(),
        ext_strings.ExtStrings(),
    ]
    return cel.NewEnv(variables=VARIABLES, extensions=[*standard, cel.CelExtension("turngate", declared)])


def _overloads(name: str, function: CelFunction) -> list[cel.Overload]:
    return [
        cel.Overload(
            f"{name}({signature})",
            return_type=_TYPES[function.result],
            parameters=[_TYPES[parameter] for parameter in signature.split()],
            impl=function.run,
        )
        for signature in function.signatures
    ]


_ENVIRONMENT = _new_environment(FUNCTIONS)
_TAKE_ANY = [name for name, function in FUNCTIONS.items() if "any" in function.signatures[0]]


@cache
def _without_optionals() -> cel.Env:
    """Declare the same functions for every type but the optional, which would crash cel-expr-python 0.1.4."""
    plain = ("bool", "int", "uint", "double", "string", "list", "map")
    functions = FUNCTIONS.copy()
    for name in _TAKE_ANY:
        signatures = [each.replace("any", kind) for each in FUNCTIONS[name].signatures for kind in plain]
        functions[name] = FUNCTIONS[name]._replace(signatures=tuple(signatures))
    return _new_environment(functions)


class Expression:
    """A compiled condition or placeholder. Raises ValueError for each mistake that shows at once."""

    def __init__(self, source: str, *, condition: bool = False) -> None:
        self.source = source
        try:
            self._program = _ENVIRONMENT.compile(source)
        except RuntimeError as error:
            raise ValueError(explain_compile_error(str(error), source, VARIABLES)) from None
        result = self._program.return_type()
        if condition and result not in (cel.Type.BOOL, cel.Type.DYN):
            raise ValueError(f"must be true or false, but is of type {result.name().lower()}")
        outline = Outline(source, lambda string: _ENVIRONMENT.compile(string).eval().plain_value())
        self.reads = outline.reads(VARIABLES)
        self.constants = outline.keys_of("vars")
        self.is_shared = self.reads.variables.isdisjoint(_OF_ONE_CALL)  # by all the calls of a reply
        if re.search(r"\.(optMap|optFlatMap|sortBy)\(", outline.code):
            # After a loop that ended early, cel-expr-python 0.1.4 gives a bound name that loop's last item.
            raise ValueError(
                "`optMap`, `optFlatMap` and `sortBy` are not supported; use `[?value].exists(x, ...)`"
            )
        for variable, key in sorted(self.reads.members):
            if key not in (known := CALL_FIELDS.get(variable, [key])):
                raise ValueError(f"a call in `{variable}` has no field {key!r}.{did_you_mean(key, known)}")
        for name in sorted(outline.keys_of("does") - set(_DOES_FIELDS)):
            raise ValueError(f"`does` has no field {name!r}.{did_you_mean(name, _DOES_FIELDS)}")
        for pattern in outline.patterns():
            from gateway.policy.masks.pattern import compile_re2

            compile_re2(pattern)
        self._functions = [name for name in FUNCTIONS if outline.calls(name)]
        _prepare_functions(source, self._functions)

    def rely_on(self, derived: "Mapping[str, Expression]") -> None:
        """Add the reads of the derived values that this uses. Raises ValueError for an undefined one."""
        for variable, name in sorted(self.reads.members):
            if variable == "derived" and name != ANY and name not in derived:
                raise ValueError(f"`derived` has no {name!r}.{did_you_mean(name, derived)}")
        for name in self.reads.derived(derived):
            self.reads.add(derived[name].reads)
            self.is_shared &= derived[name].is_shared

    def evaluate(self, activation: cel.Activation) -> Any:
        """Return the value, or a `Failure`. CEL returns most errors as values, which are truthy."""
        try:
            result = self._program.eval(activation)
            if result.type() != cel.Type.ERROR:
                return result.plain_value()
            message = str(result.value())
        except (RuntimeError, ValueError, SystemError) as error:
            message = str(error)  # too many iterations, or a value that Python cannot hold
        return Failure(*explain_runtime_error(message))

    @cached_property
    def seeks_only_flaws(self) -> bool:
        """Whether this is false for every call that is offered, valid and free of masks."""
        if self._functions:  # they may read the conversation
            return False
        return self.reads.variables <= _FLAWLESS.keys() and self.evaluate(activate(_FLAWLESS)) is False


def _prepare_functions(source: str, called: list[str]) -> None:
    for name in called:
        FUNCTIONS[name].prepare()
    if not set(called).isdisjoint(_TAKE_ANY):
        try:
            _without_optionals().compile(source)
        except RuntimeError as error:
            hint = " Give it a JSON value: end an optional with `.orValue(null)`."
            raise ValueError(explain_compile_error(str(error), source, VARIABLES) + hint) from None


def activate(variables: Json) -> cel.Activation:
    return _ENVIRONMENT.Activation(variables)
