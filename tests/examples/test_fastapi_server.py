"""The real model in a real uvicorn on loopback. The last test stops the server that all share."""

import asyncio
import json
import os
import re
import subprocess
import sys
from dataclasses import dataclass

import embeddings
import fastapi_server
import httpx
import numpy as np
import pytest
from fastapi_server import MAX_BODY_BYTES, MAX_CHARACTERS, MAX_TEXTS
from prometheus_client.parser import text_string_to_metric_families

import baracuda_actor as ba

MODEL = os.environ.get("MINILM_MODEL") or embeddings.DEFAULT_MODEL
MAX_REQUESTS = 4
SHORT, MEDIUM, LONG = "A man is playing a guitar.", "Rates rose again. " * 8, "Rain fell. " * 99
TEXTS = [SHORT, LONG, "", MEDIUM, "a\0b", "東京は日本の首都です。 Привет 🙂", "x" * MAX_CHARACTERS]


@dataclass(frozen=True)
class Server:
    process: subprocess.Popen
    url: str
    first_metrics: dict[str, float]


def url_of(process):
    log = ""
    for line in process.stderr:
        log += line
        if found := re.search(r"running on (http://127\.0\.0\.1:\d+)", line):
            return found[1]
    pytest.fail(f"the server did not start:\n{log}")


def read_metrics(url):
    """Each metric, summed over its labels."""
    response = httpx.get(f"{url}/metrics", trust_env=False).raise_for_status()
    families = text_string_to_metric_families(response.text)
    return {family.name: sum(sample.value for sample in family.samples) for family in families}


@pytest.fixture(scope="module")
def server(device):
    flags = ["--model", MODEL, "--device", device, "--port=0", f"--max-requests={MAX_REQUESTS}"]
    command = [sys.executable, fastapi_server.__file__, *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = url_of(process)
            yield Server(process, url, read_metrics(url))
        finally:
            process.kill()


@pytest.fixture
async def client(server):
    # Without TLS there is nothing to verify, and loading the certificates is slow.
    options = {"trust_env": False, "verify": False, "timeout": 60}
    async with httpx.AsyncClient(base_url=server.url, **options) as client:
        yield client


@pytest.fixture(scope="module")
def expected(device):
    async def embed():
        async with ba.Service(device) as gpu:
            embedder = await embeddings.Embedder.load(gpu, MODEL, embeddings.default_dtype(gpu))
            return {text: (await embedder.embed([text]))[0] for text in TEXTS}

    return asyncio.run(embed())


def post(client, texts):
    return client.post("/embed", json={"texts": texts})


async def begin_post(client, released):
    """The task of a request that has been sent but for its end, which waits for an event."""
    begun = asyncio.Event()

    async def body():
        yield b'{"texts": '
        begun.set()
        await released.wait()
        yield json.dumps([SHORT]).encode() + b"}"

    task = asyncio.create_task(client.post("/embed", content=body()))
    await begun.wait()
    return task


async def fill(client, released):
    tasks = [await begin_post(client, released) for _ in range(MAX_REQUESTS)]
    await client.get("/health")  # By the time of its answer, the server has read those too.
    return tasks


def assert_vectors(response, texts, expected):
    assert response.status_code == 200, response.text
    vectors = np.array(response.json()["vectors"])
    np.testing.assert_allclose(vectors, [expected[text] for text in texts], atol=2e-3)


async def test_the_vectors_are_those_of_the_embedder(client, expected):
    assert_vectors(await post(client, TEXTS), TEXTS, expected)


async def test_concurrent_clients_get_their_own_vectors(client, expected):
    async def ask(text):
        for count in (1, 2, 1):
            assert_vectors(await post(client, [text] * count), [text] * count, expected)

    await asyncio.gather(*map(ask, TEXTS[2 : 2 + MAX_REQUESTS]))


async def test_no_shape_is_new_after_the_warm_up(server, client, expected):
    for texts in (
        [SHORT, MEDIUM, LONG],
        [SHORT, MEDIUM] * 3,
        [SHORT] * (MAX_TEXTS - 10) + [MEDIUM, LONG] * 5,
    ):
        assert_vectors(await post(client, texts), texts, expected)
    before, after = server.first_metrics, read_metrics(server.url)
    assert after["baracuda_requests"] > before["baracuda_requests"]
    for name in ("baracuda_plans", "baracuda_compiles", "baracuda_loads"):
        assert after[name] == before[name], name


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (b"", "Invalid JSON"),
        (b'{"texts": ["\\ud800"]}', "Invalid JSON"),
        (b'{"texts": ["\xff"]}', "Invalid JSON"),
        pytest.param(b"[" * 100_000, "Invalid JSON", id="nested"),
        (b'["text"]', "should be an object"),
        (b"{}", "Field required"),
        (b'{"texts": ["a"], "model": "b"}', "Extra inputs"),
        (b'{"texts": "text"}', "valid array"),
        (b'{"texts": [1]}', "valid string"),
        (b'{"texts": [NaN]}', "valid string"),
        (b'{"texts": ["a", null]}', "valid string"),
        (b'{"texts": []}', "at least 1 item"),
        pytest.param(json.dumps({"texts": ["a"] * (MAX_TEXTS + 1)}), "at most 32", id="many"),
        pytest.param(json.dumps({"texts": ["a" * (MAX_CHARACTERS + 1)]}), "most 4096", id="long"),
    ],
)
async def test_a_bad_body_is_refused_with_the_reason(client, body, message):
    response = await client.post("/embed", content=body)
    assert response.status_code == 422
    assert message in response.json()["detail"][0]["msg"]


