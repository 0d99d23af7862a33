"""Reads a dump as a log."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial
from itertools import repeat
from pathlib import Path
from typing import TypeAlias

import numpy as np

from ..._core.errors import WorkbenchError, choices, listing
from ..._core.layouts import AS_IN_MODEL
from ..._core.notes import Detail
from ..._core.profile import DeviceProfile
from ..._core.values import Values
from ..._golden.interpreter import Interpreter
from ..._golden.kept_run import keep_run
from ..._io.archives import is_archive
from ..._io.text_files import UTF16, Utf16Text
from ..._model.graph import Graph
from ..._model.layers import find_layers
from ..._model.types import dimensions
from ..encodings import Encoding
from ..log import Concern, DeviceInfo, Log, Match, new_concerns
from ..stream import Stream
from . import nncase, rknn
from .direction import match_either_way
from .entry import DumpArray
from .formats import SUFFIXES
from .forms import forms_that_are_read
from .match.by_name import MAPPED, NAME, SUFFIXED, NameMatch, Names
from .match.match import Matched, match_sample
from .scan import SKIPPED, scan
from .text_precision import rounding
from .tool_folders import BESIDE
from .wrong_dump_checks import refuse_cut_number

FileMapping: TypeAlias = Mapping[str, str | None]

REFERENCE = "it is the tool's own reference"
PARAMETERS = "it holds quantization parameters"
MORE_SAMPLES = (
    "The dump has {} samples, and inputs= has only {}, so the others were not checked. Pass the inputs of them all, or "
    "leave those files out with mapping=."
)


def read_dump(path: Path, graph: Graph, inputs: Iterable[Values] | None, mapping: FileMapping | None) -> Log:
    """Read a dump and match its files to the model's tensors.

    `mapping` goes from a file's path in the dump, or a pattern of it, to a tensor or a layer, or to None.
    """
    archive = f"{path.name}/" if is_archive(path) else ""  # `matches` has it before each member
    mapping = {key.removeprefix(archive): target for key, target in _checked(mapping).items()}
    layers, cpu = find_layers(graph), Interpreter(graph)
    names = Names(graph, layers)
    mapped = partial(_is_mapped, mapping)
    entries = scan(path, lambda label: mapped(label) and mapping[str(_key(mapping, label))] is None, mapped)
    if idle := [key for key in mapping if not any(_key({key: None}, entry.label) for entry in entries)]:
        raise WorkbenchError(f"{path} has no file {idle[0]!r}. {choices(idle[0], (e.label for e in entries))}")
    entries = forms_that_are_read(nncase.without_ambiguous(entries, graph, names), names, mapped)
    given = None if inputs is None else list(inputs)
    matches = {entry: Match(entry.label, note=note) for entry, note in _set_aside(entries, names, mapping, path)}
    runs = _runs([entry for entry in entries if entry not in matches], graph, given)
    telling = (entry.problem for entry in entries if entry.simulated or isinstance(entry.problem, Utf16Text))
    if not runs and (problem := next(filter(None, telling), None)):
        raise problem
    if not runs and any(entry.is_reference for entry in entries):
        raise WorkbenchError(f"{path} holds only the tool's own reference, and no run of the device. Dump that too.")
    if not runs:
        raise WorkbenchError(
            f"{path} holds no tensor in a known format: it has {listing((e.label for e in entries), 3) or 'no file'}. "
            f"Pass the folder that the tool dumped into. Its files end in {', '.join(SUFFIXES)}."
        )

    stream = Stream(cpu, layers) if graph.program.format.variables else None

    def match_run(feed: Values | None, run: Sequence[DumpArray]) -> Matched:
        named = {entry: _name_match(entry, names, mapping) for entry in run}
        return match_sample(cpu, layers, named, feed, stream.state if stream else {})

    samples, notes, normalized, concerns, in_parts = [], [], False, list[Concern](), list[str]()
    for run, feed in zip(runs, repeat(None) if given is None else given, strict=False):
        try:
            matched = match_either_way(partial(match_run, feed), run, graph.producer)
        except WorkbenchError as error:
            raise WorkbenchError(f"In {path}: {error}") from error
        keep_run(graph, matched.golden)
        if stream:
            stream.advance(matched.golden, matched.sample.tensors)
        samples.append(matched.sample)
        matches |= matched.matches
        notes += matched.notes
        normalized |= matched.inputs_normalized
        concerns += new_concerns(concerns, matched.concerns[:1])
        in_parts += matched.in_parts
    unread = [entry for run in runs[len(samples) :] for entry in run]
    matches |= {entry: Match(entry.label, note="inputs= has no sample for it") for entry in unread}
    if not all(entry.batch_item for entry in unread):  # a DPU also writes the unused items of its own batch
        concerns.append(Concern(MORE_SAMPLES.format(len(runs), len(samples))))
    table = [m._replace(file=archive + m.file) for m in sorted(matches.values(), key=lambda match: not match.tensor)]
    used = [entry for entry, match in matches.items() if match.tensor]
    refuse_cut_number(used)
    printed = rounding(used)
    if any(entry.run == rknn.GOLDEN for entry in used):
        concerns.append(Concern(rknn.ONLY_GOLDEN))
    encodings, disputed = _merged_encodings(entries)
    notes += [f"A file of scales was not used. {e.problem}" for e in entries if e.problem and e.encodings is not None]
    if disputed:
        notes.append(f"The dump's parameter files disagree on {listing(disputed, 3)}, so neither is used there.")
    notes = [
        *_summary(matches, names, set(in_parts), any(printed)),
        *dict.fromkeys(notes),
        *_output_order(table, graph),
    ]
    assumed = not any(match.tensor in graph.inputs for match in table)
    origin = DeviceInfo(
        path.name or str(path),
        simulator=any(entry.simulated for entry in used),
        printed=printed,
        inputs_assumed=assumed,
        inputs_normalized=normalized,
        notes=tuple(notes),
        encodings=encodings,
        is_dump=True,
        concerns=tuple(concerns),
        in_parts=tuple(dict.fromkeys(in_parts)),
        profile=_profile([entry for entry, match in matches.items() if match.tensor in graph.producer]),
    )
    return Log(samples, origin, table)


def _checked(mapping: FileMapping | None) -> FileMapping:
    if mapping is None:
        return {}
    if isinstance(mapping, Mapping) and all(
        isinstance(k, str) and isinstance(v, str | None) for k, v in mapping.items()
    ):
        return mapping
    raise WorkbenchError("mapping= is a dict from a file's name to a tensor's or a layer's name, or to None.")


def _key(mapping: FileMapping, label: str) -> str | None:
    """Return the key of `mapping` that applies to an entry.

    That may be its path, its file's name with or without the extension, its key in a file, or a pattern.
    """
    forms = (label, Path(label).name, Path(label).stem, label.partition(":")[2], label.partition(":")[0])
    exact = (form for form in forms if form and form in mapping)
    return next(exact, None) or next((key for key in mapping if fnmatchcase(label, key)), None)


def _is_mapped(mapping: FileMapping, label: str) -> bool:
    return _key(mapping, label) is not None


def _name_match(entry: DumpArray, names: Names, mapping: FileMapping) -> NameMatch | None:
    if (key := _key(mapping, entry.label)) is None:
        return names.name_match(entry)
    if not (name_match := names.exact(str(mapping[key]))) or not name_match.tensors:
        raise WorkbenchError(f"mapping= names {mapping[key]!r}, which no layer gives. {choices(mapping[key], names)}")
    return NameMatch(name_match.tensors, MAPPED)


def _set_aside(
    entries: Sequence[DumpArray], names: Names, mapping: FileMapping, root: Path
) -> Iterator[tuple[DumpArray, str]]:
    """Yield the entries that are not to be matched, each with the reason."""
    alone = root.is_file() and not is_archive(root)
    for entry in entries:
        key = _key(mapping, entry.label)
        if key is not None and mapping[key] is None:
            yield entry, SKIPPED
        elif entry.unread:
            yield entry, entry.unread
        elif entry.encodings is not None:
            yield entry, PARAMETERS
        elif entry.problem:
            if alone or ((name_match := _name_match(entry, names, mapping)) and name_match.by != SUFFIXED):
                raise entry.problem
            yield entry, f"it is {UTF16}" if isinstance(entry.problem, Utf16Text) else "it holds no tensor"
        elif entry.is_reference and key is None:
            yield entry, REFERENCE
        elif entry.values is None and entry.raw is None:
            yield entry, "it is in no known format"


def _runs(entries: Sequence[DumpArray], graph: Graph, given: Sequence[Values] | None) -> list[list[DumpArray]]:
    """Group the entries by sample. A DPU writes a file for each item of a batch: those are joined into one sample."""
    groups: dict[int, list[DumpArray]] = defaultdict(list)
    for entry in entries:
        groups[entry.sample].append(entry)
    runs = [groups[index] for index in sorted(groups)]
    name = next(iter(graph.inputs), "")
    shape = np.shape(given[0][name]) if given and name else dimensions(graph.inputs[name].type) if name else ()
    if not shape or shape[0] != len(runs) or not all(entry.batch_item for entry in entries):
        return runs
    items: dict[tuple[str, str], list[DumpArray]] = defaultdict(list)
    for entry in (entry for run in runs for entry in run):
        items[entry.label.rpartition("/")[0], entry.name].append(entry)
    return [[replace(same[0], raw=np.concatenate([np.asarray(e.raw) for e in same])) for same in items.values()]]


def _profile(entries: Sequence[DumpArray]) -> DeviceProfile:
    """Return the profile that the entries' formats have in common. A mix of formats tells nothing of the device."""
    first, *others = [entry.profile for entry in entries] or [DeviceProfile()]
    return first if all(other == first for other in others) else DeviceProfile()


