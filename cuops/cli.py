"""The ``cuops`` command: argument parsing only."""

import argparse
import math
import sys
from collections.abc import Sequence
from pathlib import Path

from cuops.autotune.campaign import MAX_CANDIDATES
from cuops.autotune.timing import ROUNDS
from cuops.backends import Backend, get_backend
from cuops.bench import catalog, programs, sweep
from cuops.bench.workload import Workload
from cuops.commands import bench, cache, info, inspect, profile, tune, warmup
from cuops.version import __version__

_INTERRUPTED = 130


def _seconds(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"must be a positive number of seconds, not {text!r}")


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a positive whole number, not {text!r}")
    return int(text)


def _seed(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"must be a whole number from 0 up, not {text!r}")
    return int(text)


def parser() -> argparse.ArgumentParser:
    device = argparse.ArgumentParser(add_help=False)
    device.add_argument("--device", choices=("cpu", "cuda"), help="default: the GPU, if there is one")
    chosen = argparse.ArgumentParser(add_help=False)
    for option in ("ops", "dtypes", "layouts"):
        chosen.add_argument(f"--{option}", nargs="+", metavar="NAME", help=f"only the workloads with these {option}")
    chosen.add_argument("--max-bytes", type=_count, metavar="N", help="cut workloads down to about N bytes moved")
    as_json = argparse.ArgumentParser(add_help=False)
    as_json.add_argument("--json", type=Path, metavar="FILE", help="also write the figures to FILE")
    swept = argparse.ArgumentParser(add_help=False)
    swept.add_argument("--sweep", type=_count, metavar="N", help="draw N everyday calls, and list the worst first")
    swept.add_argument("--seed", type=_seed, default=0, help="of the sweep (default: %(default)s)")

    root = argparse.ArgumentParser(prog="cuops", description="CUDA operators for CuPy.")
    root.add_argument("--version", action="version", version=f"cuops {__version__}")
    commands = root.add_subparsers(dest="command", required=True)
    commands.add_parser("info", help="show devices, versions, compilers, cache files, and what is missing")

    command = commands.add_parser("cache", help="show the size of the compiled kernels on disk")
    command.add_argument("--clear", action="store_true", help="remove them; tuning files stay")

    command = commands.add_parser(
        "warmup",
        parents=[device],
        help="compile ahead, for services and container images",
        epilog="With -- script.py ARGS at the end, it runs that script, and so compiles all that it uses.",
    )
    for option, default in (("ops", warmup.DEFAULT_OPS), ("dtypes", warmup.DEFAULT_DTYPES)):
        command.add_argument(f"--{option}", nargs="+", metavar="NAME", help=f"default: {' '.join(default)}")

    command = commands.add_parser(
        "tune",
        parents=[device, chosen],
        help="search for the fastest configs and save them",
        epilog="With -- script.py ARGS at the end, it runs that script, and tunes that script's kernels.",
    )
    command.add_argument(
        "--budget", type=_seconds, default=tune.DEFAULT_BUDGET, metavar="SECONDS", help="default: %(default)g"
    )
    command.add_argument("--output", type=Path, metavar="FILE", help="merge into FILE, not into the user's cache")
    command.add_argument("--again", action="store_true", help="also tune the kernels that already have an entry")
    command.add_argument("--trials", type=_count, metavar="N", help="try at most N configs of each kernel")
    command.add_argument("--programs", nargs="*", metavar="NAME", help="tune these whole programs (default: all) only")

    commands.add_parser(
        "profile",
        parents=[as_json],
        help="show where a script's time goes, by source line",
        epilog="It runs the script that follows at the end, as -- script.py ARGS.",
    )

    command = commands.add_parser(
        "bench", parents=[device, chosen, swept, as_json], help="time cuops beside its peers and a copy"
    )
    command.add_argument("--programs", nargs="*", metavar="NAME", help="time these whole programs (default: all) only")
    command.add_argument("--tune", type=_seconds, metavar="SECONDS", help="also time each program tuned for so long")
    command.add_argument("--gradients", action="store_true", help="time the gradients of a few programs only")
    command.add_argument("--plot", type=Path, metavar="FILE", help="also draw the figures (.png, .svg or .pdf)")
    command.add_argument("--peers", nargs="*", metavar="NAME", help="default: those that are installed")
    command.add_argument(
        "--rounds", type=_count, default=ROUNDS, metavar="N", help="at most N samples each (default: %(default)s)"
    )
    command.add_argument("--resume", action="store_true", help="keep the figures in the --json file, and time the rest")
    command.add_argument("--budget", type=_seconds, metavar="SECONDS", help="start no workload after this long")

    command = commands.add_parser(
        "inspect", parents=[chosen, swept, as_json], help="show machine-code figures; needs no GPU"
    )
    command.add_argument("--arch", default="sm_90", help="default: %(default)s")
    command.add_argument("--dump", type=Path, metavar="DIR", help="also write each cubin to DIR")
    return root


