"""The operators of two-stage detectors, warps and audio front ends."""

import io

import numpy as np
import pytest
from onnx_models import assert_same, model, node, run_onnxruntime, single
from PIL import Image

import faltung as ft

# Inside, leaving the image on each side, wholly outside, far larger than it, and of no size.
BOXES = np.float32(
    [
        [1.3, 2.1, 9.2, 8.4],
        [-7.2, -5.3, 6.1, 7.7],
        [8.2, 6.3, 31.1, 25.4],
        [40.1, 40.2, 50.3, 50.4],
        [-300.3, -200.2, 310.1, 190.4],
        [3.2, 3.3, 3.2, 3.3],
    ]
)
IMAGES = np.int64([0, 1, 1, 0, 1, 0])


@pytest.mark.parametrize("ratio", [0, 2])
@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("coordinates", ["half_pixel", "output_half_pixel"])
def test_roi_align(ratio, mode, coordinates, load, device, random):
    feed = {"x": random(2, 3, 6, 7), "boxes": BOXES, "images": IMAGES}
    attributes = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5, "mode": mode}
    attributes |= {"sampling_ratio": ratio, "coordinate_transformation_mode": coordinates}
    proto = model([node("RoiAlign", "x boxes images", **attributes)], feed, opset=16)
    (expected,) = run_onnxruntime(proto, **feed)
    loaded = load(proto)
    assert_same(loaded.compile(device=device)(**feed)[0], expected)
    # As a part of a graph, it cannot look at the boxes first.
    inputs = [ft.input(name, x.shape, x.dtype) for name, x in feed.items()]
    assert_same(ft.function(inputs, loaded(*inputs), device=device)(**feed)[0], expected)


def test_roi_align_refuses_an_image_that_is_not_there(run, random):
    x = random(1, 3, 6, 7)
    with pytest.raises(ft.Error, match="out of range"):
        run(single("RoiAlign", x, BOXES, IMAGES), x)


def test_max_roi_pool(run, random):
    x = random(2, 3, 6, 7)
    regions = np.column_stack([IMAGES.astype("f"), BOXES])
    proto = single("MaxRoiPool", x, regions, pooled_shape=[2, 4], spatial_scale=0.5)
    assert_same(run(proto, x), run_onnxruntime(proto, x=x)[0])


def deformable(random):
    feed = {"x": random(2, 4, 6, 7), "offset": 2 * random(2, 24, 4, 7), "mask": random(2, 12, 4, 7)}
    attributes = {"group": 2, "offset_group": 2, "strides": [2, 1], "dilations": [1, 2]}
    main = node("DeformConv", "x w offset b mask", pads=[1, 2, 1, 2], **attributes)
    return model([main], feed, {"w": random(6, 2, 2, 3), "b": random(6)}), feed


def test_deform_conv(run, random):
    proto, feed = deformable(random)
    assert_same(run(proto, *feed.values()), run_onnxruntime(proto, **feed)[0])


def test_col2im(run, random):
    x = random(2, 12, 18)
    attributes = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 2, 0, 1]}
    proto = single("Col2Im", x, np.int64([5, 7]), np.int64([2, 3]), **attributes)
    assert_same(run(proto, x), run_onnxruntime(proto, x=x)[0])


def as_complex(x):
    return x[..., 0] + 1j * x[..., 1]


# One matrix, two rounds, three, and primes.
@pytest.mark.parametrize("length", [1, 7, 400, 1024, 257, 2 * 263, 300 * 300])
def test_dft(length, run, random):
    def close(actual, expected):
        assert np.linalg.norm(actual - expected) <= 2e-6 * np.linalg.norm(expected)

    x = random(2, length, 2)
    close(as_complex(run(single("DFT", x), x)), np.fft.fft(as_complex(x.astype("d"))))
    close(as_complex(run(single("DFT", x, inverse=1), x)), np.fft.ifft(as_complex(x.astype("d"))))
    real = random(2, length, 1)
    spectrum = run(single("DFT", real, onesided=1), real)
    close(as_complex(spectrum), np.fft.rfft(real[..., 0].astype("d")))
    close(run(single("DFT", spectrum, np.int64(length), onesided=1, inverse=1), spectrum), real)


