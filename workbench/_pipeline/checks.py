"""The checks that follow the judging of the samples: their order, and what each needs."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeAlias

from .._capture.sources import Ability
from .._core.notes import Detail
from .._diagnose.bisect_taps import bisect_taps, hidden_faults
from .._diagnose.build_result import build_result
from .._diagnose.cut_model import merged_faults, narrow_by_cutting
from .._diagnose.repeats import faults_to_repeat, repeat_faults
from .._report.schema import CheckRow
from .accuracy import with_accuracy
from .export import has_known_source, why_no_step_is_checked, with_export_findings
from .inside import faults_with_a_body, with_inner_layers
from .investigation import Investigation
from .resolution import with_resolutions

# A need returns why a comparison lacks what a check needs, or "" if it has it.
Need: TypeAlias = Callable[[Investigation], str]


@dataclass(frozen=True)
class Check:
    """One row of `CHECKS`. `otherwise` says what stays unknown if it is wanted and cannot run."""

    name: str
    run: Callable[[Investigation], Investigation]
    is_wanted: Callable[[Investigation], object] = lambda found: True
    needs: tuple[Need, ...] = ()
    otherwise: str = ""


def _ability(ability: Ability) -> Need:
    """A source lacks an ability in every run of its kind, so that reason is only a detail."""
    return lambda found: Detail(found.runner.source.lacks.get(ability, ""))


def _unless(is_unmet: Callable[[Investigation], object], reason: str) -> Need:
    return lambda found: reason if is_unmet(found) else ""


UNTAPPED, REPEAT, PROGRAMS = map(_ability, (Ability.UNTAPPED, Ability.REPEAT, Ability.OTHER_PROGRAMS))
REFERENCE_PROGRAMS = _unless(
    lambda found: (other := found.runner.opened.reference) and Ability.OTHER_PROGRAMS in other.lacks,
    "reference= cannot run a part of the model",
)
FINISHED = _unless(lambda found: found.judged.stop, "The run was stopped")
PROBES = _unless(lambda found: found.probes <= 0, "No probe of max_probes= was left")
ALL_LAYERS = _unless(lambda found: found.case.selection is not None, "layers= chose which layers are told apart")
ONNX_MODEL = _unless(
    lambda found: found.case.graph.program.format.has_twin, "Only the bodies of an ONNX model can run on their own"
)


def _repeats(found: Investigation) -> Investigation:
    return replace(found, stats=repeat_faults(found.runner.judge, found.runner.source, found.stats, found.feeds))


def _cuts(found: Investigation) -> Investigation:
    stats, spent = narrow_by_cutting(found.runner.judge, found.runner.source, found.stats, found.feeds, found.probes)
    return replace(found, stats=stats, probes=found.probes - spent)


def _bisection(found: Investigation) -> Investigation:
    regions = bisect_taps(found.runner.judge, found.runner.source, found.stats, found.feeds, found.probes)
    return replace(found, stats=replace(found.stats, output_mismatches=regions))


def _causes(found: Investigation) -> Investigation:
    return replace(found, verdict=build_result(found.runner.judge, found.stats, found.feeds, found.runner.source))


CHECKS = (
    Check(
        "untapped run",
        lambda found: found,  # it is made beside each sample's tapped run
        needs=(UNTAPPED,),
        otherwise="faults that vanish under taps were not looked for",
    ),
    Check(
        "repeats",
        _repeats,
        lambda found: faults_to_repeat(found.stats),
        (REPEAT, FINISHED),
        "a fault that comes on only some runs was not told from one that lasts",
    ),
    Check(
        "cuts",
        _cuts,
        lambda found: merged_faults(found.stats),
        (PROGRAMS, REFERENCE_PROGRAMS, ALL_LAYERS, FINISHED, PROBES),
        "the model was not cut to find the faulty one among merged layers",
    ),
    Check(
        "bisection",
        _bisection,
        lambda found: hidden_faults(found.stats),
        (PROGRAMS, FINISHED, PROBES),
        "the layers that are wrong only without taps were not searched for",
    ),
    Check("resolution", with_resolutions),
    Check("host slips and causes", _causes),
    Check(
        "inner layers",
        with_inner_layers,
        faults_with_a_body,
        (ONNX_MODEL, REFERENCE_PROGRAMS, FINISHED),
        "the faulty layer inside an If, a Loop, a Scan or a function was not searched for",
    ),
    Check(
        "export",
        with_export_findings,
        has_known_source,
        (why_no_step_is_checked,),
        "its export was not checked, and counts as part of the quantization",
    ),
    Check("accuracy", with_accuracy),
)


def run_checks(found: Investigation) -> Investigation:
    """Run each check that is wanted, in order, and note those that could not run or that the device did not survive."""
    deaths = session.deaths if (session := found.runner.opened.session) else []
    for check in CHECKS:
        if not check.is_wanted(found):
            continue
        if reason := next(filter(None, (need(found) for need in check.needs)), ""):
            row = CheckRow(check.name, False, type(reason)(f"{reason}, so {check.otherwise}."))
        else:
            before, found = len(deaths), check.run(found)
            died = f"The device died {len(deaths) - before} time(s) during the {check.name}, which may be incomplete: "
            row = CheckRow(check.name, True, died + str(deaths[before]).splitlines()[0] if deaths[before:] else "")
        found = replace(found, checks=(*found.checks, row))
    return found
