"""Training mode, saving, new heads and freed batches."""

import resource

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx_models import assert_same, model, node, run_onnxruntime

import faltung as ft

pytestmark = pytest.mark.filterwarnings("error")


def apply(loaded, x, **options):
    symbol = ft.input("x", x.shape)
    return ft.function([symbol], loaded(symbol, **options))(x)[0]


def checked(path):
    onnx.checker.check_model(path, full_check=True)
    return onnx.load(path)


@pytest.fixture
def classifier(random):
    """As PyTorch writes a fresh network in training mode, with equal tensors merged."""
    nodes = [
        node("Identity", "scale", "var"),
        node("Identity", "shift", "mean"),
        node("Constant", "", "gain", value=numpy_helper.from_array(random(3, 1, 1))),
        node("Mul", "x gain", "scaled"),
        node("Conv", "scaled w", "c"),
        node("BatchNormalization", "c scale shift mean var", "b m v", training_mode=1),
        node("GlobalAveragePool", "b", "pooled"),
        node("Reshape", "pooled row", "features"),
        node("Dropout", "features ratio on", "kept mask"),
        node("Gemm", "kept fc bias", "logits", transB=1),
        node("Softmax", "logits"),
    ]
    stored = {
        "w": random(12, 3, 3, 3),
        "scale": np.ones(12, np.float32),
        "shift": np.zeros(12, np.float32),
        "row": [1, 12],
        "ratio": np.float32(0.25),
        "on": True,
        "fc": random(5, 12),
        "bias": random(5),
    }
    proto = model(nodes, {"x": (1, 3, 6, 6)}, stored)
    proto.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", 1, (1, 5)))
    onnx.helper.set_model_props(proto, {"author": "someone", "labels": "old"})
    return proto


@pytest.mark.parametrize(
    ("opset", "outputs", "attributes"),
    [(20, "y", {}), (20, "y m v", {"training_mode": 1}), (9, "y m v a b", {}), (6, "y", {})],
)
def test_the_caller_chooses_batch_norms_mode(opset, outputs, attributes, load, random):
    x, scale, bias, mean = random(6, 3, 4), random(3), random(3), random(3)
    stored = {"s": scale, "t": bias, "mean": mean, "var": mean**2 + 1}
    nodes = [node("BatchNormalization", "x s t mean var", outputs, momentum=0.75, **attributes)]
    loaded = load(model(nodes, {"x": x}, stored, opset=opset))
    assert (list(loaded.parameters), list(loaded.statistics)) == (["s", "t"], ["mean", "var"])

    def expected(mean, var):
        return (x - mean[:, None]) * (scale / np.sqrt(var + 1e-5))[:, None] + bias[:, None]

    infer = loaded.compile()
    assert_same(infer(x)[0], expected(mean, stored["var"]))
    assert_same(apply(loaded, x, training=True), expected(x.mean((0, 2)), x.var((0, 2))))
    moved = 0.75 * mean + 0.25 * x.mean((0, 2)), 0.75 * stored["var"] + x.var((0, 2), ddof=1) / 4
    assert_same(infer(x)[0], expected(*moved))


def test_a_standardised_weight_trains(load, random):
    nodes = [
        node("ReduceMean", "w rows", "mean", keepdims=0),
        node("Sub", "w mean", "centred"),
        node("Mul", "centred centred", "squares"),
        node("ReduceMean", "squares rows", "var", keepdims=0),
        node("BatchNormalization", "w s t mean var", "k a b", training_mode=1),
        node("MatMul", "x k"),
    ]
    x, w = random(2, 4), random(4, 3)
    stored = {"w": w, "rows": [0], "s": np.ones(3, "f"), "t": np.zeros(3, "f")}
    loaded = load(model(nodes, {"x": x}, stored))
    assert "w" in loaded.parameters and not loaded.statistics
    assert_same(apply(loaded, x, training=True), x @ ((w - w.mean(0)) / np.sqrt(w.var(0) + 1e-5)))


@pytest.mark.parametrize("op", ["Relu", "Sigmoid", "Softmax"])
def test_weights_that_mix_branches_are_parameters(op, load, random):
    nodes = [node(op, "w", "share"), node("Mul", "x share")]
    assert list(load(model(nodes, {"x": (2,)}, {"w": random(2)})).parameters) == ["w"]


def test_statistics_that_share_a_tensor_move_apart(load, random):
    nodes = [
        node("BatchNormalization", "x one zero zero one", "a"),
        node("BatchNormalization", "a one zero zero one"),
    ]
    x = random(8, 2) + 3
    loaded = load(model(nodes, {"x": x}, {"one": np.ones(2, "f"), "zero": np.zeros(2, "f")}))
    apply(loaded, x, training=True)
    assert_same(loaded.statistics["a:3"].value, 0.1 * x.mean(0))
    assert_same(loaded.statistics["y:3"].value, np.zeros(2, "f"))
    assert_same(loaded.parameters["zero"].value, np.zeros(2, "f"))


