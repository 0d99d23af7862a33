"""The checks that follow the judging of the samples: their order, and what each needs."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from .._capture.sources import Ability, Source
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


@dataclass(frozen=True)
class Need:
    """What a check needs, in the manual's words. `unmet` says why a comparison lacks that, or gives "" if it has it."""

    words: str
    unmet: Callable[[Investigation], str]


@dataclass(frozen=True)
class Check:
    """One row of `CHECKS`. `otherwise` says what stays unknown if it is wanted and cannot run."""

    name: str
    run: Callable[[Investigation], Investigation]
    is_wanted: Callable[[Investigation], object] = lambda found: True
    needs: tuple[Need, ...] = ()
    otherwise: str = ""


def _lack(source: Source | None, ability: Ability) -> str:
    """Return why the source lacks the ability. That holds for all runs of its kind, so it is only a detail."""
    return Detail(source.lacks.get(ability, "") if source else "")


def _need(words: str, is_unmet: Callable[[Investigation], object], reason: str) -> Need:
    return Need(words, lambda found: reason if is_unmet(found) else "")


UNTAPPED = Need("a live device", lambda found: _lack(found.runner.source, Ability.UNTAPPED))
REPEAT = Need("a live device", lambda found: _lack(found.runner.source, Ability.REPEAT))
PROGRAMS = Need(
    "a live device that neither dumps nor quantizes", lambda found: _lack(found.runner.source, Ability.OTHER_PROGRAMS)
)
REFERENCE_PROGRAMS = _need(
    "such a device as `reference=`, or none",
    lambda found: _lack(found.runner.opened.reference, Ability.OTHER_PROGRAMS),
    "reference= cannot run a part of the model",
)
FINISHED = _need("a finished data set", lambda found: found.judged.stop, "The run was stopped")
PROBES = _need("`max_probes=` left", lambda found: found.probes <= 0, "No probe of max_probes= was left")
ALL_LAYERS = _need(
    "no `layers=`", lambda found: found.case.selection is not None, "layers= chose which layers are told apart"
)
ONNX_MODEL = _need(
    "an ONNX model",
    lambda found: found.case.graph.program.format.has_twin,
    "Only the bodies of an ONNX model can run on their own",
)
FLOAT_EXPORT = Need("the float export", why_no_step_is_checked)


def _repeats(found: Investigation) -> Investigation:
    return replace(found, stats=repeat_faults(found.runner.judge, found.runner.source, found.stats, found.feeds))


def _cuts(found: Investigation) -> Investigation:
    stats, spent = narrow_by_cutting(found.runner.judge, found.runner.source, found.stats, found.feeds, found.probes)
    return replace(found, stats=stats, probes=found.probes - spent)


def _bisection(found: Investigation) -> Investigation:
    regions = bisect_taps(found.runner.judge, found.runner.source, found.stats, found.feeds, found.probes)
    return replace(found, stats=replace(found.stats, output_mismatches=regions))


def _causes(found: Investigation) -> Investigation:
    runner, stats = found.runner, found.stats
    stats = replace(stats, changed_answer=None) if found.case.accepted else stats  # a known fault may change it
    return replace(found, verdict=build_result(runner.judge, stats, found.feeds, runner.source))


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
        (FLOAT_EXPORT,),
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
        if reason := next(filter(None, (need.unmet(found) for need in check.needs)), ""):
            row = CheckRow(check.name, False, type(reason)(f"{reason}, so {check.otherwise}."))
        else:
            before, found = len(deaths), check.run(found)
            died = f"The device died {len(deaths) - before} time(s) during the {check.name}, which may be incomplete: "
            row = CheckRow(check.name, True, died + str(deaths[before]).splitlines()[0] if deaths[before:] else "")
        found = replace(found, checks=(*found.checks, row))
    return found