def _merged_encodings(entries: Iterable[DumpArray]) -> tuple[dict[str, Encoding], list[str]]:
    """Return the encodings on which all parameter files agree, and the names of the others."""
    stated: dict[str, set[Encoding]] = defaultdict(set)
    for entry in entries:
        for name, encoding in (entry.encodings or {}).items():
            stated[name].add(encoding)
    agreed = {name: next(iter(versions)) for name, versions in stated.items() if len(versions) == 1}
    return agreed, [name for name in stated if name not in agreed]


def _output_order(table: Sequence[Match], graph: Graph) -> Iterator[str]:
    """Yield a note if numbered files hold the model's outputs in another order."""
    numbered = {}
    for match in (match for match in table if match.tensor):
        if not (found := re.search(r"(\d+)\D*$", Path(match.file).stem)) or match.tensor not in graph.outputs:
            return
        numbered[int(found[1])] = match
    files = [numbered[number] for number in sorted(numbered)]
    order = [graph.outputs.index(match.tensor) for match in files]
    if order != sorted(order) and not any(match.by in (NAME, MAPPED) for match in files):
        held = ", ".join(
            f"{match.file} is output {at}, {match.tensor!r}" for match, at in zip(files, order, strict=True)
        )
        yield f"The files are not in the order of the model's outputs: {held}. Reading by number swaps them."