@pytest.mark.parametrize("opset", [10, 20])
def test_dropout_drops_in_training_and_follows_its_seed(opset, load, random):
    drop = node("Dropout", "x ratio") if opset > 10 else node("Dropout", "x", ratio=0.25)
    x = random(4000)
    loaded = load(model([drop], {"x": x}, {"ratio": np.float32(0.25)}, opset=opset))
    assert_same(apply(loaded, x), x)
    a, b, c = (apply(loaded, x, training=True, rng=ft.Random(seed)) for seed in (1, 1, 2))
    assert_same(a, np.where(a == 0, 0, x / 0.75))
    assert abs(np.mean(a == 0) - 0.25) < 0.03
    assert np.array_equal(a, b)
    assert not np.array_equal(a, c)


def test_training_with_nothing_to_switch_warns(load, random):
    loaded = load(model([node("Relu", "x")], {"x": (2,)}))
    assert not loaded.has_training_mode
    with pytest.warns(UserWarning, match="no BatchNormalization or Dropout"):
        apply(loaded, random(2), training=True)


def test_a_training_output_that_is_read_keeps_the_mode(load, random):
    proto = model([node("Dropout", "x _ on", "y mask")], {"x": (99,)}, {"on": True}, "y mask")
    x = random(99)
    y, mask = load(proto).compile()(x)
    assert 30 < mask.sum() < 70
    assert_same(y, 2 * x * mask)


@pytest.mark.parametrize("external", [False, True])
def test_a_trained_model_is_saved(external, classifier, load, random, tmp_path):
    loaded, path, x = load(classifier), tmp_path / "out.onnx", random(1, 3, 6, 6)
    loaded.save(path, external_data=True)
    apply(loaded, random(4, 3, 6, 6), training=True)
    for parameter in loaded.parameters.values():
        parameter.value = random(*parameter.shape)
    loaded.save(path, metadata={"labels": "Käfer\nb"}, external_data=external)

    assert len(list(tmp_path.glob("out.onnx*"))) == 1 + external
    assert_same(run_onnxruntime(checked(path), x=x)[0], apply(loaded, x))
    again = ft.load(path)
    assert again.metadata == {"author": "someone", "labels": "Käfer\nb"}
    for kind in "parameters", "statistics":
        before, after = ({k: v.value for k, v in getattr(m, kind).items()} for m in (loaded, again))
        np.testing.assert_equal(after, before)


@pytest.mark.parametrize("external", [False, True])
def test_a_failed_save_leaves_the_old_model(external, classifier, load, random, tmp_path):
    loaded, path, x = load(classifier), tmp_path / "out.onnx", random(1, 3, 6, 6)
    loaded.save(path, external_data=external)
    expected = apply(loaded, x)
    loaded.parameters["w"].value = random(12, 3, 3, 3)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    # The data file fits, and the model does not.
    resource.setrlimit(resource.RLIMIT_FSIZE, (4000, limits[1]))
    try:
        with pytest.raises(ft.Error, match=r"out\.onnx: cannot write it"):
            loaded.save(path, metadata={"long": "x" * 4000}, external_data=external)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert_same(apply(ft.load(path), x), expected)


def test_saving_spares_a_copys_data_and_follows_a_link(classifier, load, random, tmp_path):
    loaded, path, x = load(classifier), tmp_path / "store/last.onnx", random(1, 3, 6, 6)
    path.parent.mkdir()
    loaded.save(path, external_data=True)
    before, best = apply(loaded, x), path.with_name("best.onnx")
    best.write_bytes(path.read_bytes())
    (tmp_path / "link.onnx").symlink_to(path)
    loaded.parameters["w"].value = random(12, 3, 3, 3)
    loaded.save(tmp_path / "link.onnx", external_data=True)
    assert_same(apply(ft.load(best), x), before)
    assert_same(apply(ft.load(path), x), apply(loaded, x))


@pytest.mark.parametrize(
    ("neighbour", "location"),
    [("store/b.onnx", "{}"), ("store/b.old", "./{}"), ("b.onnx", "store/{}"), ("store/b", "link")],
)
def test_saving_spares_a_neighbours_data(neighbour, location, classifier, load, random, tmp_path):
    loaded, path, x = load(classifier), tmp_path / "store/a.onnx", random(1, 3, 6, 6)
    path.parent.mkdir()
    loaded.save(path, external_data=True)
    before, (data,) = apply(loaded, x), path.parent.glob("*.data")
    if location == "link":
        path.with_name("link").symlink_to(data.name)
    other = onnx.load(path, load_external_data=False)
    other.metadata_props.add(key="one", value="more")
    for tensor in other.graph.initializer:
        for entry in tensor.external_data:
            entry.value = location.format(data.name) if entry.key == "location" else entry.value
    (tmp_path / neighbour).write_bytes(other.SerializeToString())
    loaded.parameters["w"].value = random(12, 3, 3, 3)
    loaded.save(path, external_data=True)
    assert_same(apply(ft.load(tmp_path / neighbour), x), before)
    assert_same(apply(ft.load(path), x), apply(loaded, x))


