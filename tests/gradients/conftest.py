from tests.ops.conftest import gpu  # noqa: F401 - a fixture
