"""Serves all-MiniLM-L6-v2 over HTTP, to this machine only.

    python examples/fastapi_server.py --port 8000
    curl 127.0.0.1:8000/embed --json '{"texts": ["A man is playing a guitar."]}'

POST /embed   {"texts": [...]} gives {"vectors": [...]}, a unit vector for each text, in order.
              It takes 1 to 32 texts of up to 4,096 characters, and reads 256 tokens of each.
                408  the body took over 5 s to arrive
                413  the body is over 1 MiB
                422  the body is not as described
                503  the server is busy, or its device has failed; see Retry-After
                504  the work took longer than --time-limit
GET /health   200, or 503 with the problems
GET /metrics  the service's statistics, for Prometheus
"""

import argparse
import asyncio
import logging
import signal
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import asdict, dataclass
from typing import Annotated

import uvicorn
from embeddings import DEFAULT_MODEL, Embedder, default_dtype, find_model
from fastapi import APIRouter, FastAPI, HTTPException, Request, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from starlette.requests import ClientDisconnect

import baracuda_actor as ba

MAX_TEXTS = 32
MAX_CHARACTERS = 4096
MAX_BODY_BYTES = 2**20
MAX_BODY_SECONDS = 5.0

logger = logging.getLogger("uvicorn.error")
router = APIRouter()


class Texts(BaseModel):
    model_config = ConfigDict(extra="forbid")

    texts: list[Annotated[str, Field(max_length=MAX_CHARACTERS)]] = Field(
        min_length=1, max_length=MAX_TEXTS, fail_fast=True
    )


@dataclass
class Admission:
    """Refuses requests past a limit, since in a queue they would only wait to time out."""

    free: int

    @contextmanager
    def slot(self) -> Iterator[None]:
        if not self.free:  # One event loop runs every request, so this needs no lock.
            raise unavailable("the server is busy")
        self.free -= 1
        try:
            yield
        finally:
            self.free += 1


def unavailable(reason: str) -> HTTPException:
    return HTTPException(503, reason, headers={"Retry-After": "1"})


async def read_body(request: Request) -> bytearray:
    """Counts the bytes as they come, since a chunked body does not declare its size."""
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            raise HTTPException(413, f"the body is over {MAX_BODY_BYTES:,} bytes")
    return body


async def read_texts(request: Request) -> list[str]:
    """FastAPI would read a body of any size, and do so before the request was admitted."""
    try:
        async with asyncio.timeout(MAX_BODY_SECONDS):
            return Texts.model_validate_json(await read_body(request)).texts
    except (TimeoutError, ClientDisconnect):
        raise HTTPException(408, f"the body did not arrive within {MAX_BODY_SECONDS} s") from None
    except ValidationError as error:
        problems = error.errors(include_url=False, include_context=False, include_input=False)
        raise HTTPException(422, problems) from None


@router.post("/embed")
async def embed(request: Request) -> Response:
    state = request.app.state
    with state.admission.slot():
        texts = await read_texts(request)
        try:
            with state.gpu.deadline(state.time_limit):
                vectors = await state.embedder.embed(texts)
        except ba.DeadlineError as error:
            raise HTTPException(504, str(error)) from None
        except ba.BaracudaError as error:  # The texts were valid, so the fault is the server's.
            logger.error("Embedding failed: %r", error)
            raise unavailable(str(error)) from None
        return JSONResponse({"vectors": vectors.tolist()})


@router.get("/health")
async def health(request: Request) -> Response:
    status = request.app.state.gpu.health()
    return JSONResponse(asdict(status), 200 if status.ok else 503)


@router.get("/metrics")
async def metrics(request: Request) -> Response:
    return Response(generate_latest(request.app.state.registry), media_type=CONTENT_TYPE_LATEST)


def create_app(model: str, device: str, max_requests: int, time_limit: float) -> FastAPI:
    gpu = ba.Service(device)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        async with gpu:
            embedder = await Embedder.load(gpu, model, default_dtype(gpu))
            await gpu.warmup(embedder.warm_up)
            app.state.embedder = embedder
            yield

    app = FastAPI(lifespan=lifespan, openapi_url=None)
    app.include_router(router)
    app.state.gpu = gpu
    app.state.admission = Admission(max_requests)
    app.state.time_limit = time_limit
    app.state.registry = CollectorRegistry()
    app.state.registry.register(ba.PrometheusCollector(gpu))
    return app


def parse_options(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--model", default=DEFAULT_MODEL, help="a hub name or a folder (default: %(default)s)")
    add("--device", default="auto", help="auto (the default), cpu, or a GPU such as cuda:0")
    add("--port", type=int, default=8000, help="0 takes a free one (default: %(default)s)")
    add("--max-requests", type=int, default=32, help="in flight at once (default: %(default)s)")
    add("--time-limit", type=float, default=30, help="seconds for each (default: %(default)s)")
    options = parser.parse_args(arguments)
    if not (options.max_requests > 0 and options.time_limit > 0):
        parser.error("--max-requests and --time-limit must be above 0")
    if not 0 <= options.port <= 65535:
        parser.error("--port must be from 0 to 65535")
    return options


def main(arguments: Sequence[str] | None = None) -> None:
    options = parse_options(arguments)
    try:
        model = str(find_model(options.model))
        app = create_app(model, options.device, options.max_requests, options.time_limit)
    except ValueError as error:
        raise SystemExit(f"fastapi_server: {error}") from None
    # Once it has shut down, uvicorn raises the signal again. As with Ctrl+C, the status is then 0.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    uvicorn.run(app, host="127.0.0.1", port=options.port, access_log=False)


if __name__ == "__main__":
    main()