def test_a_link_beside_the_model_keeps_no_old_data(classifier, load, random, tmp_path):
    loaded = load(classifier)
    (tmp_path / "latest.onnx").symlink_to("run.onnx")
    for _ in range(3):
        loaded.parameters["w"].value = random(12, 3, 3, 3)
        loaded.save(tmp_path / "latest.onnx", external_data=True)
    assert len(list(tmp_path.glob("*.data"))) == 1


def test_a_fixed_batch_is_freed(classifier, load, random, tmp_path):
    loaded, x = load(classifier), random(3, 3, 6, 6)
    expected = np.concat([loaded.compile()(sample[None])[0] for sample in x])
    assert loaded.takes_any_batch
    assert_same(apply(loaded, x), expected)
    assert loaded(ft.input("x", ("n", 3, 6, 6)))[0].shape == (ft.Size("n"), 5)
    loaded.with_free_batch().save(tmp_path / "free.onnx")
    assert_same(run_onnxruntime(checked(tmp_path / "free.onnx"), x=x)[0], expected)


SAMPLEWISE = {
    "LayerNormalization": [node("LayerNormalization", "x six six")],
    "InstanceNormalization": [node("InstanceNormalization", "x four four")],
    "GroupNormalization": [node("GroupNormalization", "x four four", num_groups=2)],
    "Clip": [node("Clip", "x low high")],
    "CumSum": [node("CumSum", "x axis")],
    "TopK": [node("TopK", "x two", "y i")],
    "embedding": [node("ArgMax", "x", "i", axis=1), node("Gather", "four i")],
    "as_strided": [node("Reshape", "x flat", "v"), node("Gather", "v in_order")],
    "class token": [node("Concat", "token x token", axis=1)],
    "attention": [
        node("Reshape", "x heads", "h"),
        node("Transpose", "h", "t", perm=[0, 1, 3, 2]),
        node("MatMul", "h t", "scores"),
        node("Softmax", "scores"),
    ],
}


@pytest.mark.parametrize("kind", SAMPLEWISE)
def test_the_batch_is_freed_through(kind, load, random, tmp_path):
    stored = {"six": random(6), "four": random(4), "token": random(1, 1, 6), "heads": [1, 2, 2, 6]}
    stored |= {"low": np.float32(-1), "high": np.float32(0.5), "axis": 2, "two": [2]}
    stored |= {"flat": [-1], "in_order": np.arange(24).reshape(1, 24, 1, 1)}
    proto, x = model(SAMPLEWISE[kind], {"x": (1, 4, 6)}, stored, opset=21), random(3, 4, 6)
    expected = np.concat([run_onnxruntime(proto, x=sample[None])[0] for sample in x])
    loaded = load(proto)
    assert_same(apply(loaded, x), expected)
    loaded.with_free_batch().save(tmp_path / "free.onnx")
    assert_same(run_onnxruntime(checked(tmp_path / "free.onnx"), x=x)[0], expected)


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ([node("Softmax", "x", axis=0)], "softmax does not"),
        ([node("ReduceMax", "x zero", "m"), node("Sub", "x m")], 'max does not.*node "m"'),
        ([node("Slice", "x zero one zero")], "slice does not"),
        ([node("Concat", "x x", axis=0)], "concat does not"),
        ([node("CumSum", "x zero")], "scan does not"),
        ([node("LayerNormalization", "x gain", axis=0)], "sum does not"),
        ([node("Transpose", "x")], "does not start with the batch"),
        ([node("Transpose", "x", "t"), node("Reshape", "t same")], "reshape does not"),
        ([node("Reshape", "x flat", "v"), node("Gather", "v shuffled")], "does not treat"),
        ([node("Reshape", "x flat", "v"), node("Gather", "v first")], "does not treat"),
        ([node("Gemm", "x x", transB=1)], "matmul does not"),
        ([node("Squeeze", "x")], "Squeeze"),
        (
            [node("Shape", "x", "n", end=1), node("Cast", "n", "f", to=1), node("Div", "x f")],
            "literal does not",
        ),
    ],
)
def test_a_batch_that_matters_stays_fixed(nodes, cause, load, random):
    stored = {"zero": [0], "one": [1], "same": [1, 4], "gain": random(1, 4)}
    stored |= {"flat": [-1], "shuffled": [[0, 2, 1, 3]], "first": [[0, 1, 2]]}
    loaded = load(model(nodes, {"x": (1, 4)}, stored))
    assert not loaded.takes_any_batch
    with pytest.raises(ft.ShapeError, match=rf"\[3,4\], but the model takes \[1,4\].*{cause}"):
        apply(loaded, random(3, 4))
    with pytest.raises(ft.ModelError, match=cause):
        loaded.with_free_batch()


