"""The disk cache never serves a stale or damaged kernel, and never stands in a call's way."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from kernels_cu.runtime import cache, nvrtc
from kernels_cu.runtime import kernel as kernel_module
from kernels_cu.runtime.emulator import compiler
from kernels_cu.runtime.kernel import CompileError, Kernel
from tests.libraries import run_python

KERNEL = Kernel("test.cu", "kernel<1>", "template <int> __global__ void kernel() {}")
PAYLOAD = b'["symbol", []]\n' + bytes(range(256))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("REFCONV_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


class Builder:
    def __init__(self):
        self.calls = []

    def __call__(self, *arguments):
        self.calls.append(arguments)
        return PAYLOAD


@pytest.fixture
def build():
    return Builder()


def test_an_entry_is_built_once(build):
    assert cache.fetch({"a": 1, "b": 2}, build) == cache.fetch({"b": 2, "a": 1}, build) == PAYLOAD
    assert len(build.calls) == 1


def builds_once_more(build, compile_kernel):
    before = len(build.calls)
    compile_kernel()
    compile_kernel()
    assert len(build.calls) == before + 1


OTHER_KERNELS = [replace(KERNEL, source=KERNEL.source + "\n"), replace(KERNEL, entry="kernel<2>")]


def test_the_key_of_a_cubin_covers_all_that_shapes_it(build, monkeypatch):
    monkeypatch.setattr(nvrtc, "_build", build)
    monkeypatch.setattr(nvrtc, "version", lambda: (13, 0))
    monkeypatch.setattr(nvrtc, "_toolkit", lambda: ("include", "digest"))
    for kernel in (KERNEL, *OTHER_KERNELS):
        builds_once_more(build, lambda kernel=kernel: nvrtc.compile_kernel(kernel, "sm_80"))
    builds_once_more(build, lambda: nvrtc.compile_kernel(KERNEL, "sm_90"))
    changes = {"version": (13, 1), "_toolkit": ("include", "another digest")}
    for name, value in changes.items():
        monkeypatch.setattr(nvrtc, name, lambda value=value: value)
        builds_once_more(build, lambda: nvrtc.compile_kernel(KERNEL, "sm_80"))


def test_a_key_covers_the_headers_that_a_kernel_includes_and_no_others(build, monkeypatch):
    fetch, headers = cache.fetch, dict(kernel_module.headers_in("include"))
    monkeypatch.setattr(cache, "fetch", lambda inputs, _: fetch(inputs, build))
    monkeypatch.setattr(kernel_module, "headers_in", lambda folder: headers)
    monkeypatch.setattr(compiler, "_version", lambda _: "12")
    monkeypatch.setattr(nvrtc, "version", lambda: (13, 0))
    monkeypatch.setattr(nvrtc, "_toolkit", lambda: ("include", "digest"))
    kernel = replace(KERNEL, source=f'#include "mma.cuh"\n{KERNEL.source}')
    for name, builds in (("mma.cuh", 2), ("numeric.cuh", 4), ("reduce.cuh", 4)):
        headers[name] += "\n"
        nvrtc.compile_kernel(kernel, "sm_80")
        compiler.kernel_library(compiler.Compiler(("c++",)), kernel, "sm_80", False)
        assert len(build.calls) == builds


def test_every_option_of_nvrtc_is_in_the_key(build, monkeypatch):
    keys = []
    monkeypatch.setattr(nvrtc, "_build", build)
    monkeypatch.setattr(nvrtc, "version", lambda: (13, 0))
    monkeypatch.setattr(nvrtc, "_toolkit", lambda: ("include", "digest"))
    monkeypatch.setattr(cache, "fetch", lambda inputs, make: keys.append(repr(inputs)) or make())
    nvrtc.compile_kernel(KERNEL, "sm_80")
    ((_, options),) = build.calls
    assert [option for option in options if option not in keys[0]] == ["--include-path=include"]


def test_the_key_of_an_emulated_kernel_covers_all_that_shapes_it(build, monkeypatch):
    fetch = cache.fetch
    monkeypatch.setattr(cache, "fetch", lambda inputs, _: fetch(inputs, build))
    monkeypatch.setattr(compiler, "_version", lambda _: "12")
    usual = {"compiler": compiler.Compiler(("c++",)), "kernel": KERNEL, "arch": "sm_80", "check": False}
    arguments = [{}, {"arch": "sm_90"}, {"check": True}, {"compiler": compiler.Compiler(("c++", "-O3"))}]
    for change in (*arguments, *({"kernel": kernel} for kernel in OTHER_KERNELS)):
        builds_once_more(build, lambda change=change: compiler.kernel_library(**{**usual, **change}))
    for name, value in {"_version": "13", "_own_sources": {}}.items():
        monkeypatch.setattr(compiler, name, lambda *_, value=value: value)
        builds_once_more(build, lambda: compiler.kernel_library(**usual))


@pytest.mark.parametrize(
    "damage",
    [lambda entry: b"", lambda entry: entry[:10], lambda entry: entry[:-1], lambda entry: entry[:-1] + b"?"],
    ids=["empty", "no_digest", "truncated", "changed"],
)
def test_a_damaged_entry_is_rebuilt_and_replaced(folder, build, damage):
    cache.fetch({}, build)
    (path,) = folder.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert cache.fetch({}, build) == cache.fetch({}, build) == PAYLOAD
    assert len(build.calls) == 2


def test_an_entry_under_another_name_is_not_served(folder):
    cache.fetch({"n": 1}, lambda: b"one")
    cache.fetch({"n": 2}, lambda: b"two")
    first, second = folder.iterdir()
    first.write_bytes(second.read_bytes())
    assert (cache.fetch({"n": 1}, lambda: b"one"), cache.fetch({"n": 2}, lambda: b"two")) == (b"one", b"two")


def test_a_read_only_cache_is_still_read(folder, build, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError

    cache.fetch({"n": 1}, build)
    monkeypatch.setattr(os, "replace", refuse)  # File modes would not stop root.
    assert [cache.fetch({"n": n}, build) for n in (1, 2, 2)] == [PAYLOAD] * 3
    assert len(build.calls) == 3
    assert len(list(folder.iterdir())) == 1


def test_a_cache_that_cannot_be_made_only_costs_time(folder, build):
    folder.write_text("a file in the folder's place")
    assert cache.fetch({}, build) == PAYLOAD


def test_a_failed_build_is_not_remembered(build):
    def fail():
        raise CompileError

    with pytest.raises(CompileError):
        cache.fetch({}, fail)
    assert cache.fetch({}, build) == PAYLOAD


def test_concurrent_processes_see_whole_entries(folder):
    script = """
from kernels_cu.runtime import cache
for n in range(60):
    payload = bytes([n]) * 200_000
    assert cache.fetch({"n": n}, lambda: payload) == payload
"""
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(run_python, [script] * 3))
    assert [path.suffix for path in folder.iterdir()] == [".bin"] * 60
    assert cache.fetch({"n": 7}, bytes) == bytes([7]) * 200_000


@pytest.mark.slow
@pytest.mark.uses_gpu
def test_real_kernels_survive_a_race_and_then_damage(folder):
    script = """
import contextlib, kernels_cu
from tests.libraries import has_gpu
with contextlib.nullcontext() if has_gpu() else kernels_cu.emulate():
    print(kernels_cu.conv([[1.0], [2.0]], [[[3.0], [4.0]]]).tolist())
"""
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(run_python, [script] * 2)) == ["[[11.0]]\n"] * 2
    for path in folder.iterdir():
        path.write_bytes(path.read_bytes()[:1000])
    assert run_python(script) == "[[11.0]]\n"
