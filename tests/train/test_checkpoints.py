"""Training repeats bit for bit, also across a checkpoint, and a bad checkpoint changes nothing."""

import resource
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import faltung as ft
from faltung import nn


def trainer(seed=0, threads=1):
    """A step and its optimiser, with every kind of state, partly outside any Sequential."""
    rng = ft.Random(seed)
    body = nn.Sequential(
        *(nn.Conv(3, 16, 3, padding=1, rng=rng), nn.BatchNorm(16), ft.relu, nn.Dropout(rng=rng)),
        *(nn.Conv(16, 16, 3, padding=1, rng=rng), nn.BatchNorm(16), nn.MaxPool(2), nn.Flatten()),
    )
    drop, head = nn.Dropout(0.2, rng=rng), nn.Linear(16 * 8 * 8, 4, rng=rng)
    x, t = ft.input("x", ("n", 3, 16, 16)), ft.input("t", ("n",), "int64")
    loss = ft.mean(ft.cross_entropy(head(drop(body(x, True), True)), t))
    optimizer = ft.optim.AdamW([*body.parameters.values(), *head.parameters.values()])
    updates = optimizer.updates(loss, clip_norm=1)
    return ft.function([x, t], loss, updates=updates, threads=threads), optimizer


def train(step, optimizer, first, last):
    for i in range(first, last):
        rng = np.random.default_rng(i)
        step(rng.standard_normal((24, 3, 16, 16)), rng.integers(0, 4, 24))
        optimizer.lr *= 0.9


def bits(step):
    return [p.value.tobytes() for p in step.state]


def run(code, *args):
    prelude = "import sys; from test_checkpoints import *; "
    command = [sys.executable, "-c", prelude + code, *args]
    return subprocess.run(command, cwd=Path(__file__).parent, check=False).returncode


@pytest.fixture
def saved(tmp_path):
    step, optimizer = trainer()
    train(step, optimizer, 0, 2)
    path = tmp_path / "run.safetensors"
    ft.save_checkpoint(path, step, {"step": "2", "note": "größer"})
    return path


def test_the_same_bits_on_any_number_of_threads():
    results = []
    for threads in (1, 2, 5):
        step, optimizer = trainer(threads=threads)
        start = bits(step)
        train(step, optimizer, 0, 2)
        results.append(bits(step))
        assert all(a != b for a, b in zip(start, results[-1], strict=True))
    assert results[0] == results[1] == results[2]


def test_a_resumed_run_ends_as_an_unbroken_one(saved):
    step, optimizer = trainer()
    train(step, optimizer, 0, 5)
    ft.save_checkpoint(saved.with_name("unbroken"), step)

    again, optimizer = trainer(seed=1)
    assert ft.load_checkpoint(saved, again) == {"step": "2", "note": "größer"}
    train(again, optimizer, 2, 5)
    assert bits(again) == bits(step)

    code = "s, o = trainer(2); p = sys.argv[1]; ft.load_checkpoint(p, s); train(s, o, 2, 5); "
    assert run(code + "ft.save_checkpoint(p, s)", saved) == 0
    assert saved.read_bytes() == saved.with_name("unbroken").read_bytes()


def test_a_training_checkpoint_loads_for_inference(rng, tmp_path):
    def network(seed):
        source = ft.Random(seed)
        first, mean, spread = (nn.Linear(4, 4, rng=source) for _ in range(3))
        body = nn.Sequential(first, nn.BatchNorm(4), nn.Dropout(rng=source))
        return nn.Layer(lambda x, mode: mean(h := body(x, mode)) * spread(h), [spread, mean, body])

    x, a, path = ft.input("x", ("n", 4)), rng.standard_normal((6, 4)), tmp_path / "c"
    trained, fresh = network(0), network(1)
    updates = ft.optim.Adam(trained.parameters, 0.1).updates(ft.sum(trained(x, True)))
    step = ft.function([x], [], updates=updates)
    step(a)
    ft.save_checkpoint(path, step)
    predict = ft.function([x], fresh(x))
    ft.load_checkpoint(path, predict)
    np.testing.assert_array_equal(predict(a), ft.function([x], trained(x))(a))

    with pytest.raises(ft.ModelError, match=r'holds .*"linear#2\.bias".*which the function lacks'):
        ft.load_checkpoint(path, ft.function([x], nn.Linear(4, 4)(x)))
    ft.save_checkpoint(path, predict)
    with pytest.raises(ft.ModelError, match=r'lacks the function.s .*"optim\.adam#1\.lr"'):
        ft.load_checkpoint(path, step)


