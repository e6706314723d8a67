"""The forms in which Python asks for derivatives and checks, and the reports that it gets."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import faltung as ft


def staircase(x):
    """Its derivative is 0, but its steps are so fine that differences see a slope of 1."""
    return ft.round(x * 1e13) / 1e13


def test_one_expression_gives_one_and_a_list_gives_a_list(sample, device):
    a, b, d = sample(3), sample(3), sample(3)
    x, w = ft.input("x", (3,)), ft.parameter(b)
    y = x * w
    for derivative, expected in [
        (ft.grad(ft.sum(y), x), b),
        (ft.grad(ft.sum(y), [x]), [b]),
        (ft.grad(ft.sum(y), {"w": w, "x": x}.values()), [a, b]),
        (ft.grad(ft.sum(y * ft.stop_gradient(x)), x), a * b),
        (ft.vjp(y, x, d), d * b),
        (ft.vjp([y, x], x, [d, d]), d * b + d),
        (ft.vjp(y, (x, w), d), [d * b, d * a]),
        (ft.jvp(y, [x, w], [d, d]), d * (a + b)),
        (ft.jvp([y, -x], x, d), [d * b, -d]),
    ]:
        assert type(derivative) is (list if isinstance(expected, list) else ft.Expr)
        assert_allclose(ft.function([x], derivative, device=device)(a), expected, atol=1e-6)
    with pytest.raises(TypeError, match="a mapping's values"):
        ft.grad(ft.sum(y), {"w": w})


def test_check_grad_in_both_forms(sample):
    a, b = sample(2, 3), sample(3)
    x, w = ft.input("x", ("n", 3)), ft.input("w", (3,))
    for report, derivatives in [
        (ft.check_grad(ft.tanh, a), 1),
        (ft.check_grad(lambda x, w: [ft.tanh(x @ w), x * x], (a, b), order=2), 4),
        (ft.check_grad(x, ft.exp(x), a), 1),
        (ft.check_grad([x, w], [ft.sin(x * w)], [a, b], order=3), 6),
    ]:
        assert report, report
        assert (report.ok, report.fault, report.derivatives) == (True, None, derivatives)
    with pytest.raises(ZeroDivisionError):
        ft.check_grad(lambda x: 1 / 0, [a])
    with pytest.raises(ft.Error, match="at least 1"):
        ft.check_grad(ft.tanh, [a], order=0)


def test_a_fault_makes_the_report_false(sample):
    a, x = sample(4), ft.input("x", (4,))
    f = ft.function([x], staircase(x))
    for report in (ft.check_grad([x], staircase(x), [a]), f.verify(a, grad=True)):
        assert not report
        assert (report.ok, report.fault.kind, report.fault.node) == (False, "gradient", "x")
        assert abs(report.fault.actual - report.fault.expected) > report.fault.tolerance
        assert str(report).startswith(f"FAILED: {report.fault.message}")


def test_verify_names_the_first_nan_and_changes_no_state():
    x, count = ft.input("x", (2, 2)), ft.parameter(0.0)
    with ft.name_scope("root"):
        y = ft.sqrt(x)
    f = ft.function([x], y @ y, updates={count: count + 1})
    assert f.verify([[1, 2], [3, 4]], grad=True).non_finite is None
    bad = [[1, 2], [-3, 4]]
    report = f.verify(x=bad)
    found = report.non_finite
    assert (report.ok, report.steps, count.value) == (True, len(f.steps(bad)), 0)
    assert (found.node, found.index, f.steps(bad)[found.step].name) == ("root", (1, 0), "root")
    assert np.isnan(found.actual)
    assert found.message in str(report)


def test_probabilistic_pooling_gives_samples_only_with_a_source():
    z, rng = ft.input("z", (5, 4, 6, 3)), ft.Random(0)
    p, h = (5, 2, 2, 3), z.shape
    for options, shapes in [({}, [p, h]), ({"rng": rng}, [p, h, p, h])]:
        results = ft.prob_max_pool(z, (2, 3), layout="b01c", **options)
        assert [y.shape for y in results] == shapes
        assert len(ft.prob_max_pool_channels(z.reshape(5, -1), 4, **options)) == len(shapes)
    with pytest.raises(TypeError, match=r"Random, but got .*Generator"):
        ft.prob_max_pool(z, 1, rng=np.random.default_rng(0))