@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize(("excess", "status"), [(0, 200), (1, 413), (8 * MAX_BODY_BYTES, 413)])
async def test_the_size_of_the_body_is_limited(client, chunked, excess, status):
    body = b'{"texts": ["a"]}'.ljust(MAX_BODY_BYTES + excess)

    async def chunks():
        yield body

    response = await client.post("/embed", content=chunks() if chunked else body)
    assert response.status_code == status


async def test_a_full_server_refuses_at_once_and_stays_healthy(client, expected):
    released = asyncio.Event()
    admitted = await fill(client, released)
    refusal = await post(client, [SHORT])
    assert (refusal.status_code, refusal.headers["Retry-After"]) == (503, "1")
    assert (await client.get("/health")).json() == {"ok": True, "state": "running", "problems": []}
    released.set()
    for response in await asyncio.gather(*admitted):
        assert_vectors(response, [SHORT], expected)


async def test_a_flood_is_served_or_refused_and_then_the_server_recovers(server, client, expected):
    for response in await asyncio.gather(*(post(client, [MEDIUM]) for _ in range(64))):
        if response.status_code != 503:
            assert_vectors(response, [MEDIUM], expected)
    for response in await asyncio.gather(*(post(client, [SHORT]) for _ in range(MAX_REQUESTS))):
        assert_vectors(response, [SHORT], expected)
    metrics = read_metrics(server.url)
    assert (metrics["baracuda_healthy"], metrics["baracuda_failed_requests"]) == (1, 0)


async def test_late_work_a_late_body_and_a_closed_service(device, expected, monkeypatch):
    """In this process, where the limits can be changed and the service closed."""
    monkeypatch.setattr(embeddings, "LENGTHS", ())
    monkeypatch.setattr(fastapi_server, "MAX_BODY_SECONDS", 0.1)
    app = fastapi_server.create_app(MODEL, device, max_requests=1, time_limit=1e-4)
    client = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://127.0.0.1")
    async with client, app.router.lifespan_context(app):
        assert (await post(client, [LONG])).status_code == 504
        unfinished = await begin_post(client, asyncio.Event())
        assert (await unfinished).status_code == 408
        app.state.time_limit = 60
        assert_vectors(await post(client, [SHORT]), [SHORT], expected)
        await app.state.gpu.aclose()
        health = await client.get("/health")
        assert (health.status_code, health.json()["state"]) == (503, "closed")
        assert (await post(client, [SHORT])).status_code == 503


@pytest.mark.parametrize("flag", ["--max-requests=0", "--time-limit=nan", "--port=65536"])
def test_a_bad_flag_is_refused(flag, capsys):
    with pytest.raises(SystemExit):
        fastapi_server.parse_options([flag])
    assert "must be" in capsys.readouterr().err


async def test_sigterm_finishes_the_requests_in_flight_and_exits_cleanly(server, client, expected):
    released = asyncio.Event()
    admitted = await fill(client, released)
    server.process.terminate()
    assert "Shutting down" in await asyncio.to_thread(server.process.stderr.readline)
    released.set()
    for response in await asyncio.gather(*admitted):
        assert_vectors(response, [SHORT], expected)
    log = server.process.stderr.read()
    assert server.process.wait(30) == 0, log
    assert "Application shutdown complete" in log
    assert all(line.startswith("INFO:") for line in log.splitlines()), log
