"""Times Faltung beside its peers, in float32, on the same model, input and thread count.

The ratio is the fastest peer's median time over Faltung's. Errors are against PyTorch in float64.
"""

import argparse
import tempfile
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch

import faltung as ft

from . import inference, networks, overhead, training
from .timing import Contestant, check, cpu, race


def parse_arguments() -> argparse.Namespace:
    epilog = f"Or name benchmarks that need no peer: {', '.join(overhead.BENCHMARKS)}."
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__, epilog=epilog)
    parser.add_argument("networks", nargs="*", help=f"of: {', '.join(networks.NETWORKS)}")
    parser.add_argument("--peers", nargs="+", choices=inference.PEERS, default=[*inference.PEERS])
    parser.add_argument("--threads", type=int, default=ft.function([], []).threads)
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--train", action="store_true", help="time a training step instead")
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile")
    parser.add_argument("--rounds", type=int, default=5, help="turns for each contestant")
    parser.add_argument("--seconds", type=float, default=0.5, help="the length of a turn")
    args = parser.parse_args()
    if unknown := set(args.networks) - set(networks.NETWORKS):
        parser.error(f"no such network: {', '.join(sorted(unknown))}")
    return args


def describe(args: argparse.Namespace) -> None:
    print("CPU:", cpu())
    versions = [f"{peer} {version(peer)}" for peer in args.peers]
    print("Versions:", ", ".join([f"faltung {ft.__version__}", *versions]))
    print(f"Threads: {args.threads}; {'a training step' if args.train else f'batch: {args.batch}'}")


def compare(ours: Contestant, peers: list[Contestant], errors: list[float]) -> str:
    """Prints every contestant's times, and returns the verdict."""
    print(f"  {'':54}{'median ms':>10}{'10% - 90%':>20}{'calls':>7}{'error':>9}")
    for each, error in zip([ours, *peers], errors, strict=True):
        spread = f"{each.milliseconds(10):.2f} - {each.milliseconds(90):.2f}"
        print(
            f"  {each.library:14}{each.mode:40}{each.milliseconds():10.2f}{spread:>20}"
            f"{len(each.seconds):7}{error:9.1e}"
        )
    best = min(peers, key=Contestant.milliseconds)
    return (
        f"{best.milliseconds() / ours.milliseconds():.2f}x: {ours.milliseconds():.2f} ms against "
        f"{best.milliseconds():.2f} ms for {best.library} ({best.mode})"
    )


def time_inference(network: networks.Network, args: argparse.Namespace) -> str:
    module = network.seeded()
    x = np.random.default_rng(0).standard_normal((args.batch, *network.shape), dtype=np.float32)
    with tempfile.TemporaryDirectory() as folder:
        onnx = networks.export(module, torch.from_numpy(x), Path(folder) / "model.onnx")
        job = inference.Job(module, onnx, x, args.threads)
        ours = inference.faltung(job)
        peers = [mode for name in args.peers for mode in inference.PEERS[name](job)]
        expected = job.expected()
        errors = [check(contestant, expected) for contestant in [ours, *peers]]
        race([ours, *peers], args.rounds, args.seconds)
    return compare(ours, peers, errors)


def time_training(network: networks.Network, args: argparse.Namespace) -> str:
    ours, *peers = everyone = training.contestants(network, args.threads, not args.no_compile)
    # The second loss depends on the first step's gradients and update.
    expected = training.pytorch_step(network, "eager", args.threads)
    for _ in range(2):
        loss = expected()
        errors = [check(contestant, loss) for contestant in everyone]
    race(everyone, args.rounds, args.seconds)
    return compare(ours, peers, errors)


def main() -> None:
    args = parse_arguments()
    describe(args)
    verdicts = {}
    for name in args.networks or (networks.DEFAULT_TRAINING if args.train else networks.DEFAULT):
        print(f"\n{name}", flush=True)
        verdicts[name] = (time_training if args.train else time_inference)(
            networks.NETWORKS[name], args
        )
    print("\nFaltung's speed over the fastest peer")
    for name, verdict in verdicts.items():
        print(f"  {name:16}{verdict}")
