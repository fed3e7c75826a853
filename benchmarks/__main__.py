"""Measures baracuda-actor against PyTorch on the first GPU, and exits 1 if a target is missed."""

import argparse
import json
import sys
from pathlib import Path

from baracuda_actor.backend import count_gpus
from benchmarks import report
from benchmarks.row import Row
from benchmarks.runner import GROUPS, NEED_NO_GPU, run


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"any of {', '.join(GROUPS)}")
    parser.add_argument("--json", type=Path, default=Path("benchmarks.json"), help="the results")
    parser.add_argument(
        "--page",
        nargs="*",
        type=Path,
        metavar="JSON",
        help=f"put that file in {report.PAGE.name}, followed by these from other machines",
    )
    options = parser.parse_args()
    if options.page is not None:
        runs = [json.loads(path.read_text()) for path in (options.json, *options.page)]
        measured = {group for one in runs for group in one["groups"]}
        if lost := [group for one in runs for group in one["failed"] if group not in measured]:
            parser.error(f"these groups failed, and no other file has them: {', '.join(lost)}")
        report.write_page(runs)
        return 0
    if unknown := set(options.groups) - set(GROUPS):
        parser.error(f"there is no group {unknown.pop()!r}; choose from {', '.join(GROUPS)}")
    groups = options.groups or list(GROUPS)
    if not NEED_NO_GPU.issuperset(groups) and not count_gpus():
        parser.error("the benchmarks need a GPU, and a CUDA build of PyTorch")
    for results in run(groups):
        options.json.write_text(json.dumps(results, indent=2) + "\n")
    if results["groups"]:
        print(report.table(results))
    if failed := results["failed"]:
        parser.exit(1, f"These groups failed: {', '.join(failed)}\n")
    return not all(Row(**row).met for group in results["groups"].values() for row in group)


if __name__ == "__main__":
    sys.exit(main())
