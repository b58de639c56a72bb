"""Run cases in worker processes, so that one that runs away costs only its own verdict."""

import gc
import multiprocessing
import resource
import signal
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection, wait

from .case import NoRefereeError
from .generators import generate
from .units import KINDS
from .verdicts import describe, judge

#: The cap on a case, in seconds of CPU time, which a busy machine does not use up.
SECONDS = 5.0
#: A case that waits uses no CPU time, so the clock has a cap too: this many times as long.
PATIENCE = 30
#: The cap on a worker's data, in bytes.
MEMORY = 2 << 30


@dataclass(frozen=True)
class Outcome:
    generator: str
    seed: int
    verdict: str = "no referee"
    recipe: str = ""
    said: str = ""
    truth: str = ""
    seconds: float = 0.0

    def __str__(self) -> str:
        return (
            f"{self.verdict}: {self.generator} --seed {self.seed} | {self.recipe} | "
            f"{self.said} | referee: {self.truth}"
        )


def run_case(
    name: str,
    seed: int,
    wild: Sequence[str] = KINDS,
    *,
    show: Callable[[str], None] | None = None,
    refereed: Callable[[Outcome], None] = lambda outcome: None,
) -> Outcome:
    """In this process, with no cap. ``refereed`` gets what is known before wdro_cvx starts."""
    start, outcome = time.process_time(), Outcome(name, seed)
    with warnings.catch_warnings():
        warnings.simplefilter("default" if show else "ignore")
        try:
            case = generate(name, seed, wild)
            outcome = replace(outcome, recipe=case.recipe)
            truth = case.referee()
            outcome = replace(outcome, truth=f"{truth.value:.9g}")
            refereed(outcome)
            verdict, said = judge(case, truth, show)
            outcome = replace(outcome, verdict=verdict, said=said)
        except NoRefereeError as error:
            outcome = replace(outcome, truth=str(error))
        except Exception as error:
            if show:
                raise
            # A broken generator must not pass for a referee that is merely unsure.
            outcome = replace(outcome, verdict="crash", truth=describe(error))
    return replace(outcome, seconds=time.process_time() - start)


def _serve(connection: Connection, wild: Sequence[str], seconds: float) -> None:
    hard = resource.getrlimit(resource.RLIMIT_DATA)[1]
    soft = MEMORY if hard == resource.RLIM_INFINITY else min(MEMORY, hard)
    resource.setrlimit(resource.RLIMIT_DATA, (soft, hard))
    # By default these signals end the process, even inside a solver.
    for number in signal.SIGPROF, signal.SIGALRM:
        signal.signal(number, signal.SIG_DFL)
    gc.freeze()  # or each collection walks everything that the imports made
    while True:
        signal.setitimer(signal.ITIMER_PROF, seconds)
        signal.setitimer(signal.ITIMER_REAL, PATIENCE * seconds)
        name, seed = connection.recv()
        outcome = run_case(name, seed, wild, refereed=lambda known: connection.send((known, False)))
        connection.send((outcome, True))


class _Worker:
    def __init__(self, wild: Sequence[str], seconds: float) -> None:
        # A fork would inherit the locks of a solver's threads, if the caller has solved anything.
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload([__name__])
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(theirs, wild, seconds), daemon=True)
        self.process.start()
        theirs.close()
        self.seconds, self.is_dead = seconds, False

    def start(self, name: str, seed: int) -> None:
        self.known = Outcome(name, seed)
        self.connection.send((name, seed))

    def receive(self) -> Outcome | None:
        """The outcome, once there is one."""
        try:
            self.known, is_final = self.connection.recv()
        except (EOFError, ConnectionError):
            self.process.join()
            self.is_dead, code = True, self.process.exitcode
            if code not in (-signal.SIGPROF, -signal.SIGALRM):
                return replace(self.known, verdict="crash", said=f"the process ended with {code}")
            verdict = "timeout" if self.known.truth else "no referee"
            said = f"no answer in {self.seconds:g} s"
            return replace(self.known, verdict=verdict, said=said, seconds=self.seconds)
        return self.known if is_final else None

    def stop(self) -> None:
        self.process.kill()
        self.process.join()
        self.connection.close()


def run(
    cases: Iterable[tuple[str, int]],
    *,
    jobs: int = 1,
    wild: Sequence[str] = KINDS,
    seconds: float = SECONDS,
) -> Iterator[Outcome]:
    """The outcome of each (generator, seed), in the order in which they finish."""
    waiting, busy = iter(cases), {}

    def assign(worker: _Worker | None) -> None:
        case = next(waiting, None)
        if worker and (worker.is_dead or case is None):
            busy.pop(worker.connection).stop()
            worker = None
        if case is not None:
            worker = worker or _Worker(wild, seconds)
            busy[worker.connection] = worker
            worker.start(*case)

    try:
        for _ in range(jobs):
            assign(None)
        while busy:
            for connection in wait(list(busy)):
                if outcome := busy[connection].receive():
                    assign(busy[connection])
                    yield outcome
    finally:
        for worker in busy.values():
            worker.stop()
