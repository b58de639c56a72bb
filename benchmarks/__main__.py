"""Command line: python -m benchmarks [names...] [--quick] [--write]."""

import argparse
import os
import sys
import traceback
from importlib.util import find_spec

from threadpoolctl import threadpool_limits

from . import report
from .cases import CASES
from .harness import Case, Row


def main() -> int:
    args = _parse_arguments()
    # threadpoolctl cannot reach Clarabel's pool, nor that of torch, which is loaded later.
    os.environ["RAYON_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = str(args.threads)
    failed = []
    for name in args.names or CASES:
        case = CASES[name]
        if case.peer and find_spec(case.peer) is None:
            print(f"{name}: skipped, needs {case.peer} (see docs/performance.md)")
            continue
        try:
            rows = _run(case, args.quick, args.threads)
        except Exception:
            # One broken case should not cost the minutes spent on the others.
            traceback.print_exc()
            failed.append(name)
            continue
        print(report.as_text(name, rows, judged=not args.quick), flush=True)
        if args.write:
            report.update_page(case.page, name, rows, order=list(CASES), threads=args.threads)
    if failed:
        print("failed:", ", ".join(failed), file=sys.stderr)
    return 1 if failed else 0


def _run(case: Case, quick: bool, threads: int) -> list[Row]:
    with threadpool_limits(threads):
        # The small run also pays for imports and first calls, on both sides.
        rows = list(case.run(True))
    if quick:
        return rows
    with threadpool_limits(threads):  # again, for the libraries that the small run loaded
        return list(case.run(False))


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description="Time wdro_cvx beside its peers, and check that the answers agree.",
        epilog="cases: " + ", ".join(CASES),
    )
    parser.add_argument("names", nargs="*", help="the cases to run (default: all)")
    parser.add_argument("--threads", type=int, default=1, help="for both sides (default: 1)")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--quick", action="store_true", help="small sizes: check answers only")
    mode.add_argument("--write", action="store_true", help="update the manual's tables")
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in CASES]:
        parser.error(f"unknown case {', '.join(unknown)}; choose from {', '.join(CASES)}")
    if args.threads < 1:
        parser.error("--threads must be at least 1")
    return args


if __name__ == "__main__":
    sys.exit(main())
