"""How close the cost model's choice comes to the best method and tiling, on random layers."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import islice
from random import Random
from statistics import fmean, geometric_mean

from .convolutions import OPERANDS, Layer, Pass
from .machine import run_program
from .report import Record, Results, number, progress, table, times
from .timing import Settings

COUNT, MARGIN, OFFENDERS = 200, 1.1, 15
SECONDS_PER_LAYER = 0.25
# By the number of spatial axes: the extents of a map, and kernels as often as networks have them.
EXTENTS = {1: (64, 16384), 2: (7, 224), 3: (6, 64)}
KERNELS = {
    1: (1, 2, 3, 3, 3, 4, 5, 7, 9, 11),
    2: (1, 1, 2, 3, 3, 3, 3, 3, 3, 4, 5, 5, 7, 7, 9, 11),
    3: (1, 2, 3, 3, 3, 3, 5, 7),
}
WIDTHS = 8, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 1024


def draw(rng: Random) -> Layer:
    def logarithmic(low: int, high: int) -> int:
        return round(low * math.pow(high / low, rng.random()))

    def width() -> int:
        return rng.choice(WIDTHS) if rng.random() < 0.7 else logarithmic(5, 400)

    rank = rng.choice((1, 2, 2, 2, 2, 3))
    extent, kernel = logarithmic(*EXTENTS[rank]), rng.choice(KERNELS[rank])
    sizes = [
        extent if rng.random() < 0.7 else logarithmic(extent // 2, extent) for _ in range(rank)
    ]
    stride = rng.choice((1, 1, 1, 1, 1, 1, 2, 2, min(kernel, 4)))
    dilation = rng.choice((1, 1, 1, 1, 1, 1, 2, 4)) if stride == 1 and kernel > 1 else 1
    channels, filters, groups = width(), width(), 1
    match rng.choices(("dense", "square", "first", "grouped", "depthwise"), (8, 5, 2, 2, 3))[0]:
        case "square":
            filters = channels
        case "first":
            channels = rng.choice((1, 3, 4))
        case "grouped":
            groups = rng.choice((2, 4, 8, 32))
            channels, filters = (-(-count // groups) * groups for count in (channels, filters))
        case "depthwise":
            filters = groups = channels
    padding = (kernel - 1) * dilation // 2 if rng.random() < 0.8 else 0
    batch = rng.choice((1, 1, 1, 1, 2, 3, 4, 8, 16))
    return Layer((batch, channels, *sizes), filters, kernel, stride, padding, dilation, groups)


def is_realistic(layer: Layer) -> bool:
    """Of the size of a layer in a real network, and long enough to be timed."""
    least_flops = 2e6 if layer.groups > 1 else 2e7
    return (
        min(layer.x[2:]) > (layer.kernel - 1) * layer.dilation
        and least_flops <= layer.flops <= 2e9
        and all(math.prod(layer.shape(name)) <= 3e6 for name in "xwy")
    )


def random_layers(seed: int = 0) -> Iterator[Layer]:
    """Endless, and the same for the same seed."""
    return filter(is_realistic, iter(partial(draw, Random(seed)), None))


def measure(layer: Layer, pass_: Pass, settings: Settings) -> Record:
    """The time of the cost model's choice, and of the best that it could have made."""
    sizes = layer.filters, layer.kernel, layer.stride, layer.padding, layer.dilation, layer.groups
    seconds = SECONDS_PER_LAYER * settings.pace
    output = run_program("conv_choices", settings.threads, seconds, pass_, *sizes, *layer.x)
    lines = (line.split(" ", 1) for line in output.splitlines())
    ms = {name: float(time) for time, name in lines}
    chosen, best = next(iter(ms)), min(ms, key=ms.__getitem__)
    loss = ms[chosen] / ms[best]
    return {"layer": vars(layer), "ms": ms, "chosen": chosen, "best": best, "loss": loss}


def report(pass_: Pass, cases: list[Record]) -> None:
    offenders = sorted((c for c in cases if c["loss"] > MARGIN), key=lambda c: -c["loss"])
    print(
        f"{pass_}: `auto` is within {MARGIN - 1:.0%} of the best way on "
        f"{1 - len(offenders) / len(cases):.1%} of {len(cases)} layers, "
        f"of {fmean(len(case['ms']) for case in cases):.0f} ways for each. "
        f"Its mean loss is {geometric_mean(case['loss'] for case in cases) - 1:.1%}.\n"
    )
    rows = [
        [Layer(**case["layer"]), times(case["loss"])]
        + [f"{number(case['ms'][name])}: {name}" for name in (case["chosen"], case["best"])]
        for case in offenders[:OFFENDERS]
    ]
    if rows:
        table(["The worst choices", "Slower by", "auto, ms", "The best, ms"], rows)


def run(settings: Settings, names: list[str]) -> Results:
    results = {}
    for pass_ in OPERANDS:
        if pass_ in (names or ["forward"]):
            progress(pass_)
            cases = [measure(layer, pass_, settings) for layer in islice(random_layers(), COUNT)]
            report(pass_, cases)
            results[str(pass_)] = {"layers": cases}
    return results
