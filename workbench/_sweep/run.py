"""Runs a sweep from end to end, in this process or on an executor's workers."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from .._core.errors import WorkbenchError
from .._core.interrupts import stop_cell
from .._core.precision import Precision
from .._devices.base import Device
from .._devices.session import Session
from .._logs.log import DeviceInfo
from .._pipeline.executor import Workers
from .plan import Task
from .search.trial import Tester
from .subject_run import SubjectResult, SubjectRun, faulty_ops

# A worker opens the device for each batch of subjects, and its results come when the batch is done.
SUBJECTS_IN_A_BATCH = 6


@dataclass(frozen=True)
class Settings:
    """What is the same for all subjects of a sweep."""

    device: Device
    precision: Precision
    seed: int
    max_probes: int


@dataclass
class Progress:
    """The results so far, by subject. `stop` is what ended the sweep early."""

    results: dict[str, SubjectResult] = field(default_factory=dict)
    origin: DeviceInfo | None = None
    stop: KeyboardInterrupt | WorkbenchError | None = None


def run_tasks(
    settings: Settings, tasks: Sequence[Task], session: Session, executor: Any, advance: Callable[[], None]
) -> Progress:
    """Run the operators, and then the patterns. If that is stopped, return what was found until then."""
    done, workers = Progress(), None if executor is None else Workers(executor, "cases")
    try:
        for are_patterns in (False, True):
            own = [task for task in tasks if task.subject.is_pattern == are_patterns]
            faulty = faulty_ops(list(done.results.values()))
            if workers:
                own = _on_workers(settings, own, faulty, workers, done, advance)
            _run_here(settings, own, faulty, session, done, advance)
    except KeyboardInterrupt as stop:
        done.stop = stop
        logging.getLogger("workbench").warning("The sweep was interrupted. The result is partial.")
        stop_cell()
    except WorkbenchError as error:
        if not done.results:
            raise
        done.stop = error
    return replace(
        done, results={t.subject.name: done.results[t.subject.name] for t in tasks if t.subject.name in done.results}
    )


def _run_here(
    settings: Settings,
    tasks: Sequence[Task],
    faulty: Mapping[str, float],
    session: Session,
    done: Progress,
    advance: Callable[[], None],
) -> None:
    tester = Tester(session, settings.precision, done.origin)
    for task in tasks:
        run = SubjectRun(task.subject, tester, settings.max_probes, faulty)
        try:
            run.run(settings.seed, task.cases, advance)
            done.results[task.subject.name] = run.result()
        except (KeyboardInterrupt, WorkbenchError) as stop:
            session.__exit__(type(stop), stop, stop.__traceback__)  # it may be in the middle of a case
            if run.trials:
                done.results[task.subject.name] = run.result(may_probe=False)
            raise
        finally:
            done.origin = tester.origin


def _run_batch(settings: Settings, tasks: Sequence[Task], faulty: Mapping[str, float]) -> Progress:
    done = Progress()
    with Session(settings.device) as session:
        _run_here(settings, tasks, faulty, session, done, lambda: None)
    return done


def _on_workers(
    settings: Settings,
    tasks: Sequence[Task],
    faulty: Mapping[str, float],
    workers: Workers,
    done: Progress,
    advance: Callable[[], None],
) -> list[Task]:
    """Run the tasks in batches, and return those that no worker finished."""
    size = 1 if len(tasks) < 3 * SUBJECTS_IN_A_BATCH else SUBJECTS_IN_A_BATCH
    batches = [tasks[at : at + size] for at in range(0, len(tasks), size)]
    futures = [workers.submit(_run_batch, settings, batch, faulty) for batch in batches]
    try:
        for batch, future in zip(batches, futures, strict=True):
            with workers.taking_over():
                future.result()
                for _ in range(sum(task.cases for task in batch)):
                    advance()
    finally:  # after a stop too, what the workers have finished is kept
        workers.cancel()
        for result in (f.result() for f in futures if f.done() and not f.cancelled() and not f.exception()):
            done.results |= result.results
            done.origin = done.origin or result.origin
    return [task for task in tasks if task.subject.name not in done.results]
