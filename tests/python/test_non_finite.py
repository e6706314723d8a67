"""A NaN or an Inf is named, wherever it comes from."""

import warnings

import numpy as np
import pytest

import faltung as ft

X = ft.input("x", (1, 2, 6, 6))


def network(sample, bad=np.nan, dtype="float32"):
    """A batch norm is folded into the weight, and an argmax hides the NaN from the result."""
    values = sample(3, 2, 3, 3).astype(dtype)
    values[1, 0, 2, 1] = bad
    good, w = ft.parameter(sample(2, 2, 1, 1), "good"), ft.parameter(values, "stem")
    norm = [ft.parameter(1 + abs(sample(3)), f"norm{i}") for i in range(4)]
    return ft.argmax(ft.batch_norm(ft.conv(ft.conv(X, good), w.astype("float32")), *norm), axis=1)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("bad", [np.nan, -np.inf])
def test_verify_names_a_weight(bad, dtype, sample):
    report = ft.function([X], network(sample, bad, dtype)).verify(sample(*X.shape))
    found = report.non_finite
    assert (found.kind, found.name, found.index) == ("weight", "stem", (1, 0, 2, 1))
    assert 'weight "stem"' in str(report) and "1 of 54" in found.message


def test_verify_names_an_argument_before_a_weight(sample):
    x = sample(*X.shape)
    x[0, 1, 4, 5] = np.inf
    found = ft.function([X], network(sample)).verify(x).non_finite
    assert (found.kind, found.name, found.index) == ("argument", "x", (0, 1, 4, 5))


def test_an_infinite_constant_is_named_only_if_it_reaches_a_result(sample):
    with ft.name_scope("mask"):
        masked = X + ft.constant(np.float32([0, 0, 0, 0, 0, -np.inf]))
    x = sample(*X.shape)
    assert ft.function([X], ft.softmax(masked)).verify(x).non_finite is None
    found = ft.function([X], masked).verify(x).non_finite
    assert (found.kind, found.name, found.index) == ("constant", "mask", (5,))


@pytest.mark.parametrize(
    ("operation", "make"),
    [
        ("log", ft.log),
        ("sqrt", ft.sqrt),
        ("exp", lambda y: ft.exp(abs(y) * 1000)),
        ("divide", lambda y: y / ft.relu(y)),
    ],
)
@pytest.mark.parametrize("after_a_layer", [False, True])
def test_verify_names_the_operation_in_a_fused_step(operation, make, after_a_layer, sample):
    with ft.name_scope("before"):
        y = (ft.conv(X, ft.parameter(sample(4, 2, 3, 3))) if after_a_layer else X) * 2 - 0.5
    with ft.name_scope("culprit"):
        y = make(y)
    with ft.name_scope("after"):
        y = y * 3 + 1
    found = ft.function([X], y).verify(sample(*X.shape)).non_finite
    assert (found.kind, found.operation, found.node) == ("step", operation, "culprit")
    assert f'comes from {operation}, in node "culprit"' in found.message


def test_a_guarded_operation_is_not_blamed():
    x = ft.input("x", (1, 3))
    with ft.name_scope("guarded"):
        safe = ft.where(x > 0, ft.log(x), 0)
    with ft.name_scope("culprit"):
        cases = {"sqrt": safe + ft.sqrt(x - 2.5), "log": ft.log(safe @ -ft.ones((3, 3)))}
    for operation, y in cases.items():
        found = ft.function([x], y).verify([[0, 2, 3]]).non_finite
        assert (found.operation, found.node) == (operation, "culprit")


def test_saving_warns_of_a_weight_and_still_saves(sample, tmp_path):
    y, paths = network(sample), [tmp_path / name for name in "abc"]
    for path, save in zip(
        paths,
        [
            lambda path: ft.save(path, [X], y),
            lambda path: ft.load(paths[0]).save(path),
            lambda path: ft.save_checkpoint(path, ft.function([X], y)),
        ],
        strict=True,
    ):
        with pytest.warns(RuntimeWarning, match=f'{path.name}: the weight "stem" holds NaN'):
            save(path)
        assert path.exists()


def test_a_warning_that_is_made_an_error_spares_the_last_good_file(sample, tmp_path):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        ft.save(tmp_path / "m.onnx", [X], network(sample, bad=0))
        good = (tmp_path / "m.onnx").read_bytes()
        with pytest.raises(RuntimeWarning):
            ft.save(tmp_path / "m.onnx", [X], network(sample))
    assert (tmp_path / "m.onnx").read_bytes() == good
