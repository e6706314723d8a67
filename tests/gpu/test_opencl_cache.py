"""The programs that are kept on disk."""

import pytest

import faltung as ft

# The selftest needs no probe first, so it fills a cache with few programs.
ONE_CASE = "assert ft.selftest('opencl', only='sum of rows').ok"


def entries(folder):
    return {path.name: (path.stat().st_ino, path.read_bytes()) for path in folder.iterdir()}


def test_processes_fill_it_together_and_the_next_builds_nothing(process, tmp_path):
    for each in [process.start(ONE_CASE, FALTUNG_CACHE_DIR=tmp_path) for _ in range(3)]:
        process.finish(each)
    filled = entries(tmp_path)
    assert filled
    process.prints(ONE_CASE, FALTUNG_CACHE_DIR=tmp_path)
    assert entries(tmp_path) == filled


@pytest.mark.parametrize(
    "damage",
    [
        lambda data, _: b"",
        lambda data, _: data[:-100],
        lambda data, _: data[:-100] + bytes(b ^ 1 for b in data[-100:]),
        lambda _, other: other,
    ],
    ids=["empty", "cut", "flipped", "another's"],
)
def test_a_damaged_entry_is_built_again(damage, process, tmp_path):
    process.prints(ONE_CASE, FALTUNG_CACHE_DIR=tmp_path)
    victim, other, *_ = tmp_path.iterdir()
    damaged = damage(victim.read_bytes(), other.read_bytes())
    victim.write_bytes(damaged)
    process.prints(ONE_CASE, FALTUNG_CACHE_DIR=tmp_path)
    assert victim.read_bytes() != damaged


def test_a_folder_that_cannot_be_made_costs_only_time(process, tmp_path):
    (tmp_path / "file").write_text("kept")
    process.prints(ONE_CASE, FALTUNG_CACHE_DIR=tmp_path / "file" / "cache")
    assert (tmp_path / "file").read_text() == "kept"


def test_new_sizes_need_no_new_programs(normal, tmp_path, monkeypatch):
    rng = ft.Random(0)
    layers = [ft.nn.Conv(3, 8, 5, rng=rng), ft.nn.BatchNorm(8), ft.relu, ft.nn.MaxPool(2)]
    network = ft.nn.Sequential(*layers)
    x = ft.input("x", (None, 3, None, None))
    loss = ft.mean(ft.square(network(x, training=True)))
    f = ft.function([x], ft.grad(loss, list(network.parameters.values())), device="opencl")
    f(normal(3, 3, 40, 41))
    monkeypatch.setenv("FALTUNG_CACHE_DIR", str(tmp_path))
    for shape in [(2, 3, 37, 50), (5, 3, 64, 31), (4, 3, 33, 33)]:
        assert f.verify(normal(*shape)).ok
    assert entries(tmp_path) == {}
