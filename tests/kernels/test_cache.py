"""The cache of compiled kernels, which must never give a wrong or a broken one."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

import baracuda_actor as ba
from kernels_cuda import compiler
from kernels_cuda.compiler import Compiler
from kernels_cuda.kernel import Kernel, source_of
from tests.latch import HEADER
from tests.runtime.support import run_python

SOURCE = '#include "types.cuh"\nextern "C" __global__ void fill(float16* x) { *x = 1; }'


@pytest.fixture
def compiles(monkeypatch):
    sources, compile_ = [], Compiler.compile
    monkeypatch.setattr(Compiler, "compile", lambda *a: sources.append(a[1]) or compile_(*a))
    return sources


def test_a_second_compiler_reads_what_the_first_wrote(tmp_path, compiles):
    assert Compiler("sm_90", tmp_path).cubin(SOURCE) == Compiler("sm_90", tmp_path).cubin(SOURCE)
    assert len(compiles) == 1


def test_the_source_the_architecture_and_the_headers_are_in_the_key(
    tmp_path, compiles, monkeypatch
):
    headers = shutil.copytree(compiler.DEVICE_CODE, tmp_path / "device")
    monkeypatch.setattr(compiler, "DEVICE_CODE", headers)
    Compiler("sm_90", tmp_path).cubin(SOURCE)
    Compiler("sm_90", tmp_path).cubin(SOURCE.replace("= 1", "= 2"))
    Compiler("sm_80", tmp_path).cubin(SOURCE)
    (headers / "types.cuh").write_text("using float16 = short;")
    Compiler("sm_90", tmp_path).cubin(SOURCE)
    assert len(compiles) == 4


@pytest.mark.parametrize("keep", [0, 10, -1])
def test_an_entry_that_was_cut_short_is_compiled_again(tmp_path, compiles, keep):
    whole = Compiler("sm_90", tmp_path).cubin(SOURCE)
    (entry,) = (path for path in tmp_path.rglob("*") if path.is_file() and path.stat().st_size > 99)
    entry.write_bytes(entry.read_bytes()[:keep])
    assert [Compiler("sm_90", tmp_path).cubin(SOURCE) for _ in range(2)] == [whole, whole]
    assert len(compiles) == 2


def test_a_folder_that_cannot_be_written_costs_only_time(tmp_path, caplog):
    (tmp_path / "file").touch()
    assert b"fill" in Compiler("sm_90", tmp_path / "file" / "cache").cubin(SOURCE)
    assert "will not be kept" in caplog.text


def test_a_folder_that_becomes_read_only_costs_only_time(tmp_path, monkeypatch):
    def refuse(*arguments):
        raise PermissionError

    monkeypatch.setattr(compiler.FileStreamProgramCache, "__setitem__", refuse)
    assert b"fill" in Compiler("sm_90", tmp_path).cubin(SOURCE)


def test_compilers_may_share_a_cold_folder(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        cubins = set(pool.map(lambda _: Compiler("sm_90", tmp_path).cubin(SOURCE), range(4)))
    assert len(cubins) == 1


def test_an_error_shows_the_line():
    with pytest.raises(ba.CompileError, match="no_such_name"):
        Compiler("sm_90").compile("__global__ void broken() { no_such_name(); }")


def test_a_planner_that_miscounts_its_words_does_not_compile():
    assert Compiler("sm_90").compile(source_of([Kernel((HEADER,), "Hold", 4, 1)]))
    with pytest.raises(ba.CompileError, match="static assertion"):
        Compiler("sm_90").compile(source_of([Kernel((HEADER,), "Hold", 5, 1)]))


@pytest.mark.cuda
def test_many_first_calls_compile_once_and_the_next_process_not_at_all(tmp_path):
    script = """
        import asyncio, sys
        import baracuda_actor as ba
        from baracuda_protocol import Add
        from kernels_cuda.compiler import Compiler

        compile_ = Compiler.compile
        Compiler.compile = lambda *arguments: print("compiled") or compile_(*arguments)

        async def client(gpu, actor, size):
            result = await actor.ask(Add(await gpu.upload([1.0] * size), 1.0))
            assert (await result.numpy() == 2).all()

        async def main():
            async with ba.Service("cuda", ba.Settings(cache_dir=sys.argv[1])) as gpu:
                actors = [gpu.blas, gpu.solver, gpu.fft, gpu.elementwise, gpu.attention] * 10
                await asyncio.gather(*(client(gpu, a, 9 + i) for i, a in enumerate(actors)))

        asyncio.run(main())
        """
    with ThreadPoolExecutor(2) as pool:
        racers = list(pool.map(lambda _: run_python(script, tmp_path), range(2)))
    assert sorted(done.stdout.count("compiled") for done in racers) in ([0, 1], [1, 1])
    assert run_python(script, tmp_path).stdout.count("compiled") == 0
