"""Chat with a Llama-architecture model. docs/llm.md is the guide."""

from .decoder import Decoder, Sampling
from .engine import SETTINGS, ContextFullError, Engine
from .loading import load
from .model import Config, Layer, Llama
from .text import Vocabulary

__all__ = [
    "SETTINGS",
    "Config",
    "ContextFullError",
    "Decoder",
    "Engine",
    "Layer",
    "Llama",
    "Sampling",
    "Vocabulary",
    "load",
]
