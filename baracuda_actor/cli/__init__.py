"""The `baracuda` command."""

import argparse
import sys
from collections.abc import Sequence

from baracuda_actor.cli import demo, info, serve, status
from baracuda_protocol.errors import BaracudaError

_INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs a command, and gives its exit status."""
    options = _parser().parse_args(arguments)
    try:
        status: int = options.run(options)
    except BaracudaError as error:
        print("baracuda:", *str(error).split(), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return _INTERRUPTED
    return status


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="baracuda", description="An actor-based asynchronous GPU execution service."
    )
    commands = parser.add_subparsers(title="commands", dest="command", required=True)
    for name, module in (("info", info), ("demo", demo), ("serve", serve), ("status", status)):
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        command.set_defaults(run=module.run)
    commands.choices["demo"].add_argument(
        "--device", default="auto", help="auto (the default), cpu, or a GPU such as cuda:0"
    )
    serve.configure(commands.choices["serve"])
    status.configure(commands.choices["status"])
    return parser
