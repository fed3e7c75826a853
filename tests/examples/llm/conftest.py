import pytest


@pytest.fixture(scope="session")
def reference():
    from tests.examples.llm import files

    return files.random_llama()


@pytest.fixture(scope="session")
def folder(reference, tmp_path_factory):
    from tests.examples.llm import files

    files.write_folder(folder := tmp_path_factory.mktemp("llama"), reference)
    return folder
