"""Every public function's first and second derivatives, against finite differences in float64."""

import inspect
from functools import partial

import numpy as np
import pytest
from harness import declare, relative_error

import faltung as ft

MATRIX, IMAGE = (3, 4), (2, 4, 5, 6)
CONV = {
    "stride": (2, 1),
    "padding": ((1, 0), (2, 1)),
    "dilation": (1, 2),
    "groups": 2,
    "flip": True,
}
FILTERS, DY = (6, 2, 3, 2), (2, 6, 2, 7)
POOL = {"window": (3, 2), "stride": 2, "padding": 1, "dilation": (1, 2), "ceil_mode": True}

ANYWHERE = """
    abs arcsinh arctan cos cosh erf exp expm1 gelu leaky_relu negative relu sigmoid silu sin sinh
    softplus square tanh""".split()  # noqa: SIM905
BINARY = """
    add divide fmod maximum minimum multiply remainder squared_difference subtract
    """.split()  # noqa: SIM905
REDUCTIONS = ["logsumexp", "max", "mean", "min", "norm", "prod", "sum", "var"]
# Their results are whole numbers or booleans, or are constant almost everywhere.
FLAT = """
    all any arange argmax argmin ceil equal floor floor_divide greater greater_equal isfinite isinf
    isnan less less_equal logical_and logical_not logical_or logical_xor not_equal ones ones_like
    non_max_suppression round sign stop_gradient trunc_divide zeros
    zeros_like""".split()  # noqa: SIM905
NOT_OPERATIONS = """
    has_grad load_bytes load_npy_as_stored load_checkpoint save_checkpoint
    check_grad constant devices format_graph from_dlpack function function_per_shape input selftest
    is_parameter load load_image load_npy name_scope parameter preprocess_imagenet save_npy to_dot
    load_safetensors save_safetensors place_image preprocess_image
    mpi_world save save_image started_by_mpirun version""".split()  # noqa: SIM905


def within(f, domain):
    return lambda x: f(domain(x))


def each(f, key, values):
    return lambda *arrays: [f(*arrays, **{key: value}) for value in values]


def gathered(f, x):
    return [f(x, np.int64([[2, 0, 2, -1], [1, 1, 0, 0], [0, 2, 2, 2]]), axis) for axis in (0, 1)]


def pooled_in_every_layout(z, t):
    orders = {"bc01": (0, 1, 2, 3), "b01c": (0, 2, 3, 1), "c01b": (1, 2, 3, 0)}
    return [
        y
        for layout, order in orders.items()
        for y in ft.prob_max_pool(z.transpose(order), (2, 3), t.transpose(order), layout=layout)
    ]


