"""Model.quantize writes standard QDQ files that stay close to the float model."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx_models import model, node, run_onnxruntime
from quantized_models import layers_in_float, mobile_network, pictures, relative_error, weights

import faltung as ft

F32 = np.float32


@pytest.fixture
def saved(tmp_path):
    def save(quantized):
        quantized.save(tmp_path / "int8.onnx")
        proto = onnx.load(tmp_path / "int8.onnx")
        for output in proto.graph.output:
            output.type.tensor_type.shape.SetInParent()  # the checker wants one
        onnx.checker.check_model(proto)
        assert {each.domain for each in proto.graph.node} == {""}
        return onnx.load(tmp_path / "int8.onnx")

    return save


def error_in_onnxruntime(quantized, original, xs):
    return relative_error(
        *([run_onnxruntime(p, x=x)[0] for x in xs] for p in (quantized, original))
    )


def test_other_runtimes_run_it_and_the_report_is_true(load, saved, rng):
    proto, others = mobile_network(rng), pictures(rng, 10)
    quantized = load(proto).quantize(iter(pictures(rng, 32)), validation=others)
    report, file = quantized.quantize_report, saved(quantized)
    error = error_in_onnxruntime(file, proto, others)
    assert error < 0.03
    assert [(o.name, o.error) for o in report.outputs] == [("y", pytest.approx(error, rel=0.1))]
    assert (report.calibrated_on, report.checked_on, report.share_in_8_bits) == (32, 10, 1)
    assert report.seconds > 0 and report.float_seconds > 0
    assert report.layers[0].name in repr(report) and "7 of 7 layers" in repr(report)
    assert layers_in_float(quantized.compile(), others[0]) == {}
    assert quantized.compile().verify(others[0]).ok
    assert quantized.is_quantized and not load(proto).is_quantized
    assert load(proto).quantize_report is None

    # With its rewrites on, ONNX Runtime may saturate, so this only shows that it takes the file.
    (y,) = onnxruntime.InferenceSession(file.SerializeToString()).run(None, {"x": others[0]})
    assert y.shape == (1, 7)


def test_it_gives_the_same_file_on_any_number_of_threads(load, saved, rng):
    original, samples = load(mobile_network(rng)), pictures(rng, 9)
    assert saved(original.quantize(samples, threads=1)) == saved(
        original.quantize(samples, threads=3)
    )


@pytest.mark.parametrize("activation", ["Relu", "HardSwish"])
def test_channels_of_very_different_sizes(activation, load, saved, rng):
    """One range for all would round the small channels to nothing."""
    sizes = F32(np.geomspace(0.2, 10, 16)).reshape(16, 1, 1, 1)
    stored = {"a": weights(rng, 16, 4, 1, 1) * sizes, "b": weights(rng, 16, 1, 3, 3) / sizes}
    nodes = [node("Conv", "x a", "c"), node(activation, "c", "r"), node("Conv", "r b", group=16)]
    proto = model(nodes, {"x": (1, 4, 12, 10)}, stored)
    file = saved(load(proto).quantize(pictures(rng, 48)))
    assert error_in_onnxruntime(file, proto, pictures(rng, 8)) < 0.04
    # Only a ReLU lets the first layer's weights take in the factors.
    assert ("Mul" in {each.op_type for each in file.graph.node}) == (activation != "Relu")


def test_weights_are_rounded_by_their_effect(load, saved, rng):
    """The inputs move together, so the weights' errors can be made to cancel."""
    w = weights(rng, 8, 64)
    w[:, 0] = 8
    mixing = weights(rng, 1, 3, 64) * (np.arange(64) > 0)
    xs = F32(rng.standard_normal((64, 1, 3)) @ mixing)
    proto = model([node("Gemm", "x w", transB=1)], {"x": (1, 64)}, {"w": w})
    tensors = saved(load(proto).quantize(xs)).graph.initializer
    stored = {each.name: onnx.numpy_helper.to_array(each) for each in tensors}
    factors = stored.get("x:factors", 1)
    ours = stored["w:quantized"] * stored["w:scale"][:, None] * factors
    nearest = np.round(w * 127 / 8) * 8 / 127
    assert relative_error(xs @ ours.T, xs @ w.T) < 0.5 * relative_error(xs @ nearest.T, xs @ w.T)


