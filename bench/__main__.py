"""Measures Faltung, and prints Markdown. With no argument, it runs every benchmark.

  deployed [NETWORK...]   networks that people deploy, beside ONNX Runtime and OpenVINO
  int8 [NETWORK...]       the same in 8 bits, and beside Faltung's own float32
  bfloat16 [NETWORK...]   the same with math="bfloat16", beside OpenVINO's bfloat16
  accuracy [NETWORK...]   the error that quantising adds, beside ONNX Runtime's quantiser and NNCF
  kinds [NETWORK...]      deployed networks' time by kind of step, over each kind's limit; no peer
  widths                  a text recogniser on 100 new widths, beside ONNX Runtime
  stalls                  calls at a known size while another thread compiles new ones; no peer
  stages [MODEL...]       two-stage detectors and a voice detector, beside ONNX Runtime
  programs [PACKAGE...]   whole programs under `python -m faltung.onnxruntime`, beside ONNX Runtime
  torch [NETWORK...]      torch.compile with this backend, beside eager PyTorch and Inductor
  tuning [NETWORK...]     `faltung train` on few images, beside class means of the features
  saved [NETWORK...]      files from `ft.save` in ONNX Runtime, beside PyTorch's exports
  attention               its time and memory at two lengths; no peer
  inference [NETWORK...]  beside ONNX Runtime, PyTorch, OpenVINO, ncnn and MNN
  training [NETWORK...]   a step and its peak memory, beside PyTorch
  layers [LAYER...]       the three passes of awkward layers, beside PyTorch
  choice [PASS...]        `auto` against the other methods and tiles on random layers; no peer
  micro                   each GEMM micro-kernel, as a share of the machine's peak; no peer
  scaling [NETWORK...]    two threads over one, beside ONNX Runtime
  memory [NETWORK...]     the peak beside ONNX Runtime's; `volume` is one large 3-D convolution
  load [NETWORK...]       loading and the first run, beside ONNX Runtime
  opencl [NETWORK...]     inference, or for small_cnn a training step, beside tinygrad on OpenCL
  import, call, compile   the cost of importing, of a call from Python and of compiling; no peer
  chart                   draws docs/performance.svg from the latest results

A ratio is the peer's median time over Faltung's, in one run and in the peer's best mode.
build/bench keeps the exported models, the results as JSON and each library's log.
"""

import argparse
import time
from collections.abc import Callable
from importlib import import_module
from typing import Any

import faltung as ft

from . import machine, report
from .libraries import FALTUNG, PEERS
from .timing import Settings

# The function that runs each, and the collections of names that it takes. They are imported only
# when needed, since some need the peers.
BENCHMARKS = {
    "deployed": ("deployed.run", ["deployed_networks.DEPLOYED"]),
    "int8": ("int8.run", ["deployed_networks.DEPLOYED"]),
    "bfloat16": ("bfloat16.run", ["deployed_networks.DEPLOYED"]),
    "accuracy": ("accuracy.run", ["accuracy.PRETRAINED"]),
    "kinds": ("kinds.run", ["deployed_networks.DEPLOYED"]),
    "widths": ("sizes.new_widths", []),
    "stalls": ("sizes.stalls", []),
    "stages": ("stages.run", ["stages.STREAMS"]),
    "programs": ("programs.run", ["user_programs.PROGRAMS"]),
    "torch": ("under_torch.run", ["networks.NETWORKS"]),
    "tuning": ("fine_tuning.run", ["fine_tuning.BACKBONES"]),
    "saved": ("saved.run", ["networks.NETWORKS"]),
    "attention": ("sizes.long_attention", []),
    "inference": ("inference.run", ["networks.NETWORKS"]),
    "training": ("training.run", ["networks.NETWORKS"]),
    "layers": ("layers.run", ["layers.LAYERS"]),
    "choice": ("choice.run", ["convolutions.OPERANDS"]),
    "micro": ("micro.run", []),
    "scaling": ("scaling.run", ["networks.NETWORKS", "deployed_networks.DEPLOYED"]),
    "memory": ("memory.run", ["networks.NETWORKS", "memory.LAYERS"]),
    "load": ("loading.run", ["networks.NETWORKS"]),
    "opencl": ("opencl.run", ["networks.NETWORKS"]),
    "import": ("overhead.time_import", []),
    "call": ("overhead.time_calls", []),
    "compile": ("overhead.time_compilation", []),
}


def find(path: str) -> Any:
    module, name = path.split(".")
    return getattr(import_module(f"bench.{module}"), name)


def parse_arguments() -> tuple[dict[str, list[str]], Settings]:
    """Each benchmark that is asked for with the names that follow it, and the settings."""
    parser = argparse.ArgumentParser(
        "python -m bench", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("words", nargs="*", metavar="BENCHMARK [NAME...]")
    parser.add_argument("--threads", type=int, default=ft.function([], []).threads)
    parser.add_argument("--batch", type=int, default=1, help="for inference")
    parser.add_argument("--rounds", type=int, default=5, help="turns for each contestant")
    parser.add_argument("--runs", type=int, default=3, help="for training, programs and tuning")
    parser.add_argument("--pace", type=float, default=1, help="scales the length of a turn")
    parser.add_argument(
        "--without",
        nargs="+",
        default=[],
        choices=[*(peer.module for peer in PEERS), "compile"],
        help="leaves peers out of inference, or torch.compile out of training",
    )
    args = parser.parse_intermixed_args()
    if min(args.threads, args.batch, args.rounds, args.runs) < 1:
        parser.error("--threads, --batch, --rounds and --runs must be at least 1")
    wanted: dict[str, list[str]] = {}
    current = ""
    for word in args.words or BENCHMARKS:
        if word in (*BENCHMARKS, "chart"):
            wanted.setdefault(current := word, [])
            continue
        lists = BENCHMARKS[current][1] if current in BENCHMARKS else []
        known = [name for path in lists for name in find(path)]
        if word not in known:
            parser.error(f"expected one of {', '.join([*known, *BENCHMARKS, 'chart'])}, not {word}")
        wanted[current].append(word)
    return wanted, Settings(
        args.threads, args.rounds, args.pace, args.batch, tuple(args.without), args.runs
    )


def main() -> None:
    wanted, settings = parse_arguments()
    context = machine.describe(settings.threads)
    versions = ", ".join(f"{name} {version}" for name, version in context["versions"].items())
    print(f"{context['cpu']}. Threads: {settings.threads}. {versions}.\n")
    ours_failed = False
    for name, names in wanted.items():
        if name == "chart":
            find("chart.draw")()
            continue
        print(f"## {name}\n", flush=True)
        start = time.monotonic()
        run: Callable[[Settings, list[str]], report.Results] = find(BENCHMARKS[name][0])
        results = run(settings, names)
        report.save(name, results, context | {"date": time.strftime("%F %T")})
        if failures := report.failures(results):
            print(*(f"- Failed: {failure}" for failure in failures), "", sep="\n")
        ours_failed |= bool(report.failures(results, FALTUNG.title))
        report.progress(f"{name} took {time.monotonic() - start:.0f} s")
    if ours_failed:
        raise SystemExit("Faltung failed, as listed above")


if __name__ == "__main__":
    main()
