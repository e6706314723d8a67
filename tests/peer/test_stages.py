"""Graphs that depend on data give ONNX Runtime's results, and a published file trains."""

from functools import partial
from itertools import islice

import numpy as np
import onnx
import onnxruntime
import pytest
from huggingface_hub import hf_hub_download

import faltung as ft
from bench.deployed_networks import DEPLOYED
from bench.libraries.onnxruntime import open_session
from bench.stages import STREAMS
from bench.timing import relative_error


def both(stream, count):
    function, session = ft.load(stream.path).compile(), open_session(stream.path, 2)
    ours = stream.results(lambda feed: function(**feed))
    return islice(zip(ours, stream.results(partial(session.run, None)), strict=True), count)


@pytest.mark.parametrize("name", ["faster_rcnn", "mask_rcnn"])
def test_two_stage_detector(name):
    for actual, expected in both(STREAMS[name](), 2):
        assert [x.shape for x in actual] == [x.shape for x in expected] and len(actual[0]) == 100
        # Random weights give scores that nearly tie, so a box may change places, or drop out.
        distance = np.abs(expected[0][:, None] - actual[0]).max(2)
        distance += expected[1][:, None] != actual[1]
        found = distance.min(1) < 0.05
        order = distance.argmin(1)[found]
        errors = [relative_error(a[order], e[found]) for a, e in zip(actual, expected, strict=True)]
        print(f"\n{name}: {found.sum()} of 100 boxes match, {max(errors):.1e}", end=" ")
        assert found.sum() >= 98 and max(errors) < 1e-3


def test_voice_detector_over_a_stream():
    actual, expected = zip(*both(STREAMS["silero"](), 200), strict=True)
    for i in range(2):
        error = relative_error(
            *(np.stack([call[i] for call in each]) for each in (actual, expected))
        )
        print(f"\nsilero, output {i}: {error:.1e}", end=" ")
        assert error < 1e-3
    assert np.ptp([call[0] for call in expected]) > 0.1


def test_kokoro(rng):
    # It takes the phases of frequencies that hold only rounding errors, so the last bit of an
    # input changes ONNX Runtime's own samples by a third. Given the same phases, they must agree.
    path = hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx")
    proto = onnx.load(path)
    (stft,) = (each for each in proto.graph.node if each.op_type == "STFT")
    spectrum = onnx.helper.make_tensor_value_info("own", onnx.TensorProto.FLOAT, None)
    given = onnx.helper.make_tensor_value_info(stft.output[0], onnx.TensorProto.FLOAT, None)
    stft.output[0] = spectrum.name
    proto.graph.output.append(spectrum)
    proto.graph.input.append(given)
    whole, whole_session = ft.load(path).compile(), onnxruntime.InferenceSession(path)
    cut = ft.load_bytes(proto.SerializeToString()).compile()
    cut_session = onnxruntime.InferenceSession(proto.SerializeToString())

    for tokens in [50, 83, 54, 156, 57, 135], [81, 83, 16, 53, 156, 72, 62, 16, 61, 156, 72, 62, 4]:
        feed = {"input_ids": np.int64([[0, *tokens, 0]]), "speed": np.float32([1])}
        feed["style"] = rng.normal(0, 0.1, (1, 256)).astype(np.float32)
        (actual,), (expected,) = whole(**feed), whole_session.run(None, feed)
        nudged = feed | {"style": np.nextafter(feed["style"], 1)}
        own = relative_error(*whole_session.run(None, nudged), expected)
        frames = np.ones((1, expected.size // 5 + 1, 11, 2), np.float32)
        (feed[given.name],) = cut_session.run([spectrum.name], feed | {given.name: frames})
        after, before = map(relative_error, cut(**feed), cut_session.run(None, feed))
        overall = relative_error(actual, expected)
        print(
            f"\nkokoro: {before:.1e} up to the phases, {after:.1e} after them, "
            f"{overall:.2f} in all, where ONNX Runtime differs from itself by {own:.2f}",
            end=" ",
        )
        assert before < 1e-2 and after < 1e-3 and overall < 2 * own


def test_the_published_text_recogniser_fine_tunes(rng, tmp_path):
    model = ft.load(DEPLOYED["text_recogniser"].path)
    assert not model.frozen
    images = rng.standard_normal((2, 3, 48, 64), np.float32)
    x = ft.input("x", images.shape)
    (scores,) = model(x, training=True)
    wanted = ft.take_along_axis(scores, rng.integers(1, 6000, (2, 8, 1)), 2)
    loss = -ft.mean(ft.log(wanted + 1e-30))
    weights = list(model.parameters.values())
    gradients = ft.function([x], ft.grad(loss, weights))(images)
    assert not [name for name, g in zip(model.parameters, gradients, strict=True) if not g.any()]
    # Paddle's weights end in .w_N or .b_N, and its converter's own numbers are "p2o.helper".
    assert len(weights) == 222 and not [name for name in model.parameters if "helper" in name]

    step = ft.function([x], loss, updates=ft.optim.Adam(weights, 3e-4).updates(loss))
    losses = [step(images) for _ in range(30)]
    print(f"\ntext recogniser: loss {losses[0]:.1f} to {losses[-1]:.1f}", end=" ")
    assert losses[-1] < losses[0] / 2
    model.save(tmp_path / "tuned.onnx")
    (expected,) = onnxruntime.InferenceSession(tmp_path / "tuned.onnx").run(None, {"x": images})
    assert relative_error(model.compile()(images)[0], expected) < 1e-3