HEADS = {
    "Gemm": ([node("Gemm", "f w b", "z"), node("Softmax", "z")], (6, 5), (5,)),
    "transposed": ([node("Gemm", "f w b", "z", transB=1), node("Identity", "z")], (5, 6), (1, 5)),
    "MatMul": ([node("MatMul", "f w", "p"), node("Add", "b p")], (6, 5), (5,)),
    "Transpose": (
        [node("Transpose", "w", "t"), node("MatMul", "f t", "p"), node("Add", "p b")],
        (5, 6),
        (5,),
    ),
    "idle": (
        [node("Gemm", "f w b", "p", beta=0.0), node("Reshape", "p row", "z"), node("Softmax", "z")],
        (6, 5),
        (5,),
    ),
    "scaled": ([node("Gemm", "f w b", alpha=0.5, beta=2.0)], (6, 5), (5,)),
    "Conv": (
        [
            node("Conv", "x w b", "c"),
            node("Relu", "c", "r"),
            node("GlobalAveragePool", "r", "p"),
            node("Reshape", "p row", "z"),
            node("LogSoftmax", "z"),
        ],
        (5, 6, 1, 1),
        (5,),
    ),
}


@pytest.mark.parametrize("kind", HEADS)
def test_a_new_head(kind, load, random, tmp_path):
    tail, w, b = HEADS[kind]
    stored = {"w": random(*w), "b": random(*b), "row": [1, 5], "axes": [2, 3], "g": random(6, 1, 1)}
    body = [node("Mul", "image g", "x"), node("ReduceMean", "x axes", "f", keepdims=0)]
    old = load(model(body + tail, {"image": (1, 6, 2, 2)}, stored))
    new = old.with_head(3, seed=7)
    assert (old.head().classes, new.head().classes, new.outputs[0].shape) == (5, 3, (1, 3))
    assert new.head().parameters == ["w", "b"]
    assert new.head().logits == ("z" if "Softmax" in tail[-1].op_type else "y")

    weights = new.parameters["w"].value
    assert 0.1 < weights.std() < np.abs(weights).max() < 6**-0.5
    assert np.array_equal(old.with_head(3, seed=7).parameters["w"].value, weights)
    assert not np.array_equal(old.with_head(3).parameters["w"].value, weights)
    assert_same(old.parameters["w"].value, stored["w"])
    old.parameters["g"].value = -stored["g"]
    assert_same(new.parameters["g"].value, -stored["g"])

    x = random(4, 6, 2, 2)
    new.with_free_batch().save(tmp_path / "new.onnx")
    assert_same(run_onnxruntime(checked(tmp_path / "new.onnx"), image=x)[0], apply(new, x))


def test_the_logits_are_found_among_nodes_of_one_name(load, random):
    nodes = [node("Gemm", "x w", "z"), node("Softmax", "z", "p"), node("Identity", "p")]
    for each in nodes:
        each.name = "same"
    assert load(model(nodes, {"x": (1, 6)}, {"w": random(6, 5)})).head().logits == "z"


@pytest.mark.parametrize("kind", HEADS)
def test_a_head_of_one_class_grows(kind, load, random):
    tail, *shapes = HEADS[kind]
    w, b = (random(*(1 if size == 5 else size for size in shape)) for shape in shapes)
    stored = {"w": w, "b": b, "row": [1, 1], "axes": [2, 3]}
    old = load(
        model([node("ReduceMean", "x axes", "f", keepdims=0), *tail], {"x": (1, 6, 2, 2)}, stored)
    )
    new = old.with_head(5)
    assert (old.head().classes, new.outputs[0].shape) == (1, (1, 5))
    assert [new.parameters[name].shape for name in "wb"] == shapes


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ([node("Conv", "x point", "c"), node("Tanh", "c")], 'it ends in Tanh "y"'),
        ([node("Conv", "x wide")], r'Conv "y", with weights of \[4,2,3\]'),
        ([node("Conv", "x point")], r"\[1,4,3\], not \(batch, 4\)"),
        ([node("Relu", "x")], "no Gemm, MatMul or Conv"),
    ],
)
def test_another_ending_is_no_head(nodes, cause, load, random):
    stored = {"point": random(4, 2, 1), "wide": random(4, 2, 3)}
    with pytest.raises(ft.ModelError, match=f"model.onnx: .*not recognised: .*{cause}"):
        load(model(nodes, {"x": (1, 2, 3)}, stored)).with_head(3)
