"""That each name and keyword reaches the right function, against NumPy."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scipy import special

import faltung as ft

UNARY = """abs arccos arccosh arcsin arcsinh arctan arctanh ceil cos cosh exp expm1 floor isfinite
isinf isnan log log1p logical_not negative round sign sin sinh sqrt square tan tanh"""
BINARY = """add divide equal floor_divide fmod greater greater_equal less less_equal logical_and
logical_or logical_xor maximum minimum multiply not_equal power remainder subtract"""
OTHERS = {
    "erf": special.erf,
    "erfinv": special.erfinv,
    "gelu": lambda x: x * special.ndtr(x),
    "log_softmax": lambda x: special.log_softmax(x, -1),
    "relu": lambda x: np.maximum(x, 0),
    "sigmoid": special.expit,
    "silu": lambda x: x * special.expit(x),
    "softmax": lambda x: special.softmax(x, -1),
    "softplus": lambda x: np.logaddexp(x, 0),
    "squared_difference": lambda a, b: (a - b) ** 2,
    "trunc_divide": lambda a, b: np.trunc(a / b),
}


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("name", [*UNARY.split(), *BINARY.split(), *OTHERS])
def test_elementwise(name, sample, agree):
    arity = 2 if name in [*BINARY.split(), "squared_difference", "trunc_divide"] else 1
    arrays = [sample(3, 17) for _ in range(arity)]
    agree(getattr(ft, name), arrays, (OTHERS.get(name) or getattr(np, name))(*arrays))


@pytest.mark.parametrize("name", ["sum", "prod", "mean", "var", "min", "max", "argmin", "argmax"])
@pytest.mark.parametrize("options", [{}, {"axis": 0}, {"axis": -1, "keepdims": True}], ids=str)
def test_reductions(name, options, sample, agree):
    a = sample(3, 17)
    agree(lambda x: getattr(ft, name)(x, **options), [a], getattr(np, name)(a, **options))


# Each runs once with NumPy as `m` and once with Faltung.
SAME_AS_NUMPY = [
    lambda m, x: m.sum(x, (0, 2)),
    lambda m, x: m.sum(x, axis=()),
    lambda m, x: m.sum(x > 0, 1),
    lambda m, x: m.all(x > -1, 0),
    lambda m, x: m.any(x > 1, 0),
    lambda m, x: m.cumsum(x, axis=1),
    lambda m, x: m.clip(x, -0.5, 1),
    lambda m, x: m.where(x > 0, x, 2),
    lambda m, x: (x * 9).astype(np.int32),
    lambda m, x: x.transpose(2, 0, 1),
    lambda m, x: x.transpose(),
    lambda m, x: m.transpose(x, (1, 0, 2)),
    lambda m, x: m.reshape(x, -1),
    lambda m, x: m.moveaxis(x, 0, -1),
    lambda m, x: m.swapaxes(x, 0, 1),
    lambda m, x: m.flip(x, 1),
    lambda m, x: m.squeeze(m.expand_dims(x, (0, 2)), axis=0),
    lambda m, x: m.tile(x, (1, 2, 3)),
    lambda m, x: m.broadcast_to(x, (2, *x.shape)),
    lambda m, x: m.concat([x, -x], axis=1),
    lambda m, x: m.stack((x, -x), axis=-1),
    lambda m, x: m.split(x, 2, axis=1)[1],
    lambda m, x: m.split(x, [1, 3], axis=2)[1],
    lambda m, x: m.pad(x, 1, constant_values=2.5),
    lambda m, x: m.pad(x, (1, 2), "edge"),
    lambda m, x: m.pad(x, ((0, 0), (2, 1), (0, 3)), mode="reflect"),
    lambda m, x: m.pad(x, [(1, 0)], mode="wrap"),
    lambda m, x: m.take(x, [[2, -1], [0, 0]], axis=1),
    lambda m, x: m.take_along_axis(x, m.argmax(x, 1, keepdims=True), 1),
    lambda m, x: m.matmul(x, x[0].T),
    lambda m, x: m.zeros_like(x) - m.ones_like(x),
    lambda m, x: m.zeros(x.shape, "int32") + m.ones(5, dtype="int32") * m.full((4, 1), 7, "int32"),
    lambda m, x: m.arange(x.shape[1]) + m.arange(9, 1, -2),
]


@pytest.mark.parametrize("f", SAME_AS_NUMPY, ids=lambda f: f"line{f.__code__.co_firstlineno}")
def test_array_functions(f, sample, agree):
    a = sample(3, 4, 5)
    agree(lambda x: f(ft, x), [a], f(np, a))


def windows(x, kernel, pads, stride=(1, 1), dilation=(1, 1), fill=0):
    x = np.pad(x, [(0, 0), (0, 0), *pads], constant_values=fill)
    span = [(k - 1) * d + 1 for k, d in zip(kernel, dilation, strict=True)]
    view = sliding_window_view(x, span, (2, 3))
    return view[:, :, :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]]


def conv(x, w, pads=((0, 0), (0, 0)), **options):
    return np.einsum("nchwij,mcij->nmhw", windows(x, w.shape[2:], pads, **options), w)


@pytest.mark.parametrize(
    ("padding", "pads"),
    [
        ("valid", [(0, 0), (0, 0)]),
        ("half", [(1, 1), (2, 2)]),
        ("full", [(2, 2), (3, 3)]),
        ("same", [(1, 1), (1, 2)]),
        ("causal", [(2, 0), (3, 0)]),
        (2, [(2, 2), (2, 2)]),
        ((5, 2), [(5, 5), (2, 2)]),
        (((2, 0), (1, 3)), [(2, 0), (1, 3)]),
        ([1, (0, 2)], [(1, 1), (0, 2)]),
    ],
    ids=str,
)
def test_every_form_of_padding(padding, pads, sample, agree):
    a, k = sample(2, 3, 7, 8), sample(4, 3, 3, 4)
    agree(lambda x, w: ft.conv(x, w, padding=padding), [a, k], conv(a, k, pads))


def test_convolution_keywords(sample, agree):
    a, k, b = sample(2, 4, 9, 8), sample(6, 2, 3, 2), sample(6)
    options = {"stride": (2, 1), "dilation": (1, 2)}
    halves = zip(np.split(a, 2, 1), np.split(k[..., ::-1, ::-1], 2), strict=True)
    expected = np.concat([conv(x, w, **options) for x, w in halves], 1) + b[:, None, None]
    agree(lambda x: ft.conv(x, k, b, groups=2, flip=True, **options), [a], expected)
    line = ft.conv(ft.input("x", (1, 1, 9)), k[:1, :1, 0], padding=((2, 0),), stride=2)
    assert line.shape == (1, 1, 5)


def test_the_convolution_family(sample, agree):
    a, k, dy, point = sample(2, 3, 6, 5), sample(4, 3, 3, 3), sample(2, 4, 4, 3), sample(5, 3, 1, 1)
    dx = conv(dy, k.swapaxes(0, 1)[..., ::-1, ::-1], [(2, 2)] * 2)
    agree(lambda g: ft.conv_input_grad(g, k, (6, 5)), [dy], dx)
    agree(lambda g: ft.conv_transpose(g, k), [dy], dx)
    assert ft.conv_transpose(dy, k, None, 1, stride=2).shape == (2, 3, 10, 8)
    patches = windows(a, (3, 3), [(0, 0)] * 2)
    dw = np.einsum("nchwij,nmhw->mcij", patches, dy)
    agree(lambda x, g: ft.conv_weight_grad(x, g, (3, 3)), [a, dy], dw)
    local = sample(4, 4, 3, 3, 3, 3)
    agree(
        lambda x: ft.conv_unshared(x, local), [a], np.einsum("nchwij,mhwcij->nmhw", patches, local)
    )
    depth = k[0][:, None]
    expected = conv(np.einsum("nchwij,cij->nchw", patches, k[0]), point)
    agree(lambda x: ft.conv_separable(x.reshape(a.shape), depth, point), [a], expected)


def test_pools(sample, agree):
    a, taps = sample(2, 3, 7, 9), (-2, -1)
    tiles = windows(a, (2, 2), [(0, 0)] * 2, (2, 2))
    agree(lambda x: ft.sum_pool(x, 2), [a], tiles.sum(taps))
    padded = windows(a, (3, 2), [(1, 1)] * 2, (2, 2), fill=np.nan)
    options = {"stride": 2, "padding": 1}
    agree(lambda x: ft.max_pool(x, (3, 2), **options), [a], np.nanmax(padded, taps))
    agree(lambda x: ft.avg_pool(x, (3, 2), **options), [a], np.nansum(padded, taps) / 6)
    options["count_include_pad"] = False
    agree(lambda x: ft.avg_pool(x, (3, 2), **options), [a], np.nanmean(padded, taps))
    assert ft.max_pool(a, 2, ceil_mode=True).shape == (2, 3, 4, 5)
    assert ft.max_pool(a, 2, stride=1, dilation=3).shape == (2, 3, 4, 6)


def test_norms_losses_and_resize(sample, agree):
    a, scale, bias = sample(2, 4, 6), sample(4), sample(4)

    def normal(x, axis, epsilon=1e-5):
        return (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + epsilon)

    expected = normal(a, (0, 2), 0.1) * scale[:, None] + bias[:, None]
    agree(lambda x: ft.batch_norm(x, scale, bias, epsilon=0.1), [a], expected)
    expected = (a - bias[:, None]) / np.sqrt(abs(scale)[:, None] + 1e-5)
    agree(lambda x: ft.batch_norm(x, mean=bias, var=abs(scale)), [a], expected)
    agree(lambda x: ft.layer_norm(x, axis=1), [a], normal(a, (1, 2)))
    expected = normal(a.reshape(2, 2, -1), 2).reshape(a.shape) + bias[:, None]
    agree(lambda x: ft.group_norm(x, 2, bias=bias), [a], expected)
    agree(lambda x: ft.logsumexp(x, 1), [a], special.logsumexp(a, 1))
    expected = -special.log_softmax(a[0], 1)[range(4), [5, 0, 2, 2]]
    agree(lambda x: ft.cross_entropy(x, [5, 0, 2, 2]), [a[0]], expected)
    agree(lambda x: ft.resize(x, scale=2), [a], a.repeat(2, -1))
    line = np.array([[[0, 3]]], "float32")
    options = {"mode": "linear", "coordinates": "align_corners"}
    agree(lambda x: ft.resize(x, (4,), **options), [line], np.float32([[[0, 1, 2, 3]]]))


def test_bad_options_are_named():
    x, w = ft.input("x", (1, 3, 8, 8)), ft.input("w", (2, 3, 3, 3))
    for build, error, message in [
        (lambda: ft.conv(x, w, padding="SAME"), ft.Error, "not one of: valid, half"),
        (lambda: ft.conv(x, w, padding=(1, 1, 1)), ft.ShapeError, "padding"),
        (lambda: ft.conv(x, w, padding=[(1, 2, 3), 0]), ft.ShapeError, "before, after"),
        (lambda: ft.conv(x, w, stride=(2,)), ft.ShapeError, "stride"),
        (lambda: ft.conv(x, w, stride=1.5), TypeError, "expected int, but got float"),
        (lambda: ft.conv(x, w, algorithm="magic"), ft.Error, "magic"),
        (lambda: ft.conv(x, "w"), TypeError, "expected an expression"),
        (lambda: ft.pad(x, 1, "mirror"), ft.Error, "not one of: constant, edge"),
        (lambda: ft.resize(x, scale=2, mode="area"), ft.Error, "not one of: nearest"),
        (lambda: x.astype(np.complex64), ft.Error, "complex64"),
    ]:
        with pytest.raises(error, match=message):
            build()


def test_errors_and_graphs_show_the_name_scope():
    x = ft.input("x", (1, 3, 8, 8))
    with ft.name_scope("stem"):
        y = ft.relu(x)
        with pytest.raises(ValueError, match=r'3 channels.*"stem"') as caught:
            ft.conv(x, ft.input("w", (2, 4, 3, 3)))
    assert isinstance(caught.value, ft.Error)
    assert (y.name, (-y).name) == ("stem", "")
    assert repr(x) == "<Expr x: float32[1,3,8,8]>"
    assert "stem" in ft.format_graph(y)
    assert ft.to_dot([y]).startswith("digraph")
