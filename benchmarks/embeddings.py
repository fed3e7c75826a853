"""The embeddings example on the real weights, against sentence-transformers in float32."""

import os
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path

import numpy as np
from sentence_transformers import SentenceTransformer

from benchmarks.row import Row

ROOT = Path(__file__).parents[1]
MODEL = os.environ.get("MINILM_MODEL") or "sentence-transformers/all-MiniLM-L6-v2"


async def rows() -> AsyncIterator[Row]:
    licence = (ROOT / "LICENSE").read_text()
    lines = [*licence.splitlines(), *(part.replace("\n", " ") for part in licence.split("\n\n"))]
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "vectors.npy")
        flags = ["--model", MODEL, "--device", "cuda", "--dtype", "float16", "--output", output]
        command = [sys.executable, ROOT / "examples" / "embeddings.py", *flags]
        subprocess.run(command, input="\n".join(lines), text=True, check=True, capture_output=True)
        ours = np.load(output)
    theirs = SentenceTransformer(MODEL, device="cpu").float().encode(lines)
    cosine = float((ours * theirs).sum(1).min())
    name = "MiniLM in float16, against sentence-transformers"
    yield Row(name, "least cosine", cosine, target=0.999, higher_is_better=True)
