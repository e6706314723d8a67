"""The optimisers against their published rules, written out in NumPy."""

import numpy as np
import pytest

import faltung as ft
from faltung import optim


def sgd(w, g, state, t, lr, momentum=0, weight_decay=0, nesterov=False):
    g = g + weight_decay * w
    state["b"] = momentum * state.get("b", 0) + g
    return w - lr * (g + momentum * state["b"] if nesterov else state["b"])


def adam(w, g, state, t, lr, betas=(0.9, 0.999), eps=1e-8, weight_decay=0):
    g = g + weight_decay * w
    m = state["m"] = betas[0] * state.get("m", 0) + (1 - betas[0]) * g
    v = state["v"] = betas[1] * state.get("v", 0) + (1 - betas[1]) * g * g
    return w - lr * m / (1 - betas[0] ** t) / (np.sqrt(v / (1 - betas[1] ** t)) + eps)


def adamw(w, g, state, t, lr, weight_decay=0.01, **options):
    return adam(w * (1 - lr * weight_decay), g, state, t, lr, **options)


CASES = [
    (optim.SGD, sgd, {}),
    (optim.SGD, sgd, {"momentum": 0.9, "weight_decay": 0.1}),
    (optim.SGD, sgd, {"momentum": 0.8, "weight_decay": 0.1, "nesterov": True}),
    (optim.Adam, adam, {}),
    (optim.Adam, adam, {"betas": (0, 0.9), "eps": 0.01, "weight_decay": 0.1}),
    (optim.AdamW, adamw, {}),
    (optim.AdamW, adamw, {"betas": (0.5, 0), "eps": 0.1, "weight_decay": 0.3}),
]
SHAPES = [(3, 7), (5,), ()]


@pytest.mark.parametrize(("kind", "rule", "options"), CASES)
@pytest.mark.parametrize(
    ("dtype", "clip_norm"), [("float32", None), ("float32", 4), ("float64", 4)]
)
def test_steps_follow_the_rule(kind, rule, options, dtype, clip_norm, rng, device):
    weights = [rng.standard_normal(shape).astype(dtype) for shape in SHAPES]
    params = [ft.parameter(w) for w in weights]
    inputs = [ft.input(f"x{i}", shape, dtype) for i, shape in enumerate(SHAPES)]
    loss = sum(ft.sum(ft.sin(p) * x) for p, x in zip(params, inputs, strict=True))
    optimizer = kind(dict(zip("abc", params, strict=True)), 0.1, **options)
    updates = optimizer.updates(loss, clip_norm=clip_norm)
    step = ft.function(inputs, loss, updates=updates, device=device)
    states = [{} for _ in SHAPES]
    for t, (lr, size) in enumerate([(0.1, 3), (0.1, 0.3), (0.03, 2), (0, 1), (0.2, 0.5)], 1):
        optimizer.lr = lr
        assert optimizer.lr == lr
        arrays = [size * rng.standard_normal(shape) for shape in SHAPES]
        step(*arrays)
        gradients = [np.cos(w) * a for w, a in zip(weights, arrays, strict=True)]
        norm = np.sqrt(sum(np.sum(g * g) for g in gradients))
        scale = min(1, clip_norm / (norm + 1e-6)) if clip_norm else 1
        for i, p in enumerate(params):
            old = np.float64(weights[i])
            weights[i] = rule(old, scale * gradients[i], states[i], t, lr, **options)
            np.testing.assert_allclose(p.value, weights[i], 0, 5e-6 if dtype == "float32" else 1e-7)


@pytest.mark.parametrize(("kind", "rule", "options"), CASES)
def test_the_states_are_updated_together(kind, rule, options):
    g = ft.input("g", (40, 50))
    updates = kind([ft.parameter(np.ones((40, 50), "f"))], 0.1, **options).apply([g], clip_norm=1)
    steps = ft.function([g], [], updates=updates).steps(np.ones((40, 50)))
    large = [s for s in steps if s.shape[-2:] == (40, 50)]
    states = sum(p.shape == (40, 50) for p in updates)
    assert [s.op for s in large] == ["elementwise"] * len(large)
    assert sum(np.prod(s.shape) for s in large) == states * 2000
    # Adam's weights wait for the step that corrects the moments' bias.
    assert len(large) == (2 if states == 3 else 1)


