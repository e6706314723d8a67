"""pickle and copy.deepcopy."""

import copy
import multiprocessing
import pickle
import subprocess
import sys
from functools import partial

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal

import faltung as ft
from faltung import nn, optim

GLOBAL_LAYER = nn.Linear(4, 4)
GLOBAL_SCALE = ft.parameter(np.float32(2), "scale")


def pickled(value):
    return pickle.loads(pickle.dumps(value))


@pytest.fixture(params=[copy.deepcopy, pickled])
def clone(request):
    return request.param


def apply(layer, values):
    x = ft.input("x", values.shape, values.dtype)
    return ft.function([x], layer(x, training=False))(values)


def residual(channels):
    body = nn.Sequential(nn.Conv(channels, channels, 3, padding=1), nn.BatchNorm(channels))
    gain, half = ft.parameter(np.float32(0.7), "gain"), ft.constant(np.float32(0.5))

    def forward(x, training):
        return ft.relu(x * half + body(x, training) * gain)

    return nn.Layer(forward, {"body": body}, [gain])


def reads_globals(x, _training):
    return GLOBAL_LAYER(x) * GLOBAL_SCALE


def repeated():
    layer = nn.Linear(4, 4)

    def again(x, times):
        return again(layer(x), times - 1) if times else x

    return nn.Layer(lambda x, _: again(x, 2), [layer])


class Hiding:
    def __call__(self, x, _training):
        return GLOBAL_LAYER(x)


class Block:
    def __init__(self):
        self.inner = nn.Linear(4, 4)
        self.layer = nn.Layer(self.forward, (each for each in [self.inner]))

    def forward(self, x, _training):
        return x + self.inner(x)


def network():
    return nn.Sequential(
        nn.Conv(3, 4, 3, name="stem"),
        partial(ft.leaky_relu, negative_slope=0.2),
        residual(4),
        nn.MaxPool(2),
        nn.Flatten(),
        lambda x: ft.tanh(x),
        nn.Linear(4, 2),
    )


def training_step(net, optimizer):
    x = ft.input("x", (5, 3, 4, 4))
    loss = ft.mean((net(x, training=True) - 1) ** 2)
    return ft.function([x], loss, updates=optimizer.updates(loss))


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "uint64", "int16", "bool"])
@pytest.mark.parametrize("shape", [(), (0, 2), (3, 2)])
def test_a_tensor(clone, dtype, shape, rng):
    tensor = ft.Tensor(50 * abs(rng.standard_normal(shape))).astype(dtype)
    other = clone(tensor)
    assert_array_equal(other.numpy(), tensor.numpy(), strict=True)
    assert not np.shares_memory(other.numpy(), tensor.numpy())


def test_a_tensor_stays_on_its_device(clone):
    tensor = ft.Tensor([1.5, -2]).to("opencl")
    assert (clone(tensor).device, list(clone(tensor).numpy())) == (tensor.device, [1.5, -2])


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.Conv(4, 6, [3], rank=1, stride=2, padding="same", groups=2, bias=False),
        lambda: nn.ConvTranspose(4, 2, 3, rank=1, stride=2, output_padding=1),
        lambda: nn.Linear(4, 3, rng=ft.Random(5)),
        lambda: nn.BatchNorm(4, epsilon=0.5),
        lambda: nn.LayerNorm((4, 4)),
        lambda: nn.GroupNorm(2, 4),
        lambda: nn.InstanceNorm(4, affine=True),
        lambda: nn.MultiheadAttention(4, 2, causal=True),
        lambda: nn.LSTM(4, 3, 2, bidirectional=True),
        lambda: nn.Sequential({"a": nn.AvgPool(2), "b": nn.Upsample(3), "c": nn.Linear(6, 2)}),
        lambda: nn.Sequential(nn.AdaptiveAvgPool(3), ft.gelu, nn.Dropout(), nn.Linear(3, 2)),
        lambda: nn.Sequential(lambda x: ft.argmax(x, 1), nn.Embedding(4, 3)),
        lambda: nn.Layer(reads_globals, [GLOBAL_LAYER], [GLOBAL_SCALE]),
        lambda: Block().layer,
        repeated,
    ],
)
def test_a_layer_has_the_same_values_and_shares_none(make, clone, rng):
    layer, x = make(), rng.standard_normal((2, 4, 4), np.float32)
    layer.load_state_dict({k: v + rng.random(v.shape) for k, v in layer.state_dict().items()})
    other, expected = clone(layer), apply(layer, x)
    assert (type(other), repr(other)) == (type(layer), repr(layer))
    assert list(other.state_dict()) == list(layer.state_dict())
    layer.load_state_dict({k: v * 2 for k, v in layer.state_dict().items()})
    assert_array_equal(apply(other, x), expected)
    assert_array_equal(apply(clone(other), x), expected)
    assert (apply(layer, x) != expected).any()


