"""The model's first layer in a real daemon, behind two uvicorn workers on loopback."""

import asyncio
import contextlib
import json
import os
import re
import signal
from pathlib import Path

import embeddings
import httpx
import numpy as np
import pytest

import baracuda_actor as ba
from tests.pool.processes import daemon, python, socket_folder
from tests.waiting import PATIENCE

MODEL = os.environ.get("MINILM_MODEL") or embeddings.DEFAULT_MODEL
EXAMPLES = Path(embeddings.__file__).parent
TEXTS = ["A man is playing a guitar.", "", "Rates rose again. " * 8, "東京は日本の首都です。"]


@contextlib.contextmanager
def web_workers(count, env):
    """Gives their address once all have started."""
    command = ("-m", "uvicorn", "shared_daemon:app", "--host=127.0.0.1", "--port=0")
    options = {"cwd": EXAMPLES, "env": env, "start_new_session": True}
    with python(
        *command, f"--workers={count}", "--timeout-worker-healthcheck=60", **options
    ) as web:
        try:
            log = ""
            while log.count("startup complete") < count:
                log += (line := web.stderr.readline())
                if not line or "Traceback" in line:
                    pytest.fail(f"the server did not start:\n{log}")
            yield re.search(r"running on (http://127\.0\.0\.1:\d+)", log)[1]
        finally:
            os.killpg(web.pid, signal.SIGKILL)


@pytest.fixture
def model(tmp_path):
    """With one layer and two lengths, there is little to trace."""
    folder, small = embeddings.find_model(MODEL), {"num_hidden_layers": 1, "max_seq_length": 32}
    (tmp_path / "sentence_bert_config.json").write_text(json.dumps(small))
    for name in ("config.json", "model.safetensors", "tokenizer.json"):
        (tmp_path / name).symlink_to((folder / name).resolve())
    return str(tmp_path)


async def test_two_web_workers_share_the_daemon_s_model(gpu, device, model):
    embedder = await embeddings.Embedder.load(gpu, model, embeddings.default_dtype(gpu))
    expected = await embedder.embed(TEXTS)
    with socket_folder() as folder:
        path = folder / "socket"
        env = os.environ | {"MINILM_MODEL": model, "BARACUDA_SOCKET": str(path)}
        with (
            daemon(device, path, "--setup=shared_daemon:setup", cwd=EXAMPLES, env=env),
            web_workers(2, env) as url,
        ):
            options = {"base_url": url, "trust_env": False, "verify": False, "timeout": PATIENCE}
            async with httpx.AsyncClient(**options) as client, ba.connect(path) as observer:
                posts = [client.post("/embed", json={"texts": [text]}) for text in TEXTS * 2]
                responses = [one.raise_for_status() for one in await asyncio.gather(*posts)]
                assert (await client.get("/health")).json()["ok"]
                assert "baracuda_memory_used_bytes" in (await client.get("/metrics")).text
                assert observer.statistics().actors["pipelines"].completed > 0
    vectors = [response.json()["vectors"][0] for response in responses]
    np.testing.assert_allclose(vectors, np.tile(expected, (2, 1)), atol=2e-3)
