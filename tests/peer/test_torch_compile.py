"""torch.compile(model, backend="faltung"), against eager PyTorch."""

import copy
import warnings

import pytest
import timm
import torch
import torchvision
from monai.networks import nets
from torch import nn
from torch.utils.checkpoint import checkpoint

pytestmark = pytest.mark.filterwarnings("error:faltung leaves")

TIMM = """resnet18 mobilenetv3_small_100 efficientnet_b0 regnety_002 convnext_atto repvgg_a0
ghostnet_050 rexnet_100 hrnet_w18_small dla34 cs3darknet_focus_s resnest14d nf_regnet_b0
vit_tiny_patch16_224 swin_tiny_patch4_window7_224 mobilevit_xxs levit_128s efficientformerv2_s0
poolformer_s12 edgenext_xx_small"""
U_NETS = {
    "UNet": lambda: nets.UNet(3, 1, 2, (4, 8, 16), (2, 2), num_res_units=1),
    "DynUNet": lambda: nets.DynUNet(3, 1, 2, [3] * 3, [1, 2, 2], [2, 2], filters=[4, 8, 16]),
    "BasicUNet": lambda: nets.BasicUNet(3, features=(4, 4, 8, 8, 16, 4)),
    "SegResNet": lambda: nets.SegResNet(blocks_down=(1, 1, 1), blocks_up=(1, 1)),
}


@pytest.fixture(autouse=True)
def fresh():
    torch.compiler.reset()
    torch.manual_seed(0)


def compiled(module, **options):
    return torch.compile(module, backend="faltung", **options)


def error(ours, theirs):
    ours, theirs = (
        torch.cat([x.detach().flatten().double() for x in each]) for each in (ours, theirs)
    )
    return ((ours - theirs).norm() / theirs.norm()).item()


def small_net():
    layers = (
        nn.Conv2d(3, 8, 3, padding=1),
        nn.BatchNorm2d(8),
        nn.ReLU(inplace=True),
        nn.MaxPool2d(2),
    )
    return nn.Sequential(
        *layers, nn.AdaptiveAvgPool2d(3), nn.Flatten(), nn.Dropout(), nn.Linear(72, 5)
    )


def check_both_passes(module, x):
    """In float64, where no rounding error moves an input across a ReLU's kink."""
    module, x = module.double(), x.double()
    results = []
    for own, wrap in (copy.deepcopy(module), compiled), (module, lambda same: same):
        torch.manual_seed(1)
        y = wrap(own)(x)
        y.backward(torch.randn(y.shape, dtype=y.dtype))
        gradients = [p.grad for p in own.parameters() if p.grad is not None]
        results.append([[y], gradients, [*own.buffers(), torch.ones(1)]])
    for ours, theirs in zip(*results, strict=True):
        assert error(ours, theirs) < 1e-7


@pytest.mark.parametrize("name", TIMM.split())
def test_timm(name):
    is_fixed = name.startswith(("vit", "swin", "levit", "efficientformer"))
    check_both_passes(timm.create_model(name), torch.randn(2, 3, *[224 if is_fixed else 64] * 2))


@pytest.mark.parametrize("name", U_NETS)
def test_monai(name):
    check_both_passes(U_NETS[name](), torch.randn(2, 1, 32, 32, 32))


@pytest.mark.parametrize("name", ["shufflenet_v2_x0_5", "squeezenet1_1", "efficientnet_b0"])
def test_torchvision(name):
    check_both_passes(torchvision.models.get_model(name), torch.randn(2, 3, 64, 64))


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_a_training_loop_follows_eager(layout):
    def train(module, forward):
        torch.manual_seed(1)
        optimizer, losses = torch.optim.SGD(module.parameters(), 0.05, momentum=0.9), []
        # The second size makes the batch dynamic.
        for batch in 8, 8, 5, 8, 3, 1:
            x = torch.randn(batch, 3, 16, 16).to(memory_format=layout)
            optimizer.zero_grad()
            losses.append(nn.functional.cross_entropy(forward(x), torch.randint(5, [batch])))
            losses[-1].backward()
            optimizer.step()
            with torch.no_grad():
                module.eval()
                losses.append(forward(x))
                module.train()
        return losses, module.state_dict()

    eager = small_net().to(memory_format=layout)
    ours = copy.deepcopy(eager)
    torch.testing.assert_close(
        train(ours, compiled(ours)), train(eager, eager), rtol=1e-4, atol=1e-5
    )


