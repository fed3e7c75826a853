"""The wire format's JSON Schema. Running this module prints it."""

import json
from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from baracuda_protocol.wire import messages
from baracuda_protocol.wire.frames import VERSION, adapter_of

_FRAMES = {
    "ToWorker": messages.ToWorker,
    "ToDaemon": messages.ToDaemon,
    "ToClient": messages.ToClient,
}
_VALUES = (
    *(messages.Form, messages.Ring, messages.HostArray),
    *(messages.Invoked, messages.Placement, messages.PoolStatus),
)


class _Untitled(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def json_schema() -> dict[str, Any]:
    """The JSON of a frame is one of the first three definitions. Others describe values in it."""
    adapters: dict[str, Any] = {name: adapter_of(kinds) for name, kinds in _FRAMES.items()}
    adapters |= {kind.__name__: TypeAdapter(kind) for kind in _VALUES}
    roots, found = TypeAdapter.json_schemas(
        [(name, "validation", adapter) for name, adapter in adapters.items()],
        schema_generator=_Untitled,
    )
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": f"baracuda-actor's wire format, version {VERSION}",
        "anyOf": [{"$ref": f"#/$defs/{name}"} for name in _FRAMES],
        "$defs": {name: roots[name, "validation"] for name in _FRAMES} | found["$defs"],
    }


def _text() -> str:
    """With a line for each definition."""
    schema = json_schema()
    lines = [f"{json.dumps(name)}: {json.dumps(one)}" for name, one in schema.pop("$defs").items()]
    return json.dumps(schema).removesuffix("}") + ', "$defs": {\n' + ",\n".join(lines) + "\n}}"


if __name__ == "__main__":
    print(_text())