def test_layers_stay_in_float_by_name_or_by_budget(load, rng):
    original, samples = load(mobile_network(rng)), pictures(rng, 24)
    named = original.quantize(samples, keep_float=["dw", "fc"])
    assert layers_in_float(named.compile(), samples[0]).keys() == {"dw", "fc"}
    assert "in float dw" in repr(named.quantize_report)

    budget = 0.6 * original.quantize(samples).quantize_report.outputs[0].error
    report = original.quantize(samples, max_error=budget).quantize_report
    assert report.outputs[0].error <= budget and 0 < report.share_in_8_bits < 1
    assert (report.calibrated_on, report.checked_on) == (21, 3)


def test_the_forms_of_samples(load, saved, rng):
    stored = {"w": weights(rng, 6, 5)}
    nodes = [node("Sub", "a b", "d"), node("MatMul", "d w"), node("ArgMax", "y", "best", axis=1)]
    original = load(model(nodes, {"a": ("n", 6), "b": ("n", 6)}, stored, "y best"))
    a, b = rng.standard_normal((2, 16, 1, 6))
    first = saved(original.quantize(zip(a, b, strict=True)))

    def refilled():
        pair = np.empty((2, 1, 6))
        for pair[0], pair[1] in zip(a, b, strict=True):
            yield tuple(pair)

    for samples in (
        [{"b": second, "a": one} for one, second in zip(a, b, strict=True)],
        zip(a[:, 0], b[:, 0], strict=True),
        [(a[:, 0], b[:, 0])],
        refilled(),
    ):
        assert saved(original.quantize(samples)) == first
    assert "not measured" in repr(original.quantize([(a[0], b[0])]).quantize_report)


@pytest.mark.parametrize("opset", [9, 11])
def test_an_old_file_with_batch_norms(opset, load, saved, rng):
    stored = {"w": weights(rng, 6, 4, 3, 3), "up": weights(rng, 6, 3, 2, 2), "s": F32([1, 1, 2, 2])}
    stored |= {name: F32(rng.uniform(0.5, 2, 6)) for name in ("gamma", "beta", "mean", "var")}
    stored |= {"low": F32(0), "high": F32(6), "none": F32([])}
    is_older = opset == 9
    nodes = [
        node("Conv", "x w", "c"),
        node("BatchNormalization", "c gamma beta mean var", "n"),
        node("Clip", "n", "r", min=0.0, max=6.0) if is_older else node("Clip", "n low high", "r"),
        node("Upsample", "r s", "u") if is_older else node("Resize", "r none s", "u"),
        node("ConvTranspose", "u up", "t", strides=[2, 2]),
        node("Split", "t", "left right", axis=1, split=[1, 2]),
        node("Squeeze", "left", "plane", axes=[1]),
        node("Softmax", "plane", "y"),
    ]
    proto = model(nodes, {"x": (1, 4, 12, 10)}, stored, opset=opset)
    file = saved(load(proto).quantize(pictures(rng, 32)))
    assert "BatchNormalization" not in {each.op_type for each in file.graph.node}
    assert error_in_onnxruntime(file, proto, pictures(rng, 4)) < 0.06


def test_outputs_whose_shapes_depend_on_data(load, rng):
    nodes = [node("Conv", "x w", "c"), node("Greater", "c one", "g"), node("NonZero", "g")]
    proto = model(nodes, {"x": (1, 4, 12, 10)}, {"w": weights(rng, 2, 4, 3, 3), "one": F32(1)})
    proto.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.INT64
    assert load(proto).quantize(pictures(rng, 8)).quantize_report.share_in_8_bits == 1


def test_layers_after_a_shape_that_depends_on_data(load, rng):
    nodes = [
        node("ReduceMax", "x last", "top", keepdims=0),
        node("Greater", "top one", "is_large"),
        node("NonZero", "is_large", "places"),
        node("Gather", "x places", "rows"),
        node("MatMul", "rows w"),
    ]
    stored = {"w": weights(rng, 6, 5), "one": F32(1), "last": np.int64([1])}
    proto = model(nodes, {"x": (20, 6)}, stored)
    proto.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    report = load(proto).quantize(rng.standard_normal((16, 20, 6))).quantize_report
    assert report.outputs[0].error < 0.03 and "without gradients" in repr(report)


