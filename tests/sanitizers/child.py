"""Runs the stress with a sanitized extension: `python -m tests.sanitizers.child FOLDER MODE`."""

import asyncio
import importlib.util
import logging
import sys
from pathlib import Path


def main(folder, completion, seed="0"):
    spec = importlib.util.spec_from_file_location("baracuda_actor._lane", Path(folder, "_lane.so"))
    sys.modules[spec.name] = extension = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(extension)

    from tests.sanitizers import mock_backend, stress

    assert mock_backend._lane is extension
    logging.disable(logging.WARNING)  # The stress restarts actors on purpose.
    driver = mock_backend.Driver(Path(folder, "mock_driver.so"))
    asyncio.run(stress.main(driver, completion, int(seed)))
    print("finished")


if __name__ == "__main__":
    main(*sys.argv[1:])