@pytest.mark.parametrize("group", [None, ft.Group()])
def test_accumulated_batches_step_as_one(group, rng, device):
    x = ft.input("x", ("n", 4))

    def trainer():
        layer = ft.nn.Linear(4, 3, rng=ft.Random(0))
        return layer, ft.mean(ft.sin(layer(x))), optim.SGD(layer.parameters, 0.5, 0.9)

    whole, loss, optimizer = trainer()
    step = ft.function([x], loss, updates=optimizer.updates(loss, clip_norm=0.25), device=device)
    pieces, loss, optimizer = trainer()
    add = ft.function([x], loss, updates=optimizer.accumulate(loss, x.shape[0]), device=device)
    updates = optimizer.apply_accumulated(clip_norm=0.25, group=group)
    apply = ft.function([], [], updates=updates, device=device)
    apply()  # Nothing is accumulated yet.
    for a in rng.standard_normal((3, 7, 4)) * [[[3]], [[0.1]], [[1]]]:
        step(a)
        for part in np.split(a, [1, 5]):
            add(part)
        apply()
        np.testing.assert_allclose(pieces.weight.value, whole.weight.value, 0, 1e-6)


def test_float16_weights_keep_float32_moments(rng):
    start = rng.standard_normal(6).astype("float16")
    w, g = ft.parameter(start), ft.input("g", (None,))
    ft.function([g], [], updates=optim.Adam([w], 0.25).apply([g]))(np.full(6, 1e-4))
    np.testing.assert_allclose(w.value, start - 0.25, 0, 2e-3)


def test_mistakes_are_named():
    w = ft.parameter(np.ones(3, "f"), name="w")
    optimizer, other = optim.Adam([w]), ft.parameter(np.ones(3, "f"))
    assert len(optim.SGD([other, w], 0.1).updates(ft.sum(w))) == 2
    for build, error, message in [
        (lambda: optim.SGD([], 0.1), ft.Error, "no parameters"),
        (lambda: optim.SGD([w, w], 0.1), ft.Error, '"w" is listed twice'),
        (lambda: optim.SGD([w + 1], 0.1), ft.Error, "not a parameter"),
        (lambda: optim.SGD(w, 0.1), TypeError, "a list or a mapping"),
        (lambda: optim.SGD([ft.Random(0).state], 0.1), ft.Error, "must be a float"),
        (lambda: optim.SGD([w], -1), ft.Error, "SGD: lr is -1"),
        (lambda: optim.SGD([w], 1, nesterov=True), ft.Error, "needs a momentum"),
        (lambda: optim.AdamW([w], betas=(0.9, 1)), ft.Error, "AdamW: betas"),
        (lambda: optim.AdamW([w], weight_decay=-1), ft.Error, "weight_decay is -1"),
        (lambda: setattr(optimizer, "lr", np.nan), ft.Error, "lr is nan"),
        (lambda: optimizer.updates(ft.sum(other)), ft.Error, 'Adam: no gradient .* such as "w"'),
        (lambda: optimizer.accumulate(ft.sum(ft.stop_gradient(w))), ft.Error, "no gradient"),
        (lambda: optimizer.updates(ft.argmax(w) * 1.0), ft.Error, "no gradient"),
        (lambda: optimizer.updates(w), ft.Error, "scalar"),
        (lambda: optimizer.updates(ft.sum(w), clip_norm=0), ft.Error, "clip_norm is 0"),
        (lambda: optimizer.apply([w, w]), ft.Error, "2 gradients for 1"),
        (lambda: optimizer.apply([w[:1]]), ft.ShapeError, 'parameter "w"'),
        (lambda: optimizer.accumulate(ft.sum(w), w), ft.ShapeError, "must be a scalar"),
    ]:
        with pytest.raises(error, match=message):
            build()
