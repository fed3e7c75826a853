"""Several web workers share one copy of all-MiniLM-L6-v2, which a daemon holds.

    cd examples
    baracuda serve --setup shared_daemon:setup
    uvicorn shared_daemon:app --host 127.0.0.1 --port 8000 --workers 4
    curl 127.0.0.1:8000/embed --json '{"texts": ["A man is playing a guitar."]}'

Each web worker only tokenises, and never opens the GPU. The texts of all of them share batches.
Either side can be restarted while the other runs. The routes are those of fastapi_server.py.

MINILM_MODEL     a hub name or a folder, for both commands
BARACUDA_SOCKET  for uvicorn: the path that `baracuda serve` was given, if it was given one
"""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from embeddings import (
    DEFAULT_MODEL,
    Embedder,
    default_dtype,
    find_model,
    read_config,
    read_tokenizer,
)
from fastapi import FastAPI
from fastapi_server import Admission, router
from prometheus_client import CollectorRegistry

import baracuda_actor as ba

MODEL = os.environ.get("MINILM_MODEL") or DEFAULT_MODEL
MAX_REQUESTS = 32
TIME_LIMIT = 30.0


async def setup(gpu: ba.Service) -> None:
    """Runs in each of the daemon's workers, and again in any that replaces one."""
    embedder = await Embedder.load(gpu, MODEL, default_dtype(gpu))
    await gpu.deploy("embed", embedder.batched, *embedder.tokenise([""]))


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    """Runs in each web worker."""
    config = read_config(folder := find_model(MODEL))
    tokenizer = read_tokenizer(folder, config["max_seq_length"])
    async with ba.connect(os.environ.get("BARACUDA_SOCKET")) as gpu:
        app.state.gpu = gpu
        app.state.embedder = Embedder(None, gpu.deployed("embed"), tokenizer, config)
        app.state.admission, app.state.time_limit = Admission(MAX_REQUESTS), TIME_LIMIT
        app.state.registry = CollectorRegistry()
        app.state.registry.register(ba.PrometheusCollector(gpu))
        yield


app = FastAPI(lifespan=lifespan, openapi_url=None)
app.include_router(router)
