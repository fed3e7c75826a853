"""Runs the stress with a sanitized build: `python -m tests.sanitizers.child FOLDER MODE [SEED]`.

The mode is a completion strategy, or else "late-callback", which needs an exit of its own.
"""

import asyncio
import importlib.util
import logging
import sys
from pathlib import Path


def main(folder, mode, seed="0"):
    spec = importlib.util.spec_from_file_location("baracuda_actor._lane", Path(folder, "_lane.so"))
    sys.modules[spec.name] = extension = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(extension)

    from tests.sanitizers import mock_backend, stress

    assert mock_backend._lane is extension
    logging.disable(logging.WARNING)  # The stress restarts actors on purpose.
    driver = mock_backend.Driver(Path(folder, "mock_driver.so"))
    if mode == "late-callback":
        asyncio.run(stress.exiting_after_a_fault(driver))
    else:
        asyncio.run(stress.main(driver, mode, int(seed)))
    print("finished")


if __name__ == "__main__":
    main(*sys.argv[1:])
