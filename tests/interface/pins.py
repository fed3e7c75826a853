"""The public interface as data. Running this module records it, unless that would hide a break.

Each name has a list of words, which for a function are its parameters as Python spells them.
"""

import argparse
import inspect
import json
import sys
from pathlib import Path
from typing import get_args

import baracuda_actor as ba
import baracuda_protocol
import kernels_cuda
from baracuda_actor import advice, cli
from baracuda_protocol import Layout, Operand, Request
from baracuda_protocol.encoding import built_in_messages
from baracuda_protocol.request import signature_of
from baracuda_protocol.wire.messages import ToClient
from baracuda_protocol.wire.schema import json_schema

PINS = Path(__file__).with_suffix(".json")
PACKAGES = (ba, baracuda_protocol, kernels_cuda)
RUNTIME_ONLY = {"handle", "over", "owner", "model_config", "__post_init__"}
MADE_BY_USERS = (ba.Service, ba.Pool, ba.RayPool, ba.PrometheusCollector)
FOR_EXTENSIONS = {
    Layout: "dense dtype ndim offset shape size strides",
    Operand: "dtype layout ndim shape strides",
    Request: "data_error family infer",
    kernels_cuda.Builder: "flops launch_source results scalar scratch status tensor tensor_map",
}
"""Their other members serve the runtime."""


def parameters_of(function):
    return words_of(inspect.signature(function))


def words_of(signature):
    words = []
    for one in signature.parameters.values():
        if one.kind == one.KEYWORD_ONLY and not any(word[0] == "*" for word in words):
            words.append("*")
        words.append(str(one.replace(annotation=one.empty)))
    return words[1:] if words[:1] == ["self"] else words


def members_of(kind):
    if kind in FOR_EXTENSIONS:
        return FOR_EXTENSIONS[kind].split()
    ours = (one for one in kind.__mro__ if one.__module__.startswith("baracuda"))
    ours = (one for one in ours if one.__module__ != advice.__name__)  # These only raise.
    names = {name for one in ours for name in (*vars(one), *inspect.get_annotations(one))}
    public = {
        x for x in names if x[0] != "_" or (x[:2] == "__" and is_written(getattr(kind, x, 0)))
    }
    return public - RUNTIME_ONLY - (set() if kind in MADE_BY_USERS else {"__init__"})


def is_written(member):
    """What Python generates differs between its versions."""
    function = inspect.unwrap(member) if inspect.isfunction(member) else None
    return inspect.isfunction(function) and "/baracuda_" in function.__code__.co_filename


def entries_of(name, value):
    if not inspect.isclass(value):
        yield name, parameters_of(value) if inspect.isfunction(value) else []
        if inspect.iscoroutinefunction(value):
            yield f"await {name}", []
    elif issubclass(value, BaseException):
        yield from ((f"{name} is a {base.__name__}", []) for base in value.__mro__[1:-2])
    elif value in built_in_messages().values():
        yield f"{name} is {value.op_name()}", []
    else:
        for field, info in getattr(value, "model_fields", {}).items():
            is_fixed = info.default_factory is None and not isinstance(info.default, Path)
            yield f"{name}.{field}", [repr(info.default)] * is_fixed
        for member in set(members_of(value)) - set(getattr(value, "model_fields", ())):
            yield from entries_of(f"{name}.{member}", getattr(value, member, None))


def python_names():
    for package in PACKAGES:
        for name in package.__all__:
            yield from entries_of(f"{package.__name__}.{name}", getattr(package, name))
    for name, function in vars(ba.ops).items():
        if name[0] != "_":
            yield f"ops.{name}", parameters_of(function)


def stored_steps():
    """The messages that have no function, but which saved pipelines and the wire name."""
    steps = {name: kind for name, kind in built_in_messages().items() if not hasattr(ba.ops, name)}
    return ((f"message {name}", words_of(signature_of(kind))) for name, kind in steps.items())


def commands():
    actions = cli._parser()._actions
    (choice,) = (one for one in actions if isinstance(one, argparse._SubParsersAction))
    for name, parser in choice.choices.items():
        for action in parser._actions:
            yield from (
                (f"baracuda {name} {x}", []) for x in action.option_strings or [action.dest]
            )


def wire():
    """A field is a keyword, with a default if it may be left out."""
    schema = json_schema()
    yield schema["title"], []
    for name, definition in schema["$defs"].items():
        if fields := definition.get("properties"):
            needed = definition.get("required", ())
            yield f"wire {name}", ["*", *(x if x in needed else f"{x}=" for x in fields)]
            yield from ((f"wire {name}.{x}", [type_of(one)]) for x, one in fields.items())
        if name in (kind.__name__ for kind in get_args(ToClient)):  # A client refuses a new field.
            yield f"wire {name} has only", [" ".join(fields)]
        for kind in definition.get("items", {}).get("discriminator", {}).get("mapping", ()):
            yield f"wire {name} takes {kind}", []


def type_of(schema):
    """In short, and without the limits, which may be raised."""
    if "const" in schema or "enum" in schema:
        return " | ".join(map(repr, schema.get("enum") or [schema["const"]]))
    if parts := schema.get("anyOf") or schema.get("oneOf"):
        return " | ".join(map(type_of, parts))
    if schema.get("type") == "array":
        return (
            f"[{', '.join(map(type_of, schema.get('prefixItems') or [schema.get('items', {})]))}]"
        )
    return schema.get("type") or schema.get("$ref", "any").rpartition("/")[2]


def current():
    return dict(sorted([*python_names(), *stored_steps(), *commands(), *wire()]))


def still_works(old, new):
    """Each old word keeps its place, or its name if it is a keyword. Each new one is optional."""
    places = next((at for at, word in enumerate(old) if word[0] == "*"), len(old))
    is_optional = all("=" in word or word[0] == "*" for word in new if word not in old)
    return new[:places] == old[:places] and set(old) - {"*"} <= set(new) and is_optional


def breaks(old, new):
    gone = [f"{name} is gone" for name in old if name not in new]
    changed = (name for name in old if name in new and not still_works(old[name], new[name]))
    return gone + [f"{name} was {old[name]}, and is {new[name]}" for name in changed]


if __name__ == "__main__":
    if found := breaks(json.loads(PINS.read_text()), now := current()):
        sys.exit("\n".join(found))
    lines = (f"{json.dumps(name)}: {json.dumps(words)}" for name, words in now.items())
    PINS.write_text("{\n" + ",\n".join(lines) + "\n}\n")
