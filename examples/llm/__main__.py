"""Chats with a Llama-architecture model: a GGUF file, or a Hugging Face folder or name.

    python -m examples.llm HuggingFaceTB/SmolLM2-135M-Instruct

Each line that you type is a message. Ctrl-C stops a reply, and Ctrl-D ends the chat.
"""

import argparse
import asyncio
import contextlib
import io
import signal
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tqdm import tqdm

import baracuda_actor as ba

from . import SETTINGS, ContextFullError, Decoder, Engine, Sampling, Vocabulary, load

Messages = list[dict[str, str]]


async def start(gpu: ba.Service, options: argparse.Namespace) -> tuple[Engine, Vocabulary]:
    with tqdm(desc="Loading", unit="B", unit_scale=True, leave=False, disable=None) as bar:

        def advance(done: int, total: int) -> None:
            bar.total = total
            bar.update(done - bar.n)

        model, vocabulary = await load(gpu, options.model, dtype=options.dtype, progress=advance)
    decoder = Decoder(gpu, model, slots=1, context=min(options.context, model.config.context))
    return Engine(decoder, vocabulary.stop_tokens), vocabulary


async def answer(
    engine: Engine, vocabulary: Vocabulary, messages: Messages, options: argparse.Namespace
) -> None:
    """Prints the reply as it comes. If that is cut short, what was said stays in `messages`."""
    tokens = engine.generate(vocabulary.prompt(messages), options.sampling, options.max_tokens)
    messages.append({"role": "assistant", "content": ""})
    try:
        async for text in vocabulary.stream(tokens):
            messages[-1]["content"] += text
            print(text, end="", flush=True)
    finally:
        print()


def typed_lines() -> Iterator[str]:
    with contextlib.suppress(EOFError):
        while True:
            if line := input("> " if sys.stdin.isatty() else "").strip():
                yield line


@contextlib.contextmanager
def ctrl_c_ends_the_process() -> Iterator[None]:
    """A download cannot be cancelled, and Python would wait for its threads before it left."""
    handler = signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)


def chat(options: argparse.Namespace) -> None:
    """The loop runs only while the model does. Its runner turns Ctrl-C into a cancellation."""
    opening = [{"role": "system", "content": options.system}] if options.system else []
    with asyncio.Runner() as runner:
        gpu = ba.Service(options.device, SETTINGS)
        try:
            runner.run(gpu.start())
            with ctrl_c_ends_the_process():
                engine, vocabulary = runner.run(start(gpu, options))
            messages = list(opening)
            for line in typed_lines():
                messages.append({"role": "user", "content": line})
                try:
                    with contextlib.suppress(KeyboardInterrupt):
                        runner.run(answer(engine, vocabulary, messages, options))
                except ContextFullError as error:
                    print(f"[{error}; starting a new one]", file=sys.stderr)
                    messages = list(opening)
        finally:
            runner.run(gpu.aclose())


def parse_options(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m examples.llm", None, __doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("model", help="a .gguf file, a folder or a hub name")
    add("--system", help="a system message")
    add("--temperature", type=float, default=Sampling.temperature, help="default: %(default)s")
    add("--top-p", type=float, default=Sampling.top_p, help="default: %(default)s")
    add("--seed", type=int, help="default: a new one for each chat")
    add("--max-tokens", type=int, help="of a reply (default: no limit)")
    add("--context", type=int, default=4096, help="tokens in the chat (default: %(default)s)")
    add("--device", default="auto", help="auto (the default), cpu, or a GPU such as cuda:0")
    add("--dtype", choices=["bfloat16", "float16", "float32"], help="default: bfloat16 on a GPU")
    options = parser.parse_args(arguments)
    if options.context < 2 or (options.max_tokens is not None and options.max_tokens < 1):
        parser.error("--context must be at least 2, and --max-tokens at least 1")
    options.sampling = Sampling(options.temperature, options.top_p)
    if options.seed is not None:
        options.sampling = replace(options.sampling, seed=options.seed)
    return options


def main(arguments: Sequence[str] | None = None) -> None:
    for stream in (sys.stdin, sys.stdout):  # A terminal may not have the encoding that it claims.
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    try:
        chat(parse_options(arguments))
    except KeyboardInterrupt:
        sys.exit(130)
    except (ba.BaracudaError, OSError, ValueError) as error:
        sys.exit(f"llm: {error}")


if __name__ == "__main__":
    main()
