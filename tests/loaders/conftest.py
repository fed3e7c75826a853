from tests.runtime.conftest import serve  # noqa: F401 - a fixture