def _workloads(args: argparse.Namespace, device: str) -> list[Workload]:
    if not getattr(args, "sweep", None):
        return catalog.select(args.ops, args.dtypes, args.layouts, args.max_bytes)
    if args.layouts:
        raise ValueError("--layouts does not go with --sweep, which draws its own")
    return sweep.sweep(args.sweep, args.max_bytes or sweep.USUAL_BYTES[device], args.seed, args.ops, args.dtypes)


def _search(args: argparse.Namespace) -> tune.Search:
    return tune.Search(args.budget, args.output, args.again, args.trials or MAX_CANDIDATES)


def _tune(args: argparse.Namespace, backend: Backend) -> int:
    search, is_narrowed = _search(args), bool(args.ops or args.dtypes or args.layouts)
    if args.programs is not None:
        if is_narrowed:
            raise ValueError("--programs does not go with options that choose workloads")
        return tune.run_programs(backend, programs.select(args.programs), args.max_bytes, search)
    workloads = _workloads(args, backend.device.kind)
    if not (is_narrowed or args.max_bytes):
        tune.save_rates(backend, None, search)
    return tune.run(backend, workloads, search)


def _dispatch(args: argparse.Namespace) -> int:
    if args.command == "info":
        return info.run()
    if args.command == "cache":
        return cache.run(clear=args.clear)
    if args.command == "profile":
        raise ValueError("a script must follow --")
    if args.command == "warmup":
        ops, dtypes = args.ops or warmup.DEFAULT_OPS, args.dtypes or warmup.DEFAULT_DTYPES
        return warmup.run(get_backend(args.device), ops, dtypes)
    if args.command == "inspect":
        workloads, is_sweep = _workloads(args, "cuda"), bool(args.sweep)
        return inspect.run(workloads, architecture=args.arch, json_path=args.json, dump=args.dump, is_sweep=is_sweep)
    backend = get_backend(args.device)
    if args.command == "tune":
        return _tune(args, backend)
    if args.gradients:
        return bench.run_gradients(backend, rounds=args.rounds, json_path=args.json)
    workloads = _workloads(args, backend.device.kind)
    is_narrowed = any((args.ops, args.dtypes, args.layouts, args.max_bytes, args.sweep))
    return bench.run(
        backend,
        workloads if is_narrowed or args.programs is None else [],
        programs=[] if is_narrowed and args.programs is None else programs.select(args.programs or ()),
        peer_names=args.peers,
        rounds=args.rounds,
        budget=args.budget,
        json_path=args.json,
        plot_path=args.plot,
        resume=args.resume,
        tuning_budget=args.tune,
        is_sweep=bool(args.sweep),
    )


def _dispatch_script(args: argparse.Namespace, script: Sequence[str]) -> int:
    if args.command not in ("tune", "warmup", "profile"):
        raise ValueError("only tune, warmup and profile take a script")
    if not script:
        raise ValueError("a script must follow --")
    for option in ("ops", "dtypes", "layouts", "max_bytes", "programs"):
        if getattr(args, option, None) is not None:
            flag = f"--{option.replace('_', '-')}"
            raise ValueError(f"{flag} does not go with a script, whose own calls choose the kernels")
    if args.command == "profile":
        return profile.run_script(script, json_path=args.json)
    if args.command == "warmup":
        return warmup.run_script(script)
    return tune.run_script(script, args.device, _search(args))


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    end = words.index("--") if "--" in words else len(words)
    args = parser().parse_args(words[:end])
    try:
        return _dispatch(args) if end == len(words) else _dispatch_script(args, words[end + 1 :])
    except KeyboardInterrupt:
        print(f"cuops {args.command}: interrupted", file=sys.stderr)
        return _INTERRUPTED
    except (ValueError, TypeError, RuntimeError, OSError, MemoryError) as error:
        print(f"cuops {args.command}: {error}", file=sys.stderr)
        return 1
