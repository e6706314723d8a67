"""Draws Faltung's speed over each peer, from the latest results of the benchmarks in SECTIONS."""

import math
from html import escape

from . import report
from .contest import best, ratio
from .libraries import PEERS
from .models import BUILD

TARGET = BUILD.parent.parent / "docs" / "performance.svg"
SECTIONS = "deployed", "inference"
WIDTH, LEFT, RIGHT, TOP, BAR, GAP = 760, 135, 60, 84, 12, 12
# There is no background, so these are mid-tones that show on both white and black.
INK = "#7d8590"
COLOURS = dict(
    zip(
        (peer.title for peer in PEERS),
        ("#2f81d6", "#e0701a", "#1f9e78", "#c765a5", "#b39500"),
        strict=True,
    )
)
# Longer bars are cut off, so that one slow peer does not flatten the rest.
LONGEST = 5


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(words)}</text>'


def box(x: float, y: float, width: float, height: float, colour: str) -> str:
    size = f'width="{width:.0f}" height="{height:.0f}"'
    return f'<rect x="{x:.0f}" y="{y:.0f}" {size} fill="{colour}"/>'


def draw() -> None:
    sections = {name: report.load(name) for name in SECTIONS}
    cases = [case for results in sections.values() for case in results.values()]
    machines = {(case["cpu"], case["threads"]) for case in cases}
    if len(machines) != 1:
        raise SystemExit(
            f"chart needs results of {' or '.join(SECTIONS)}, all for one CPU and thread count, "
            f"but {BUILD / 'results'} has {sorted(machines) or 'none'}"
        )
    ((cpu, threads),) = machines
    highest = max(ratio(case["entries"], peer) or 0 for case in cases for peer in COLOURS)
    end = min(LONGEST, max(2, math.ceil(highest)))
    unit = (WIDTH - LEFT - RIGHT) / end

    parts = [
        text(0, 16, "Faltung's speed over each peer", 'font-size="16" font-weight="bold"'),
        text(0, 36, f"Right of 1x, Faltung is faster. {cpu}; float32; threads: {threads}."),
    ]
    x = LEFT
    for peer, colour in COLOURS.items():
        parts += [box(x, 50, BAR, BAR, colour), text(x + BAR + 5, 60, peer)]
        x += 45 + 7 * len(peer)
    y = TOP
    for section, results in sections.items():
        if results:
            parts.append(text(0, y + 4, section.capitalize(), 'font-weight="bold"'))
            y += GAP
        for case in results.values():
            records, top = case["entries"], y
            for peer in (peer for peer in COLOURS if best(records, peer)):
                speed = ratio(records, peer)
                length = unit * min(speed or 0, end)
                label = f"{'▸ ' * (speed > end)}{speed:.2f}" if speed else f"{peer}: no result"
                parts.append(box(LEFT, y, length, BAR - 2, COLOURS[peer]))
                parts.append(text(LEFT + length + 4, y + BAR - 3, label, 'font-size="11"'))
                y += BAR
            parts.append(text(LEFT - 8, (top + y) / 2 + 3, case["title"], 'text-anchor="end"'))
            y += GAP
    for tick in range(end + 1):
        x, opacity = round(LEFT + tick * unit), 1 if tick == 1 else 0.2
        parts.append(f'<path d="M{x} {TOP}V{y}" stroke="{INK}" opacity="{opacity}"/>')
        parts.append(text(x, y + 14, f"{tick}x", 'text-anchor="middle"'))
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y + 20}" '
        f'viewBox="0 0 {WIDTH} {y + 20}" font-family="sans-serif" font-size="13" fill="{INK}">'
    )
    TARGET.write_text("\n".join([head, *parts, "</svg>\n"]))
    report.progress(f"wrote {TARGET}")