@pytest.mark.parametrize(
    "make",
    [
        partial(optim.SGD, lr=0.03, momentum=0.9, nesterov=True),
        partial(optim.Adam, lr=0.01, betas=(0.8, 0.9), weight_decay=0.1),
        partial(optim.AdamW, lr=0.01),
    ],
)
def test_training_goes_on_from_a_copy(make, clone, rng):
    net, x = network(), rng.standard_normal((5, 3, 4, 4), np.float32)
    first, *others = net.parameters.values()
    optimizer = make([{"params": [first], "lr": 0.007, "weight_decay": 0.2}, {"params": others}])
    step = training_step(net, optimizer)
    step(x)
    optimizer.lr = 0.02
    step(x)
    # The optimiser comes first, so its parameters are met before their layers.
    copies = clone((optimizer, net))
    expected = [step(x) for _ in range(3)]
    again = training_step(*reversed(copies))
    assert [again(x) for _ in range(3)] == expected
    assert_array_equal(apply(copies[1], x), apply(net, x))


def test_accumulated_gradients_and_schedules_are_copied(clone):
    w = ft.parameter(np.float32([1, -2]), "w")
    optimizer = optim.SGD([w], 0.5)
    ft.function([], [], updates=optimizer.accumulate(ft.sum(w * w)))()
    own, other = clone((w, optimizer))
    ft.function([], [], updates=other.apply_accumulated())()
    assert (list(own.value), list(w.value), own.name) == ([0, 0], [1, -2], "w")
    for schedule in optim.cosine_schedule(1, 9, warmup=2), optim.step_schedule(1, 2, 0.3):
        assert list(map(clone(schedule), range(10))) == list(map(schedule, range(10)))


def test_copies_are_further_layers_of_one_network(clone):
    block = nn.Sequential(nn.Linear(4, 4), ft.relu)
    net = nn.Sequential(block, clone(block), clone(block))
    assert len(net.parameters) == 6
    assert len(clone(nn.Sequential(block, block)).parameters) == 2


def test_a_source_of_random_numbers_goes_on_as_the_original_does(clone):
    source = ft.Random(3, "noise")
    ft.function([], source.normal((4,)))()
    other = clone(source)
    draw, again = (ft.function([], each.uniform((4,))) for each in (source, other))
    assert_array_equal([draw(), draw()], [again(), again()])
    assert other.state.name == "noise"


def test_a_function_that_reads_a_derived_weight_is_refused(clone):
    w = ft.parameter(np.float32(1), "w")
    doubled = w * 2
    with pytest.raises(TypeError, match="compute it inside the function"):
        clone(nn.Layer(lambda x, _: x * doubled, [], [w]))
    with pytest.raises(TypeError, match="through a global"):
        clone(nn.Layer(Hiding(), [GLOBAL_LAYER]))


def test_a_scripts_lambda_takes_its_globals_along():
    code = "import pickle, sys, faltung as ft; K = 3; net = ft.nn.Sequential(lambda x: x * K)"
    script = f"{code}; sys.stdout.buffer.write(pickle.dumps(net))"
    net = pickle.loads(subprocess.check_output([sys.executable, "-c", script]))
    assert apply(net, np.float32([-2])) == [-6]


@pytest.fixture
def model(tmp_path):
    x = ft.input("x", ("n", 3, 4, 4))
    ft.save(tmp_path / "m.onnx", [x], network()(x, training=False), metadata={"k": "v"})
    return ft.load(tmp_path / "m.onnx")


@pytest.mark.parametrize("change", ["none", "head", "outputs", "quantized"])
def test_a_model_trains_on_from_a_copy(change, model, clone, rng, tmp_path):
    x = rng.standard_normal((5, 3, 4, 4), np.float32)
    model = {
        "none": lambda: model,
        "head": lambda: model.with_head(7),
        "outputs": lambda: model.with_outputs([model.head().features]),
        "quantized": lambda: model.quantize([x]),
    }[change]()

    def step_of(m, optimizer):
        return training_step(lambda x, training: m(x, training=training)[0], optimizer)

    optimizer = optim.Adam(model.parameters, 1e-3)
    step = step_of(model, optimizer)
    step(x)
    other, its_optimizer = clone((model, optimizer))
    for name in "metadata", "properties", "values":
        assert getattr(other, name) == getattr(model, name)
    assert (list(other.parameters), repr(other.inputs)) == ([*model.parameters], repr(model.inputs))
    expected, again = [step(x) for _ in range(3)], step_of(other, its_optimizer)
    assert [again(x) for _ in range(3)] == expected
    assert_array_equal(other.compile()(x), model.compile()(x))
    other.save(tmp_path / "copy.onnx")
    onnx.checker.check_model(tmp_path / "copy.onnx")


def test_a_pickle_holds_the_weights_once(tmp_path):
    x, layer = ft.input("x", (1, 500)), nn.Linear(500, 500)
    ft.save(tmp_path / "m.onnx", [x], layer(x))
    for each in layer, ft.load(tmp_path / "m.onnx"):
        assert len(pickle.dumps((each, optim.SGD(each.parameters, 1)))) < 1.1e6


def run_both(net, model, x):
    return apply(net, x), model.compile()(x)[0]


def test_another_process_gets_the_same_results(model, rng):
    arguments = network(), model, rng.standard_normal((2, 3, 4, 4), np.float32)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert_array_equal(pool.apply(run_both, arguments), run_both(*arguments))
