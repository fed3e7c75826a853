"""From messages to tokens, and from a stream of tokens back to text."""

import contextlib
import json
import time
from collections.abc import AsyncGenerator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn, Self

from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment
from tokenizers import Tokenizer

from . import gguf_tokenizer

PLAIN_TEMPLATE = "{{ bos_token }}{{ messages | map(attribute='content') | join }}"
"""A model that has no chat template continues the text."""
ENDS_OF_TURN = ("<|eot_id|>", "<|eom_id|>", "<|im_end|>")
UNFINISHED = "\N{REPLACEMENT CHARACTER}"


def read_json(path: Path) -> dict[str, Any]:
    """An optional file of settings."""
    try:
        return json.loads(path.read_bytes()) if path.is_file() else {}
    except ValueError as error:
        raise ValueError(f"{path} is cut off or is not JSON: {error}") from None


def refuse(message: str) -> NoReturn:
    raise TemplateError(message)


@dataclass(frozen=True)
class Vocabulary:
    tokenizer: Tokenizer
    template: str
    bos_token: str
    eos_token: str
    stop_tokens: frozenset[int]

    @classmethod
    def of_folder(cls, folder: Path) -> Self:
        if not (description := read_json(folder / "tokenizer.json")):
            raise ValueError(f"{folder} has no tokenizer.json")
        description |= {"padding": None, "truncation": None}
        config = read_json(folder / "tokenizer_config.json")
        template = config.get("chat_template")
        if (separate := folder / "chat_template.jinja").is_file():
            template = separate.read_text("utf-8")
        elif isinstance(template, list):
            template = {one["name"]: one["template"] for one in template}.get("default")
        ends = (config.get(name) or "" for name in ("bos_token", "eos_token"))
        bos, eos = (one["content"] if isinstance(one, dict) else one for one in ends)
        settings = read_json(folder / "config.json") | read_json(folder / "generation_config.json")
        stops = settings.get("eos_token_id")
        return cls._of(description, template, bos, eos, stops if type(stops) is list else [stops])

    @classmethod
    def of_gguf(cls, metadata: Mapping[str, Any]) -> Self:
        description, tokens = gguf_tokenizer.describe(metadata), metadata["tokenizer.ggml.tokens"]
        ids = [metadata.get(f"tokenizer.ggml.{x}_token_id") for x in ("bos", "eos", "eot", "eom")]
        bos, eos = ("" if one is None else tokens[one] for one in ids[:2])
        return cls._of(description, metadata.get("tokenizer.chat_template"), bos, eos, ids[1:])

    @classmethod
    def _of(
        cls, description: Any, template: str | None, bos: str, eos: str, stops: list[int | None]
    ) -> Self:
        try:
            tokenizer = Tokenizer.from_str(json.dumps(description))
        except Exception as error:  # The package has no class of its own.
            raise ValueError(f"the tokenizer cannot be read: {error}") from None
        if hasattr(tokenizer, "compile"):  # From tokenizers 1.0.
            tokenizer = tokenizer.compile()
        ends = [
            x["id"] for x in description["added_tokens"] if x["content"] in (eos, *ENDS_OF_TURN)
        ]
        stop_tokens = frozenset(token for token in (*stops, *ends) if token is not None)
        return cls(tokenizer, template or PLAIN_TEMPLATE, bos, eos, stop_tokens)

    def prompt(self, messages: Sequence[Mapping[str, str]]) -> list[int]:
        """Each message has a `role` and a `content`. The model's turn comes next."""
        # The template is a program that came with the model, so it runs in a sandbox.
        sandbox = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        try:
            text = sandbox.from_string(self.template).render(
                messages=messages,
                add_generation_prompt=True,
                bos_token=self.bos_token,
                eos_token=self.eos_token,
                raise_exception=refuse,
                strftime_now=time.strftime,
            )
        except Exception as error:  # Jinja lets those of Python through.
            raise ValueError(f"the chat template failed: {error}") from None
        return self.tokenizer.encode(text, add_special_tokens=False).ids

    async def stream(self, tokens: AsyncGenerator[int, None]) -> AsyncGenerator[str, None]:
        """Holds tokens back until they make whole characters. Closing this closes `tokens`."""
        shown: list[int] = []
        held: list[int] = []
        async with contextlib.aclosing(tokens):
            async for token in tokens:
                held.append(token)
                if (text := self._after(shown, held)) and not text.endswith(UNFINISHED):
                    shown, held = held, []
                    yield text
        if text := self._after(shown, held):
            yield text

    def _after(self, shown: list[int], held: list[int]) -> str:
        """Decoded alone, a word could lose the space before it."""
        return self.tokenizer.decode(shown + held)[len(self.tokenizer.decode(shown)) :]
