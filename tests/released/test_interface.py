"""A program written against release 0.1.0 still finds every name, and may make every call that it made."""

import dataclasses
import importlib
import importlib.util
import inspect
import json
import pkgutil
from pathlib import Path

import pytest
from record import arguments, instance_attributes, member_signature, notebook_parameters, parser_of

RELEASED = json.loads(Path(__file__).with_name("interface.json").read_bytes())
COUNTS = {"?": {0, 1}, "*": {0, 1, 2, 3}, "+": {1, 2, 3}}  # of the values that argparse's `nargs` admits


def require_all(entries, problem_of):
    """Fail once, with every entry that has a problem."""
    problems = []
    for name, entry in entries.items():
        try:
            problem = problem_of(name, entry)
        except Exception as error:
            problem = f"{type(error).__name__}: {error}"
        if problem:
            problems.append(f"{name}: {problem}")
    if problems:
        pytest.fail(f"{len(problems)} broken since the release:\n" + "\n".join(problems), pytrace=False)


def calls(spelt):
    """The fullest and the barest calls, split in every way between position and keyword. Each value is its name."""
    old = inspect.signature(eval(f"lambda {spelt[1:-1].replace('=', '=None')}: None")).parameters.values()
    named = [one for one in old if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)]
    placed = [one.name for one in named if one.kind != one.KEYWORD_ONLY]
    more = {"any_keyword": "**"} if any(one.kind == one.VAR_KEYWORD for one in old) else {}
    for count in range(len(placed) + 1):
        for rest in (named[count:], [one for one in named[count:] if one.default is one.empty]):
            if not any(one.kind == one.POSITIONAL_ONLY for one in rest):
                yield placed[:count], {one.name: one.name for one in rest} | more
    if any(one.kind == one.VAR_POSITIONAL for one in old):
        yield [*placed, "*", "*"], {one.name: one.name for one in named[len(placed) :]}


def refused_call(spelt, signature):
    for args, keywords in calls(spelt):
        try:
            bound = signature.bind(*args, **keywords).arguments
        except TypeError as error:
            return f"took {spelt}, and now: {error}"
        for name, value in bound.items():
            if isinstance(value, str) and value != name and signature.parameters[name].kind.name != "POSITIONAL_ONLY":
                return f"took {spelt}, and now `{value}` arrives as `{name}`"
    return None


def has_attribute(cls, name):
    if hasattr(cls, name) or name in instance_attributes(cls):
        return True
    if dataclasses.is_dataclass(cls) and name in [field.name for field in dataclasses.fields(cls)]:
        return True
    return hasattr(cls, "__getattr__") and hasattr(cls(), name)


def member_problem(cls, name, entry):
    if name == "__bases__":
        return [f"is no longer a {base}" for base in entry if not issubclass(cls, pkgutil.resolve_name(base))]
    if name == "_fields":
        return list(cls._fields) != entry and f"unpacked as {entry}, and now as {cls._fields}"
    kind, bracket, rest = entry.partition("(")
    if not bracket:
        return not has_attribute(cls, name) and f"the {kind} is missing"
    if not any(name in vars(base) for base in cls.__mro__):
        return "the method is missing"
    if kind == "classmethod":
        return refused_call(bracket + rest, inspect.signature(getattr(cls, name)))
    return refused_call(bracket + rest, member_signature(cls, name))


def name_problem(path, entry):
    module, _, dotted = path.partition(":")
    name, _, member = dotted.partition(".")
    value = getattr(importlib.import_module(module), name)
    if member:
        return member_problem(value, member, entry)
    kind, bracket, rest = entry.partition("(")
    if kind == "class" and not inspect.isclass(value):
        return "is no longer a class"
    return bracket and refused_call(bracket + rest, inspect.signature(value))


def module_problem(name, entry):
    if name.endswith(".__main__"):  # importing it would run the command
        return importlib.util.find_spec(name) is None and "is missing"
    module, (package, _, last) = importlib.import_module(name), name.rpartition(".")
    if package and getattr(importlib.import_module(package), last) is not module:
        return f"`from {package} import {last}` gives something else"
    return entry == "script" and "__main__" not in inspect.getsource(module) and "`python -m` no longer runs it"


def command_problem(path, old):
    command, _, argument = path.partition(":")
    now = arguments(parser_of(command.split()[1:]))
    if not argument:
        required = [name for name, facts in now.items() if facts.get("required")]
        return [
            f"now requires {name}"
            for name in required
            if not RELEASED["commands"].get(f"{command}:{name}", {}).get("required")
        ]
    if (new := now.get(argument)) is None:
        return "is missing"
    counts = [COUNTS.get(facts["nargs"], {facts["nargs"]}) for facts in (old, new)]
    kept = (
        counts[0] <= counts[1]
        and new.get("type") in (None, old.get("type"), "float" if old.get("type") else None)
        and ("choices" not in new or ("choices" in old and set(old["choices"]) <= set(new["choices"])))
        and new.get("repeats", False) >= old.get("repeats", False)
    )
    return not kept and f"took {old}, and now {new}"


def notebook_problem(name, parameters):
    from helpers.workspace import notebook_path

    now = notebook_parameters(notebook_path(name))
    return [f"has no parameter {one}" for one in parameters if one not in now]


def test_every_module_imports():
    require_all({name: entry for name, entry in RELEASED["python"].items() if ":" not in name}, module_problem)


def test_every_name_is_there_and_takes_the_calls_it_took():
    require_all({name: entry for name, entry in RELEASED["python"].items() if ":" in name}, name_problem)


def test_every_command_takes_the_arguments_it_took():
    require_all(RELEASED["commands"], command_problem)


def test_every_notebook_has_its_name_and_parameters():
    require_all(RELEASED["notebooks"], notebook_problem)


@pytest.mark.parametrize(
    ("now", "fits"),
    [
        (lambda a, b=0, *, c=0: None, True),
        (lambda a=0, b=0, d=0, c=0: None, True),
        (lambda a, b=0, **more: None, True),
        (lambda *args, **more: None, True),
        (lambda a, b, *, c=0: None, False),
        (lambda a, d=0, b=0, *, c=0: None, False),
        (lambda a, *, b=0, c=0: None, False),
        (lambda a, /, b=0, *, c=0: None, False),
        (lambda x, b=0, *, c=0: None, False),
        (lambda a, b=0: None, False),
        (lambda a, b=0, *, c=0, d: None, False),
    ],
)
def test_a_signature_may_grow_but_not_change(now, fits):
    assert (refused_call("(a, b=, *, c=)", inspect.signature(now)) is None) == fits