@pytest.mark.parametrize(
    "change",
    [
        lambda net: net[0].weight.mul_(-2),
        lambda net: net[0].weight.data.mul_(-2),
        lambda net: net[0].weight.data[5, 1, 2, 0].fill_(9),
        lambda net: net[1].running_mean.add_(1),
        lambda net: setattr(net[0].weight, "data", torch.randn(8, 3, 3, 3)),
        lambda net: net.load_state_dict(small_net().state_dict()),
        lambda net: net.train()(torch.randn(4, 3, 8, 8) + 3) is net.eval(),
    ],
)
@torch.no_grad()
def test_inference_notices_changed_weights(change):
    net, x = small_net().eval(), torch.randn(2, 3, 8, 8)
    ours = compiled(net)
    before = ours(x)
    change(net)
    assert not torch.allclose(net(x), before)
    torch.testing.assert_close(ours(x), net(x))


@torch.no_grad()
def test_inference_notices_changes_to_memory_that_numpy_owns():
    net, x, w = nn.Linear(3, 2), torch.randn(4, 3), torch.randn(2, 3).numpy().copy()
    net.weight.data, ours = torch.from_numpy(w), compiled(net)
    for _ in range(2):
        torch.testing.assert_close(ours(x), net(x))
        w[1, 1] += 1


def test_two_models_of_one_class_keep_their_own_weights():
    both, x = [small_net().eval() for _ in range(2)], torch.randn(2, 3, 8, 8)
    with torch.inference_mode():
        for net, ours in [(net, compiled(net)) for net in both] * 2:
            torch.testing.assert_close(ours(x), net(x))


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_results_have_eagers_strides_and_can_be_changed_in_place(layout):
    net, x = nn.Conv2d(3, 4, 3), torch.randn(2, 3, 6, 5).to(memory_format=layout)
    y = compiled(net)(x)
    assert y.stride() == net(x).stride()
    y.relu_().sum().backward()
    (expected,) = torch.autograd.grad(net(x).relu().sum(), net.weight)
    torch.testing.assert_close(net.weight.grad, expected)


def test_other_operations_stay_in_pytorch_with_one_warning():
    def f(x, w):
        return torch.lgamma(nn.functional.conv2d(x, w).abs() + 1).tanh().sort(1).values * 2

    x, w = torch.randn(2, 3, 6, 6), torch.randn(4, 3, 3, 3, requires_grad=True)
    ours = compiled(f)
    with warnings.catch_warnings(record=True, action="always") as caught:
        results = [
            [y := each(x, w), torch.autograd.grad(y.square().sum(), w)] for each in (ours, ours, f)
        ]
    torch.testing.assert_close(results[1], results[2], rtol=1e-4, atol=1e-4)
    (message,) = (str(each.message) for each in caught if "faltung" in str(each.message))
    assert "aten.lgamma" in message and "aten.digamma" in message and "conv" not in message


def with_autocast(net, x):
    with torch.autocast("cpu"):
        return net(x)


F = nn.functional
PROGRAMS = {
    "a draw before an operand": lambda _, x: F.dropout(x.sort()[0], 0.1) + x,
    "dropout of a transpose": lambda _, x: F.dropout(x.mT, 0.5),
    "autocast": with_autocast,
    "checkpoint": lambda net, x: checkpoint(net, x, use_reentrant=False),
    "float16": lambda _, x: F.instance_norm((x * 500).half()),
    "complex": lambda _, x: torch.fft.rfft(x).abs(),
    "a size from the data": lambda _, x: x[x > 0].mean(),
    "cropping pads": lambda _, x: F.pad(x, (-3, 4, 1, 2), "reflect") + F.pad(x, (-3, 4, 1, 2)),
    "adaptive pools": lambda _, x: F.adaptive_avg_pool2d(x / (x > -2), (4, 3)).nan_to_num(7, 8, 9),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_awkward_programs(name):
    warnings.filterwarnings("ignore", "faltung leaves")
    net, x, results = small_net(), torch.randn(2, 3, 8, 8, requires_grad=True), []
    for f in compiled(PROGRAMS[name], fullgraph=True, mode="max-autotune"), PROGRAMS[name]:
        torch.manual_seed(1)
        y = f(copy.deepcopy(net), x)
        results.append([y, torch.autograd.grad(y.float().square().sum(), x)])
    torch.testing.assert_close(*results, equal_nan=True)


def test_a_label_of_minus_one_is_refused():
    with pytest.raises(Exception, match="out of range"):
        compiled(F.cross_entropy)(torch.randn(2, 3), torch.tensor([-1, 1]))


def test_an_unknown_option_is_refused():
    with pytest.raises(Exception, match="takes the options math and threads, not freezing"):
        compiled(nn.ReLU(), options={"freezing": True})(torch.ones(1))