# For each name: what to differentiate, and its arguments' shapes.
CASES = {
    **{name: (getattr(ft, name), MATRIX) for name in ANYWHERE},
    **{name: (getattr(ft, name), (2, 1, 4), (3, 1)) for name in BINARY},
    **{
        name: (each(getattr(ft, name), "axis", [0, (0, 2), None]), (2, 3, 2)) for name in REDUCTIONS
    },
    **{n: (within(getattr(ft, n), ft.exp), MATRIX) for n in ("log", "log1p", "sqrt")},
    **{
        name: (within(getattr(ft, name), lambda x: 0.9 * ft.tanh(x)), MATRIX)
        for name in ("arccos", "arcsin", "arctanh", "erfinv", "tan")
    },
    "arccosh": (within(ft.arccosh, lambda x: 1.1 + x * x), MATRIX),
    "power": (lambda a, b: [ft.power(ft.exp(a), b), a**2, a**3, a**-1, 2**b], MATRIX, (4,)),
    "clip": (lambda x, a, b: ft.clip(x, -abs(a), abs(b)), (5, 4), (4,), (5, 1)),
    "where": (lambda a, b: ft.where(a > b, a, b * b), MATRIX, (4,)),
    "matmul": (lambda a, b, v: [a @ b, a @ v, v @ b, v @ v], (2, 1, 3, 4), (3, 4, 2), (4,)),
    "cumsum": (each(ft.cumsum, "axis", [0, 1, None]), MATRIX),
    "full": (lambda x: ft.full((2, 3), x), ()),
    "broadcast_to": (lambda x: ft.broadcast_to(x, (2, 3, 4)), (3, 1)),
    "expand_dims": (partial(ft.expand_dims, axis=1), MATRIX),
    "squeeze": (ft.squeeze, (3, 1, 2)),
    "moveaxis": (lambda x: ft.moveaxis(x, 0, 2), (2, 3, 4)),
    "swapaxes": (lambda x: ft.swapaxes(x, 0, 2), (2, 3, 4)),
    "flip": (each(ft.flip, "axis", [1, None]), MATRIX),
    "tile": (lambda x: ft.tile(x, (2, 1, 3)), MATRIX),
    "concat": (lambda a, b: ft.concat([a, b, a], 1), MATRIX, (3, 2)),
    "stack": (lambda a, b: ft.stack([a, b], 1), MATRIX, MATRIX),
    "split": (lambda x: ft.split(x, 2, 1) + ft.split(x, [1]), MATRIX),
    "pad": (
        lambda x, v: [
            ft.pad(x, (1, 2), constant_values=v),
            *(ft.pad(x, (2, 5), mode) for mode in ("edge", "reflect", "wrap")),
        ],
        *(MATRIX, ()),
    ),
    "take": (partial(gathered, ft.take), MATRIX),
    "take_along_axis": (partial(gathered, ft.take_along_axis), MATRIX),
    "put_along_axis": (
        lambda x, v: [
            ft.put_along_axis(x, [[2, 0, 2, -1], [1, 1, 0, 0], [0, 3, 2, 2]], v, 1, mode=mode)
            for mode in ("replace", "add", "multiply", "minimum", "maximum")
        ],
        *(MATRIX, MATRIX),
    ),
    "top_k": (lambda x: [ft.top_k(x, 2)[0], ft.top_k(x, 2, axis=0, largest=False)[0]], MATRIX),
    "einsum": (partial(ft.einsum, "iij,jk,k->ki"), (3, 3, 4), (4, 2), (2,)),
    "reshape": (lambda x: ft.reshape(x, (2, -1)), MATRIX),
    "transpose": (lambda x: ft.transpose(x, (1, 2, 0)), (2, 3, 4)),
    "Expr.astype": (lambda x: x.astype("float32").astype("float64"), MATRIX),
    "Expr.__getitem__": (lambda x: [x[1], x[::-2, 1:3], x[None, ..., -1], x[2:2]], MATRIX),
    "conv": (partial(ft.conv, **CONV), IMAGE, FILTERS, (6,)),
    "conv_input_grad": (partial(ft.conv_input_grad, input_size=(5, 6), **CONV), DY, FILTERS),
    "conv_weight_grad": (partial(ft.conv_weight_grad, kernel_size=(3, 2), **CONV), IMAGE, DY),
    "conv_transpose": (partial(ft.conv_transpose, output_padding=1, **CONV), DY, FILTERS, (4,)),
    "conv_unshared": (partial(ft.conv_unshared, **CONV), IMAGE, (*DY[1:], *FILTERS[1:]), (6,)),
    "conv_separable": (partial(ft.conv_separable, **CONV), IMAGE, (8, 1, 3, 2), (2, 4, 1, 1), (2,)),
    "max_pool": (partial(ft.max_pool, **POOL), IMAGE),
    "sum_pool": (partial(ft.sum_pool, **POOL), IMAGE),
    "avg_pool": (each(partial(ft.avg_pool, **POOL), "count_include_pad", [True, False]), IMAGE),
    "prob_max_pool": (pooled_in_every_layout, (2, 3, 4, 6), (2, 3, 2, 2)),
    "prob_max_pool_channels": (lambda z, t: ft.prob_max_pool_channels(z, 2, t), MATRIX, (3, 2)),
    "resize": (
        lambda x: [
            *each(partial(ft.resize, size=(7, 4)), "mode", ["nearest", "linear", "cubic"])(x),
            ft.resize(x, (2, 4), mode="linear", antialias=True),
        ],
        IMAGE,
    ),
    "grid_sample": (each(ft.grid_sample, "mode", ["linear", "cubic"]), IMAGE, (2, 3, 2, 2)),
    "softmax": (each(ft.softmax, "axis", [0, 1]), MATRIX),
    "log_softmax": (each(ft.log_softmax, "axis", [0, 1]), MATRIX),
    "cross_entropy": (
        lambda z, y: [ft.cross_entropy(z, y), ft.cross_entropy(z, [3, 0, 0])],
        *(MATRIX, MATRIX),
    ),
    **{
        name: (getattr(ft, name), MATRIX, MATRIX)
        for name in ("binary_cross_entropy_with_logits", "huber_loss", "l1_loss", "mse_loss")
    },
    "focal_loss": (lambda z, t: ft.focal_loss(z, ft.sigmoid(t)), MATRIX, MATRIX),
    "dice_loss": (lambda p, t: ft.dice_loss(ft.sigmoid(p), ft.sigmoid(t)), IMAGE, IMAGE),
    "adaptive_avg_pool": (
        lambda x: [ft.adaptive_avg_pool(x, 1), ft.adaptive_avg_pool(ft.broadcast_to(x, IMAGE), 2)],
        IMAGE,
    ),
    "batch_norm": (
        lambda x, a, b, m, v: [ft.batch_norm(x, a, b), ft.batch_norm(x, a, b, m, ft.exp(v))],
        *(IMAGE, (4,), (4,), (4,), (4,)),
    ),
    "layer_norm": (partial(ft.layer_norm, axis=2), IMAGE, (5, 6), (6,)),
    "group_norm": (lambda x, a, b: ft.group_norm(x, 2, a, b), IMAGE, (4,), (4,)),
    "attention": (
        lambda q, k, v, bias: [
            ft.attention(q, k, v, mask=bias, causal=True),
            ft.attention(q, k, v, mask=np.tri(3, 5, -1, dtype=bool), scale=0.7),
        ],
        *((2, 3, 4), (2, 5, 4), (5, 2), (3, 5)),
    ),
    "stable forms": (
        lambda x: [ft.log(p) for p in (ft.softmax(x), 1 - ft.sigmoid(x), 1 + ft.exp(x))],
        MATRIX,
    ),
    "grad": (lambda x: ft.grad(ft.sum(ft.tanh(x @ x)), [x]), (3, 3)),
    "vjp": (lambda x, g: ft.vjp([ft.softmax(x)], [x], [g]), MATRIX, MATRIX),
    "jvp": (lambda x, v: ft.jvp([ft.softmax(x)], [x], [v]), MATRIX, MATRIX),
    "dropout": (lambda x: ft.dropout(x, 0.3, ft.Random(0)), MATRIX),
    "Random": (
        lambda a, b: [
            getattr(ft.Random(0), name)(MATRIX, a, b, "float64")
            for name in ("uniform", "normal", "truncated_normal")
        ],
        *((4,), (3, 1)),
    ),
}