def _adds_nothing(entry: DumpArray, names: Names, matched: Set[str], in_parts: Set[str]) -> bool:
    """Tell whether an unmatched entry is named as a weight, an input, or a tensor that another entry holds."""
    if entry.unread or not (name_match := names.name_match(entry)):
        return False
    is_copy = name_match.by != SUFFIXED or (entry.profile.dumps and in_parts.isdisjoint(name_match.tensors))
    return all(is_copy and (name in matched or names.is_input(name)) for name in name_match.tensors)


def _summary(matches: Mapping[DumpArray, Match], names: Names, in_parts: Set[str], printed: bool) -> Iterator[str]:
    found = [match for match in matches.values() if match.tensor]
    ways = ", ".join(f"{count} by {by}" for by, count in Counter(match.by for match in found).most_common())
    forms = Counter(form for match in found for form in (match.layout, match.coding) if form not in ("", AS_IN_MODEL))
    read = "".join(f"; {count} {form}" for form, count in forms.items())
    noun = "tensor" if len(found) == 1 else "tensors"
    yield Detail(f"Matched {len(found)} {noun} of the dump: {ways}{read}. read_log(...).matches shows each.")
    needless = {REFERENCE, PARAMETERS, *(entry.unread for entry in matches)} - {SKIPPED, ""}
    unmatched = {entry: match for entry, match in matches.items() if not match.tensor and match.note not in needless}
    tensors = {match.tensor for match in found}
    if left := [match.file for entry, match in unmatched.items() if not _adds_nothing(entry, names, tensors, in_parts)]:
        yield f"Left out of the dump: {listing(left, 3)}."
    if beside := [entry.label for entry in matches if entry.unread == BESIDE and entry.label.endswith(".npz")]:
        yield f"Only the tool's dump was read, and not the other arrays in its folder: {listing(beside, 2)}."
    if printed:
        yield "The dump's values are printed with few digits, so the noise floor is wider."