def test_a_loaded_model_needs_no_call_first(rng, tmp_path):
    x, a = ft.input("x", ("n", 4)), rng.standard_normal((6, 4))
    first, second = nn.Linear(4, 4), nn.Linear(4, 4)
    y = first(second(x))
    ft.save(tmp_path / "m.onnx", [x], [y])
    trained, fresh = ft.load(tmp_path / "m.onnx"), ft.load(tmp_path / "m.onnx")
    updates = ft.optim.SGD(trained.parameters, 0.1, 0.9).updates(ft.sum(trained(x)[0]))
    step = ft.function([x], [], updates=updates)
    step(a)
    for source in (step, trained.compile()):
        ft.save_checkpoint(tmp_path / "c", source)
        ft.load_checkpoint(tmp_path / "c", predict := fresh.compile())
        np.testing.assert_array_equal(predict(a)[0], trained.compile()(a)[0])
    assert not np.allclose(predict(a)[0], ft.function([x], y)(a))


@pytest.mark.parametrize(
    "join",
    [
        lambda f, g, x: nn.Sequential(f, ft.relu, g)(x),
        lambda f, g, x: g(ft.relu(f(x))),
        lambda f, g, x: f(x) - g(x),
    ],
    ids=["sequential", "chain", "branches"],
)
def test_the_order_in_which_layers_are_made_does_not_matter(join, rng, tmp_path):
    x, a = ft.input("x", (2, 4)), rng.standard_normal((2, 4))
    layers = [nn.Linear(4, 4) for _ in range(4)]
    one = ft.function([x], join(layers[0], layers[1], x))
    other = ft.function([x], join(layers[3], layers[2], x))
    ft.save_checkpoint(tmp_path / "c", one)
    ft.load_checkpoint(tmp_path / "c", other)
    np.testing.assert_array_equal(other(a), one(a))


def test_branches_applied_in_another_order_are_refused(tmp_path):
    x = ft.input("x", (2, 4))
    ys = [nn.Linear(4, 4)(x) for _ in range(4)]
    ft.save_checkpoint(tmp_path / "c", ft.function([x], ys[0] - ys[1]))
    with pytest.raises(ft.ModelError, match=r'"linear#2\.weight" where .* "linear#1\.weight"'):
        ft.load_checkpoint(tmp_path / "c", ft.function([x], ys[3] - ys[2]))


def test_the_safetensors_package_reads_and_edits_it(saved):
    tensors = load_file(saved)
    assert tensors["optim.adamw#1.step"] == 2
    assert tensors["optim.adamw#1.lr"] == 1e-3 * 0.9 * 0.9
    assert tensors["dropout#2.random"][1] == 2
    assert tensors["optim.adamw#1.exp_avg_sq.conv#2.weight"].shape == (16, 16, 3, 3)
    assert tensors["batch_norm#2.running_var"].shape == (16,)
    step, optimizer = trainer(seed=1)
    save_file(tensors, saved, safe_open(saved, "numpy").metadata())
    ft.load_checkpoint(saved, step)
    np.testing.assert_array_equal(optimizer.params[0].value, tensors["conv#1.weight"])
    save_file(tensors | {"optim.adamw#1.lr": np.array(0.5)}, saved, {"faltung.format_version": "1"})
    ft.load_checkpoint(saved, step)
    assert optimizer.lr == 0.5


def test_every_type_and_several_functions(rng, tmp_path):
    types = ["bool", "int8", "uint8", "float16", "int32", "float32", "int64", "float64"]
    values = {name: rng.integers(-9, 9, 3).astype(name) for name in types}
    values["empty"] = np.zeros((0, 2), "f")
    params = [ft.parameter(value, name, value.dtype) for name, value in values.items()]
    functions = [ft.function([], params[:5]), ft.function([], params[3:])]
    ft.save_checkpoint(tmp_path / "c", functions)
    for p in params:
        p.value = np.zeros_like(p.value)
    assert ft.load_checkpoint(tmp_path / "c", functions) == {}
    for p in params:
        np.testing.assert_array_equal(p.value, values[p.name], strict=True)
        np.testing.assert_array_equal(load_file(tmp_path / "c")[p.name], p.value, strict=True)


