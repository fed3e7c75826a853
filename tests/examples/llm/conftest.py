import pytest


def saved_llama(heads, tmp_path_factory):
    from tests.examples.llm import files

    model, folder = files.random_llama(heads), tmp_path_factory.mktemp("llama")
    files.write_folder(folder, model)
    return model, folder


@pytest.fixture(scope="session")
def wide(tmp_path_factory):
    """A model of transformers, and its folder."""
    return saved_llama(16, tmp_path_factory)


@pytest.fixture(scope="session")
def narrow(tmp_path_factory):
    """The same, for tests that are not about kernels."""
    return saved_llama(2, tmp_path_factory)
