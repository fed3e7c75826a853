"""Measures baracuda-actor against PyTorch on the first GPU, and exits 1 if a target is missed."""

import argparse
import json
import sys
from pathlib import Path

from baracuda_actor.backend import count_gpus
from benchmarks import report
from benchmarks.row import Row
from benchmarks.runner import GROUPS, run


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"any of {', '.join(GROUPS)}")
    parser.add_argument("--json", type=Path, default=Path("benchmarks.json"), help="the results")
    parser.add_argument("--page", action="store_true", help=f"put that file in {report.PAGE.name}")
    options = parser.parse_args()
    if options.page:
        report.write_page(json.loads(options.json.read_text()))
        return 0
    if unknown := set(options.groups) - set(GROUPS):
        parser.error(f"there is no group {unknown.pop()!r}; choose from {', '.join(GROUPS)}")
    if not count_gpus():
        parser.error("the benchmarks need a GPU, and a CUDA build of PyTorch")
    results = run(options.groups or list(GROUPS))
    options.json.write_text(json.dumps(results, indent=2) + "\n")
    print(report.table(results))
    return not all(Row(**row).met for group in results["groups"].values() for row in group)


if __name__ == "__main__":
    sys.exit(main())
