"""Looks at the files that were matched to no tensor, so that leaving them out hides no fault."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from ..._core import thresholds as t
from ..._core.errors import listing
from ..._core.values import Values, is_float, same_bits
from ..._model import op_traits
from ..._model.regions import Region, Regions
from ..log import Concern
from .entry import DumpArray
from .match.by_name import SUFFIXED, NameMatch
from .match.expected import ExpectedTensors
from .match.similarity import distance
from .rewritten.arrays import Arrays, Fit

ADVICE = "See read_log(...).matches, and name such a file with mapping=, or map it to None."


class LeftOut:
    """The unmatched entries of one sample, beside its matched `tensors`.

    `strays` are those that repeat no input and no matched tensor. Each is a wrong tensor, or one of the compiler's own.
    """

    def __init__(self, model: ExpectedTensors, named: Mapping[DumpArray, NameMatch | None], tensors: Values) -> None:
        self._model, self._tensors = model, tensors
        self._named = {entry: match for entry, match in named.items() if match is None or match.tensors}
        self._arrays = Arrays(self._named, model.position)
        known = [*((name, model.golden[name]) for name in model.graph.inputs), *tensors.items()] if self._named else []
        values = ((name, x) for name, x in known if isinstance(x, np.ndarray) and x.size and x.dtype.kind in "fiu")
        fits = (fit for name, x in values for fit in self._arrays.fits(name, x, t.VERY_CLOSE_DISTANCE))
        copies = {entry for fit in fits for entry in fit.array.entries}
        self.strays = [entry for entry in self._named if entry not in copies and entry.size]

    def quantized_inputs(self) -> Iterator[tuple[str, Fit]]:
        """Yield each input that an entry holds as the tool quantized it, with the reading of that entry."""
        graph = self._model.graph
        for name in (name for name in graph.inputs if name not in self._tensors and self._named):
            given = self._model.golden[name]
            if isinstance(given, np.ndarray) and given.dtype == np.float32 and given.size:
                close = (fit for fit in self._arrays.fits(name, given) if fit.distance <= t.VERY_CLOSE_DISTANCE)
                fits = [fit for fit in close if fit.array.is_quantized and not same_bits(fit.read(), given)]
                if fit := min(fits, key=lambda fit: (fit.array.is_integer, fit.distance), default=None):
                    yield name, fit

    def in_parts(self) -> list[str]:
        """Return the matched tensors and the inputs after which strays are named, as the partial sums of tiles are."""
        matches = (match for entry in self.strays if (match := self._named[entry]) and match.by == SUFFIXED)
        names = dict.fromkeys(name for match in matches for name in match.tensors)
        return [name for name in names if name in self._tensors or name in self._model.graph.inputs]

    def concerns(self) -> Iterator[Concern]:
        """Yield a fault where the dump stops following the model, or else a doubt if many strays may be its tensors."""
        model = self._model
        if not self.strays:
            return
        regions = Regions(model.graph, model.layers)
        ends = regions.above((name for name in model.graph.outputs if name not in self._tensors), self._tensors)
        for gap in (*regions.between(self._tensors), ends):
            names = [name for layer in gap.layers for name in layer.outputs]
            strays = self._of_their_size(names) if gap is ends or _depth(gap) >= t.LOST_PRODUCTS else []
            if len(strays) >= t.MANY_STRAYS and (gap is ends or self._ends_wrong(gap)):
                yield self._lost(gap, strays)
                return
        strays = self._of_their_size(list(model.position))
        if len(strays) >= max(t.MANY_STRAYS, t.STRAY_SHARE * len(self._tensors)):
            yield Concern(f"{_files(strays)} They may be wrong layers' outputs, and were not judged. {ADVICE}")
        yield from self._scaled()
        yield from self._second_run()

    def _second_run(self) -> Iterator[Concern]:
        """Yield a doubt if most tensors have another file of their name and size, as `conv_npu` beside `conv`."""
        specs, named = self._model.specs, ((entry, self._named[entry]) for entry in self.strays)
        pairs = ((name, entry) for entry, match in named if match and not entry.profile.dumps for name in match.tensors)
        twins = {name: entry.label for name, entry in pairs if name in self._tensors and specs[name].holds(entry)}
        if twins and (2 * len(twins) > len(self._tensors) or twins.keys() >= set(self._model.graph.outputs)):
            yield Concern(f"{listing(twins.values(), 3)} may be another run, which was not judged. {ADVICE}")

    def _scaled(self) -> Iterator[Concern]:
        """Yield a doubt for a stray that is a tensor times a factor. A compiler may move one, or lose it."""
        model, strays = self._model, set(self.strays)
        hinted = {name for entry in strays if (match := self._named[entry]) for name in match.tensors}
        names = (n for n in model.position if n in model.specs and (n in hinted or n not in self._tensors))
        alike: dict[DumpArray, str] = {}
        for name in (name for name in names if model.specs[name].dtype == np.float32 and model.specs[name].numeric):
            right = np.asarray(self._tensors.get(name, model.golden[name]))
            least = 1 - t.SAME_SCALE if name in self._tensors else t.SCALED_CORRELATION
            close = (fit.array for fit in self._arrays.fits(name, right, t.CLOSE_DISTANCE))
            strays -= {array.entries[0] for array in close if array.flat.size == right.size}
            for array in self._arrays.multiples(name, right, least):
                alike.setdefault(array.entries[0], name)
        for entry in (entry for entry in alike if entry in strays):
            yield Concern(f"{entry.label} holds {alike[entry]!r} with another scale, and was not judged. {ADVICE}")

    def _of_their_size(self, names: Sequence[str]) -> list[DumpArray]:
        """Return the strays that have the size of one of these tensors which has no entry."""
        specs = self._model.specs
        kinds = {specs[name].kind: specs[name] for name in names if name in specs and name not in self._tensors}
        return [entry for entry in self.strays if any(spec.holds(entry) for spec in kinds.values())]

    def _ends_wrong(self, gap: Region) -> bool:
        """Tell whether the matched tensor after the gap is far from its replay on the ones before it."""
        model = self._model
        values = {**model.golden, **{name: self._tensors[name] for name in gap.inputs if name in self._tensors}}
        for layer in gap.layers:
            values |= model.outputs(layer, values)
        pairs = ((np.ravel(self._tensors[name]), np.ravel(values[name])) for name in gap.outputs)
        return any(a.size != b.size or distance(a, b) > t.VERY_CLOSE_DISTANCE for a, b in pairs if is_float(a.dtype))

    def _lost(self, gap: Region, strays: Sequence[DumpArray]) -> Concern:
        """Name the layers of the gap up to the first that a stray may be, and the elementwise ones after that."""
        sized = (at for at, layer in enumerate(gap.layers) if set(self._of_their_size(layer.outputs)) & set(strays))
        last = next(sized)
        while last + 1 < len(gap.layers) and gap.layers[last + 1].op in op_traits.NO_ACCUMULATION:
            last += 1
        names = tuple(layer.name for layer in gap.layers[: last + 1])
        text = f"The dump does not follow the model from {names[0]!r} on. {_files(strays)} {ADVICE}"
        return Concern(text, "fault", names)


def _files(strays: Sequence[DumpArray]) -> str:
    labels = listing((entry.label for entry in strays), 3)
    return f"{len(strays)} files have the sizes of tensors that are missing, and fit none of them: {labels}."


def _depth(region: Region) -> int:
    """Return the number of products with weights on the longest path through the region."""
    depths: dict[str, int] = {}
    for layer in region.layers:
        has_weights = layer.op in op_traits.COMPUTE_BOUND and len(layer.inputs) == 1
        depths |= dict.fromkeys(layer.outputs, has_weights + max((depths.get(n, 0) for n in layer.inputs), default=0))
    return max(depths.values(), default=0)