def test_what_runs_in_float_reads_the_floats(load, rng):
    """The layer ignores a large channel, so its input's range clips that."""
    w = weights(rng, 4, 4, 1, 1) * F32([0, 1, 1, 1]).reshape(4, 1, 1)
    nodes = [node("Conv", "x w", "c"), node("Add", "c x", "sum"), node("Add", "c mask", "masked")]
    nodes += [node("Softmax", "masked", "shares")]
    stored = {"w": w, "mask": np.where(np.arange(10) < 2, -np.inf, 0).astype(F32)}
    original = load(model(nodes, {"x": (1, 4, 12, 10)}, stored, "sum shares"))
    report = original.quantize(
        pictures(rng, 16) * F32([99, 1, 1, 1]).reshape(4, 1, 1)
    ).quantize_report
    assert report.outputs[0].error < 0.001 and report.outputs[1].error < 0.03


def test_a_first_axis_that_is_time_is_not_split(load, rng):
    nodes = [node("CumSum", "x first", "sums"), node("MatMul", "sums w")]
    proto = model(nodes, {"x": ("t", 6)}, {"first": np.int64(0), "w": weights(rng, 6, 5)})
    report = load(proto).quantize(rng.standard_normal((16, 30, 6))).quantize_report
    assert (report.calibrated_on, report.checked_on) == (14, 2) and report.outputs[0].error < 0.1


def test_with_7_bits_onnxruntimes_own_kernels_agree(load, saved, rng):
    file = saved(load(mobile_network(rng)).quantize(pictures(rng, 16), reduce_range=True))
    stored = [each for each in file.graph.initializer if each.data_type == onnx.TensorProto.INT8]
    assert max(np.abs(onnx.numpy_helper.to_array(each)).max() for each in stored) == 63
    (x,) = pictures(rng, 1)
    fused = onnxruntime.InferenceSession(file.SerializeToString()).run(None, {"x": x})
    assert relative_error(fused, run_onnxruntime(file, x=x)) < 0.02


def test_progress_counts_up_and_can_stop_it(load, rng, capsys):
    original, calls = load(mobile_network(rng)), []
    original.quantize(pictures(rng, 4), progress=lambda done, total, _: calls.append((done, total)))
    assert calls == sorted(calls) and calls[-1][0] == calls[-1][1]
    original.quantize(pictures(rng, 4), progress=True)
    assert "%  measuring ranges" in capsys.readouterr().err
    with pytest.raises(ZeroDivisionError):
        original.quantize(pictures(rng, 4), progress=lambda *_: 1 / 0)


def test_refusals(load, rng):
    original, samples = load(mobile_network(rng)), pictures(rng, 8)

    def spoilt(value):
        return [*samples[:2], np.where(np.arange(10) == 3, F32(value), samples[2])]

    for given, options, cause in [
        ([], {}, "there are no samples"),
        (spoilt(np.nan), {}, 'sample 2: input "x": element 3 is NaN'),
        (spoilt(np.inf), {}, "element 3 is infinite"),
        (samples, {"validation": spoilt(np.nan)}, "validation sample 2"),
        (np.sign(samples) * F32(3e38), {}, "the float model gives NaN or Inf"),
        (samples[..., :9], {}, r"sample 0: .* has the shape \[1,4,12,9\]"),
        ([(samples[0], samples[1])], {}, "it has 2 arrays, but the model takes 1"),
        (samples, {"keep_float": ["stme"]}, 'no layer "stme"'),
        (samples, {"max_error": 0}, "must be positive"),
        (samples, {"max_error": 1e-9}, "no layer can have 8 bits"),
    ]:
        with pytest.raises(ft.Error, match=cause):
            original.quantize(given, **options)
    with pytest.raises(ft.ModelError, match="quantised already"):
        original.quantize(samples).quantize(samples)
    with pytest.raises(ft.ModelError, match="no Conv"):
        load(model([node("Relu", "x")], {"x": samples[0]})).quantize(samples)