def test_stft_of_any_length(load, random):
    window = random(400)
    proto = model(
        [node("STFT", "x step window")],
        {"x": (1, "n", 1)},
        {"step": np.int64(160), "window": window},
    )
    function = load(proto).compile()
    for length in 400, 1000, 3333:
        x = random(1, length, 1)
        frames = np.lib.stride_tricks.sliding_window_view(x[..., 0], 400, 1)[:, ::160]
        np.testing.assert_allclose(
            as_complex(function(x)[0]), np.fft.rfft(frames * window), atol=1e-4
        )


def test_det_pivots(run, random):
    x = random(4, 6, 6)
    x[0, 0, 0] = 0
    x[1, :, 2] = 0
    assert_same(run(single("Det", x), x), np.linalg.det(x))


def test_multinomial_follows_its_weights(run):
    x = np.float32([[0, -np.inf, np.log(3)], [-np.inf, 5, -np.inf]])
    drawn = run(single("Multinomial", x, sample_size=4000), x)
    assert set(drawn[0]) == {0, 2} and set(drawn[1]) == {1}
    assert abs((drawn[0] == 2).mean() - 0.75) < 0.03


def test_bernoulli_follows_its_input(run):
    x = np.float32([0, 0.25, 1]).repeat(4000).reshape(3, -1)
    np.testing.assert_allclose(run(single("Bernoulli", x), x).mean(1), [0, 0.25, 1], atol=0.03)


@pytest.mark.parametrize(
    ("kind", "mode"),
    [("BMP", "RGB"), ("BMP", "RGBA"), ("BMP", "P"), ("BMP", "1"), ("PPM", "RGB"), ("PPM", "L")],
)
def test_image_decoder(kind, mode, run, rng):
    image = Image.fromarray(rng.integers(0, 256, (5, 11, 3), np.uint8)).convert(mode)
    image.save(file := io.BytesIO(), kind)
    x = np.frombuffer(file.getvalue(), np.uint8)
    proto = model([node("ImageDecoder", "x")], {"x": x})
    proto.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "bytes"
    proto.graph.output[0].type.tensor_type.elem_type = proto.graph.input[
        0
    ].type.tensor_type.elem_type
    assert_same(run(proto, x), np.asarray(image.convert("RGB")))
    with pytest.raises(ft.Error, match="truncated"):
        run(proto, x[:-9])


GRADIENT_CASES = {
    "RoiAlign": ((2, 3, 6, 7), [BOXES, IMAGES], {"output_height": 2}),
    "AffineGrid": ((2, 2, 3), [np.int64([2, 1, 3, 4])], {}),
    "Col2Im": ((1, 8, 6), [np.int64([3, 4]), np.int64([2, 2])], {}),
    "STFT": ((1, 30, 1), [np.int64(4), None, np.int64(8)], {}),
    "Det": ((2, 3, 3), [], {}),
    "CumProd": ((2, 5), [np.int64(1)], {}),
    "LogCumSumExp": ((5, 2), [], {}),
}


@pytest.mark.parametrize("op", [*GRADIENT_CASES, "DeformConv"])
def test_gradients(op, load, random):
    if op == "DeformConv":
        proto, feed = deformable(random)
    else:
        shape, stored, attributes = GRADIENT_CASES[op]
        feed = {"x": random(*shape)}
        proto = single(op, feed["x"], *stored, opset=29, **attributes)
    inputs = [ft.input(name, x.shape) for name, x in feed.items()]
    report = ft.function(inputs, load(proto)(*inputs)).verify(**feed, grad=True)
    assert report.ok, report
