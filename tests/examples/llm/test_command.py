"""`python -m examples.llm`."""

import io
import signal
import subprocess
import sys

import pytest

from examples.llm.__main__ import main
from tests.examples.llm import files
from tests.runtime.support import ROOT

ENDLESS_DOWNLOAD = """
import os, signal, threading
from examples.llm import __main__, loading

def download(*_, **__):
    os.kill(os.getpid(), signal.SIGINT)
    threading.Event().wait()

loading.snapshot_download = download
__main__.main(["some/model", "--device", "cpu"])
"""


def test_the_command_refuses_what_it_cannot_load(device, narrow, tmp_path):
    other = files.write_gguf(tmp_path / "a.gguf", *narrow, lambda name: "F32", "gemma3")
    for model, message in [
        (other, "the architecture is gemma3"),
        (tmp_path / "missing.gguf", "No such file"),
        (tmp_path, r"has no config\.json"),
    ]:
        with pytest.raises(SystemExit, match=message):
            main([str(model), "--device", device])


def test_the_command_chats_and_outlives_a_full_context(device, narrow, monkeypatch, capsys):
    """Its last line is not UTF-8."""

    def chat(lines):
        monkeypatch.setattr(
            "sys.stdin", io.TextIOWrapper(io.BytesIO(lines), "utf-8", "surrogateescape")
        )
        options = "--dtype float32 --context 64 --max-tokens 4 --seed 1"
        main([str(narrow[1]), "--device", device, *options.split()])
        return capsys.readouterr()

    alone, after = chat(b"Caf\xe9\n"), chat(b"x" * 64 + b"\n\nCaf\xe9\n")
    assert alone.out.strip()
    assert after.out == "\n" + alone.out
    assert "fills a context of 64" in after.err


def test_ctrl_c_does_not_wait_for_a_download():
    ended = subprocess.run([sys.executable, "-c", ENDLESS_DOWNLOAD], cwd=ROOT, timeout=60)
    assert ended.returncode == -signal.SIGINT