def test_a_bad_file_is_refused_and_assigns_nothing(saved):
    good, tensors = saved.read_bytes(), load_file(saved)
    metadata = safe_open(saved, "numpy").metadata()

    def edited(tensors, metadata=metadata):
        save_file(tensors, saved, metadata)
        return saved.read_bytes()

    last = "linear#1.weight"
    step, _ = trainer(seed=1)
    before = bits(step)
    for content, message in [
        (b"", "not a safetensors file"),
        (b"PK\3\4 is how a zip file starts", "not a safetensors file"),
        (good[:100], "truncated"),
        (good[:-1], "truncated"),
        (good + b"\0", "1 bytes follow"),
        (good[:-1] + bytes([good[-1] ^ 1]), "do not match"),
        (good.replace(b'"step":"2"', b'"step":"3"'), "do not match"),
        (good.replace(b'"shape"', b'"shope"', 1), "header is damaged"),
        (good.replace(b"[0,", b"[1,", 1), "wrong offsets"),
        (edited(tensors, None), "not a Faltung checkpoint"),
        (edited(tensors, metadata | {"faltung.format_version": "2"}), '"2" is newer'),
        (edited({k: v for k, v in tensors.items() if k != last}), f'lacks the function.s "{last}"'),
        (edited(tensors | {"spare": np.ones(1)}), 'holds "spare"'),
        (edited(tensors | {last: tensors[last].reshape(1024, 4)}), rf'"{last}" is F32\[1024,4\]'),
        (edited(tensors | {last: tensors[last].astype("int16")}), f'"{last}" is I16'),
    ]:
        saved.write_bytes(content)
        with pytest.raises(ft.ModelError, match=f"run.safetensors: .*{message}"):
            ft.load_checkpoint(saved, step)
        assert bits(step) == before
    with pytest.raises(ft.ModelError, match=r"absent: .*No such file"):
        ft.load_checkpoint(saved.with_name("absent"), step)


def test_no_flipped_bit_changes_what_is_loaded(rng, tmp_path):
    w, path = ft.parameter(rng.standard_normal(3), name="w"), tmp_path / "c"
    f = ft.function([], w)
    ft.save_checkpoint(path, f)
    good, before = path.read_bytes(), bits(f)
    refused = 0
    for i in range(len(good)):
        path.write_bytes(good[:i] + bytes([good[i] ^ 1 << rng.integers(8)]) + good[i + 1 :])
        try:
            ft.load_checkpoint(path, f)
        except ft.ModelError:
            refused += 1
        assert bits(f) == before
    assert refused >= len(good) - len("faltung.crc32")


def test_ambiguous_state_is_refused(tmp_path):
    def step_of(*names):
        params = [ft.parameter(np.ones(2, "f"), name=name) for name in names]
        return ft.function([], [], updates=ft.optim.Adam(params).updates(ft.sum(sum(params))))

    x = ft.input("x", ("n",))
    w = ft.parameter(np.float32(2), name="w")
    per_shape = ft.function_per_shape([x], lambda inputs: [inputs[0] * w * len(inputs[0])])
    for function, metadata, message in [
        (step_of("w", "w"), None, 'two parameters are called "w"'),
        (step_of("w", ""), None, r"float32\[2\] has no name"),
        (ft.function([], [ft.Random(i).normal(2) for i in (0, 1)]), None, 'called "random"'),
        (step_of("w"), {"faltung.crc32": "0"}, "reserved"),
        (step_of("__metadata__"), None, "reserves"),
        (per_shape, None, "until it has been called"),
    ]:
        with pytest.raises(ft.Error, match=message):
            ft.save_checkpoint(tmp_path / "c", function, metadata)
    with pytest.raises(TypeError, match="all str"):
        ft.save_checkpoint(tmp_path / "c", step_of("w"), {"epoch": 1})
    assert list(tmp_path.iterdir()) == []
    per_shape([1.0])
    assert [p.name for p in per_shape.state] == ["w"]


def save_past_a_size_limit(path):
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
    with pytest.raises(ft.Error, match=r"run\.safetensors: cannot write it: File too large"):
        ft.save_checkpoint(path, trainer()[0])


def test_a_full_disk_leaves_the_previous_file(saved):
    before = saved.read_bytes()
    assert run("save_past_a_size_limit(sys.argv[1])", saved) == 0
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


def test_saving_follows_a_link_and_keeps_permissions(saved, monkeypatch):
    step, _ = trainer()
    monkeypatch.chdir(saved.parent)
    saved.chmod(0o600)
    Path("latest").symlink_to(saved.name)
    for name in ("latest", "new"):
        ft.save_checkpoint(name, step)
    assert saved.read_bytes() == Path("new").read_bytes()
    assert saved.stat().st_mode & 0o777 == 0o600
    Path("runs").mkdir()
    Path("runs/next").symlink_to("unborn")
    Path("chain").symlink_to("runs/next")
    ft.save_checkpoint("chain", step)
    assert Path("chain").is_symlink()
    assert Path("runs/unborn").read_bytes() == saved.read_bytes()
    Path("loop").symlink_to("loop")
    for path, message in [(".", "not a regular"), ("absent/c", "No such"), ("loop", "Too many")]:
        with pytest.raises(ft.Error, match=message):
            ft.save_checkpoint(path, step)
