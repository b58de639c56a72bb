"""Command line: python -m fuzz [generators...] [--count N] [--seed N] [--write]."""

import argparse
import os
import sys

from . import report, runner
from .generators import GENERATORS, generator_of
from .units import KINDS


def main() -> int:
    args = _parse_arguments()
    names = args.names or list(GENERATORS)
    if args.seed is not None:
        outcomes = [
            runner.run_case(generator_of(args.seed, names), args.seed, args.units, show=print)
        ]
        print(outcomes[0])
    else:
        # For the workers. Threads would only use up their CPU time.
        for library in "OMP", "OPENBLAS", "RAYON":
            os.environ[f"{library}_NUM_THREADS"] = "1"
        seeds, outcomes = range(args.first, args.first + args.count), []
        cases = ((generator_of(seed, names), seed) for seed in seeds)
        for outcome in runner.run(cases, jobs=args.jobs, wild=args.units, seconds=args.seconds):
            outcomes.append(outcome)
            if outcome.verdict != "proven":
                print(outcome, flush=True)
        print(f"\n{report.summary(outcomes)}")
        if args.write:
            report.update_page(outcomes)
    return int(any(outcome.verdict in ("wrong", "crash") for outcome in outcomes))


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m fuzz",
        description="Solve random problems in random units, and check every proven claim.",
        epilog="generators: " + ", ".join(GENERATORS),
    )
    add = parser.add_argument
    add("names", nargs="*", help="the generators to draw from (default: all)")
    add("--count", type=int, default=10_000, help="the number of seeds (default: 10,000)")
    add("--first", type=int, default=0, help="the first seed (default: 0)")
    add("--jobs", type=int, default=1, help="worker processes (default: 1)")
    add("--seconds", type=float, default=runner.SECONDS, help="the cap on a case's CPU time")
    add("--units", nargs="*", choices=KINDS, default=KINDS, help="leave the other kinds tame")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--seed", type=int, help="replay one case verbosely, with no cap")
    mode.add_argument("--write", action="store_true", help="update docs/fuzzing.md")
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in GENERATORS]:
        parser.error(f"unknown generator {', '.join(unknown)}; choose from {', '.join(GENERATORS)}")
    if min(args.count, args.jobs, args.seconds) <= 0 or min(args.first, args.seed or 0) < 0:
        parser.error("--count, --jobs and --seconds must be positive, and seeds not negative")
    if args.write and (args.names or args.units != KINDS):
        parser.error("--write needs every generator and every kind of unit")
    return args


if __name__ == "__main__":
    sys.exit(main())
