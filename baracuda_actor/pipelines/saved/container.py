"""The safetensors file that holds the JSON and the weights, with their digests. It all blocks."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from baracuda_actor.loaders.safetensors_file import opened
from baracuda_actor.pipelines.saved.schema import (
    FORMAT,
    VERSION,
    Document,
    Heading,
    SavedGraph,
    SavedWeight,
    parse,
)
from baracuda_actor.staging import Array
from baracuda_protocol.errors import InvalidRequestError

_JSON_KEY, _DIGEST_KEY = "pipeline", "sha256"
_PIECE = 2**22
"""safetensors holds the GIL while it reads, so it is asked for this many bytes at a time."""


def write(path: Path, name: str, graphs: list[SavedGraph], arrays: Mapping[str, Array]) -> None:
    import safetensors.numpy

    weights = {key: SavedWeight(size=x.size, sha256=_digest(x.data)) for key, x in arrays.items()}
    document = Document(format=FORMAT, version=VERSION, name=name, weights=weights, graphs=graphs)
    text = document.model_dump_json(exclude_defaults=True)
    metadata = {_JSON_KEY: text, _DIGEST_KEY: _digest(text.encode())}
    try:
        safetensors.numpy.save_file(dict(arrays), path, metadata)
    except safetensors.SafetensorError as error:
        raise OSError(f"cannot write in {path.parent}: {error}") from None


def read(path: Path) -> tuple[Document, dict[str, Array]]:
    with opened(path, "a saved pipeline") as (file, _):
        document = _document(file.metadata() or {})
        if set(file.keys()) != document.weights.keys():
            raise _edited("its weights are not the ones that it lists")
        return document, {key: _weight(file, key, x) for key, x in document.weights.items()}


def _document(metadata: Mapping[str, str]) -> Document:
    if _JSON_KEY not in metadata or _DIGEST_KEY not in metadata:
        raise InvalidRequestError("it is a safetensors file, but not a saved pipeline")
    text = metadata[_JSON_KEY]
    if _digest(text.encode()) != metadata[_DIGEST_KEY]:
        raise _edited("its JSON does not match its SHA-256")
    heading = parse(Heading, text)
    if heading.format != FORMAT:
        raise InvalidRequestError(f"it is not a saved pipeline, but {heading.format!r}")
    if heading.version > VERSION:
        raise InvalidRequestError(
            f"its format, version {heading.version}, is newer than this release's {VERSION}; "
            "upgrade baracuda-actor"
        )
    return parse(Document, text)


def _weight(file: Any, key: str, listed: SavedWeight) -> Array:
    stored = file.get_slice(key)
    if (stored.get_dtype(), stored.get_shape()) != ("U8", [listed.size]):
        raise _edited(f"{key} is not the {listed.size} bytes that it lists")
    array = np.empty(listed.size, np.uint8)
    for start in range(0, listed.size, _PIECE):
        piece = slice(start, min(start + _PIECE, listed.size))
        array[piece] = stored[piece]
    if _digest(array.data) != listed.sha256:
        raise _edited(f"{key} does not match its SHA-256")
    return array


def _digest(data: bytes | memoryview) -> str:
    return hashlib.sha256(data).hexdigest()


def _edited(sign: str) -> InvalidRequestError:
    return InvalidRequestError(f"it was edited or damaged: {sign}")