def listed(outputs):
    return [outputs] if isinstance(outputs, ft.Expr) else list(outputs)


def build(name, rng):
    f, *shapes = CASES[name]
    arrays = [rng.standard_normal(shape) for shape in shapes]
    inputs = declare(arrays, known=True)
    return inputs, listed(f(*inputs)), arrays


def test_every_public_function_is_listed():
    public = {
        name
        for name, value in vars(ft).items()
        if callable(value) and not inspect.isclass(value) and not name.startswith("_")
    }
    assert public - {*CASES, *FLAT, *NOT_OPERATIONS} == set()


@pytest.mark.parametrize("name", CASES)
def test_to_second_order(name, rng, device):
    inputs, outputs, arrays = build(name, rng)
    # Behind a curve, even a linear function's gradient is itself differentiated.
    report = ft.check_grad(inputs, [ft.sin(y) for y in outputs], arrays, order=2, device=device)
    assert report.ok, report
    assert report.derivatives == 2 * len(inputs)


@pytest.mark.parametrize("name", ["conv", "max_pool", "prob_max_pool", "prod", "batch_norm"])
def test_to_third_order(name, rng, device):
    inputs, outputs, arrays = build(name, rng)
    report = ft.check_grad(inputs, [ft.sin(y) for y in outputs], arrays, order=3, device=device)
    assert report.ok, report
    assert report.derivatives == 3 * len(inputs)


@pytest.mark.parametrize("name", CASES)
def test_jvp_is_the_transpose_of_vjp(name, rng, device):
    inputs, outputs, arrays = build(name, rng)
    tangents = [rng.standard_normal(x.shape) for x in inputs]
    cotangents = [rng.standard_normal(y.shape) for y in outputs]
    both = ft.jvp(outputs, inputs, tangents) + ft.vjp(outputs, inputs, cotangents)
    results = ft.function(inputs, both, device=device)(*arrays)
    terms = [np.vdot(a, b) for a, b in zip(results, cotangents + tangents, strict=True)]
    assert sum(terms[: len(outputs)]) == pytest.approx(sum(terms[len(outputs) :]), rel=1e-6)


@pytest.mark.parametrize("name", [name for name in CASES if name not in ("Random", "dropout")])
def test_float32_gradients_with_unknown_sizes(name, normal, device):
    f, *shapes = CASES[name]
    arrays = [normal(*shape) for shape in shapes]

    def compiled(sizes, device):
        inputs = [ft.input(f"x{i}", shape) for i, shape in enumerate(sizes)]
        loss = sum(ft.sum(ft.sin(y)) for y in listed(f(*inputs)))
        return ft.function(inputs, ft.grad(loss, inputs), device=device)

    # A size that is to broadcast must be known, as must a separable convolution's channels.
    kept = {1, IMAGE[1]} if name == "conv_separable" else {1}
    gradients = compiled([[n if n in kept else None for n in shape] for shape in shapes], device)
    report = gradients.verify(*arrays)
    assert report.ok, report
    expected = compiled(shapes, "reference")(*arrays)
    for result, value in zip(gradients(*arrays), expected, strict=True):
        assert relative_error(result, value) < 1e-4
