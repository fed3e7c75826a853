"""The JSON of a saved pipeline. Every later release has to read what this one writes."""

from typing import Annotated, TypeAlias, TypeVar

from pydantic import BaseModel, ConfigDict, Field, JsonValue, ValidationError

from baracuda_protocol.encoding import Json, first_problem
from baracuda_protocol.errors import InvalidRequestError
from baracuda_protocol.layout import ALIGNMENT, MAX_ELEMENTS, MAX_RANK

FORMAT = "baracuda-pipeline"
VERSION = 1

_Count: TypeAlias = Annotated[int, Field(ge=0, le=MAX_ELEMENTS)]
_Distance: TypeAlias = Annotated[int, Field(ge=-MAX_ELEMENTS, le=MAX_ELEMENTS)]


class _Model(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", frozen=True, defer_build=True)


class SavedTensor(_Model):
    storage: _Count
    dtype: str
    shape: list[_Count] = Field(max_length=MAX_RANK)
    strides: list[_Distance] = Field(max_length=MAX_RANK)
    offset: _Distance = 0
    number: bool = False


class SavedNode(_Model):
    op: str
    fields: dict[str, JsonValue]
    results: list[SavedTensor]


class SavedGraph(_Model):
    args: list[JsonValue]
    kwargs: dict[str, JsonValue]
    weights: dict[str, _Count]
    nodes: list[SavedNode]
    outputs: JsonValue


class SavedWeight(_Model):
    size: Annotated[_Count, Field(multiple_of=ALIGNMENT)]
    sha256: str


class Heading(_Model):
    """What all versions have in common."""

    model_config = ConfigDict(extra="ignore")
    format: str
    version: int = Field(ge=1)


class Document(Heading):
    model_config = ConfigDict(extra="forbid")
    name: str
    weights: dict[str, SavedWeight]
    graphs: list[SavedGraph] = Field(min_length=1)


_M = TypeVar("_M", bound=_Model)


def parse(model: type[_M], text: str) -> _M:
    try:
        return model.model_validate_json(text)
    except ValidationError as error:
        raise InvalidRequestError(f"its JSON is malformed: {first_problem(error)}") from None


def parse_tensor(data: Json) -> SavedTensor:
    try:
        return SavedTensor.model_validate(data)
    except ValidationError as error:
        raise InvalidRequestError(f"a tensor is malformed: {first_problem(error)}") from None
