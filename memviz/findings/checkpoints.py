"""`what_if(checkpoint=...)`: which layers to checkpoint, and what that would save."""

import bisect
import dataclasses
import functools
from collections import Counter
from collections.abc import Callable, Sequence

from memviz.analysis.case import Case
from memviz.analysis.phases import OPTIMISER
from memviz.findings import PARTS, judged
from memviz.findings.advisor import Advisor
from memviz.findings.failed_step import Repeats, failed_step, is_of_logits
from memviz.findings.levers import is_enough
from memviz.history.run_data import RunData
from memviz.model.culprits import FailedStep
from memviz.model.units import counted, format_bytes
from memviz.whatif.blocks import Blocks
from memviz.whatif.checkpoint_plan import Checkpointing, lines_for
from memviz.whatif.checkpointing import calls_of, checkpointed
from memviz.whatif.models import Model
from memviz.whatif.predict import Opener, pick_pool, predict
from memviz.whatif.result import Prediction
from memviz.whatif.room import PoolCapacity
from memviz.whatif.workload import PoolWorkload

# A smaller share of the peak is no saving to speak of, and a choice must leave this share free.
LEAST_SAVING, SPARE = 0.02, 0.05

Layers = tuple[str, ...]

_COST = "Each checkpointed layer runs its forward pass twice, so a step takes longer."
_IS_THE_LOGITS = "The peak is the logits and the loss, so use a smaller batch or shorter inputs."
_IS_THE_OPTIMISER = "The peak is in the optimiser's step, which holds no activations."


class _WholeRun:
    """Its blocks are given the lives that they would have had, and replayed."""

    def __init__(self, workload: PoolWorkload, model: Model, room: PoolCapacity) -> None:
        self._blocks, self._model, self._room = Blocks.of(workload), model, room
        self._calls = functools.cache(functools.partial(calls_of, self._blocks))
        self.changed = functools.lru_cache(4)(self._change)
        self.notes = [_COST]

    def _change(self, layers: Layers) -> tuple[Blocks, PoolWorkload]:
        blocks = checkpointed(self._blocks, self._calls(layers) if layers else ())
        return blocks, blocks.as_workload(blocks.sizes)

    def savings(self, layers: Layers) -> Counter[str]:
        found: Counter[str] = Counter()
        for call in self._calls(layers):
            found[call.layer] += int(self._blocks.sizes[call.saved].sum())
        return found

    def requested(self, layers: Layers) -> int:
        return self.changed(layers)[1].floor_bytes

    def reserved(self, layers: Layers) -> int | None:
        room = self._room if self.fits(layers) is not False else PoolCapacity()
        return self.changed(layers)[1].outcome(self._model, room).peak_bytes

    def fits(self, layers: Layers, spare: float = 0) -> bool | None:
        if (capacity := self._room.capacity_bytes) is None:
            return None
        rooms = (self._room._replace(capacity_bytes=round(capacity * n)) for n in {1, 1 - spare})
        return all(self.changed(layers)[1].outcome(self._model, room).fits for room in rooms)

    def why_no_lower(self, layers: Layers) -> str | None:
        blocks, case = self.changed(layers)[0], self._blocks.workload.case
        levels = blocks.levels(blocks.sizes)
        if blocks.phases[peak := int(levels.argmax())] == OPTIMISER:
            return _IS_THE_OPTIMISER
        live = blocks.live_at(peak)
        rows = zip(
            *(c[live].tolist() for c in (blocks.rows["stack"], blocks.labels, blocks.sizes)),
            strict=True,
        )
        logits = sum(nbytes for stack, label, nbytes in rows if is_of_logits(case, stack, label))
        return _IS_THE_LOGITS if logits > levels[peak] / 3 else None


class _FailedRun:
    """It has no whole step to replay, so this goes by what each layer held at the failure."""

    def __init__(self, case: Case, advisor: Advisor, capacity: int | None) -> None:
        verdict = judged(case, advisor)[0]
        step = failed_step(case, verdict, advisor) if verdict else None
        if verdict is None or step is None:
            raise ValueError("What filled the pool is not a model's, so checkpointing can't help.")
        self._step = dataclasses.replace(step, ceiling=capacity or step.ceiling)
        self._repeats = functools.cache(functools.partial(Repeats.of, case, verdict.context))
        self.capacity = self._step.ceiling
        unseen = " They are lower bounds, since the step did not finish its forward pass."
        self.notes = [
            "The run failed, so these are estimates from what each layer held by then."
            + unseen * (not step.is_whole),
            _COST,
        ]
        self._ways: dict[str, Layers] = {}

    def savings(self, layers: Layers) -> Counter[str]:
        self._ways |= dict.fromkeys(layers, layers)
        return +Counter(self._repeats(layers).activations)

    def _after(self, layers: Layers) -> FailedStep:
        saving = self._repeats(self._ways.get(layers[0], layers)).saving(layers) if layers else 0
        return dataclasses.replace(self._step, activations=max(self._step.activations - saving, 0))

    def requested(self, layers: Layers) -> int:
        return self._after(layers).need

    def reserved(self, layers: Layers) -> int | None:
        return None

    def fits(self, layers: Layers, spare: float = 0) -> bool | None:
        return is_enough(self._after(layers)) if layers else False

    def why_no_lower(self, layers: Layers) -> str | None:
        step = self._after(layers)
        if step.gradients + step.temporaries >= step.activations + step.held_gradients:
            return _IS_THE_OPTIMISER
        return _IS_THE_LOGITS if step.logits > step.need / 3 else None


def what_if_checkpointed(
    run: RunData,
    pool: str | None,
    device: str | None,
    opener: Opener,
    models: Sequence[Model],
    capacity: int | None,
    asked: str | Sequence[str] | bool,
) -> Prediction:
    playback = run.freeze()
    advisor = Advisor(lambda: playback)
    found = pick_pool(playback, pool, device, advisor.workloads)[0]
    workload = max(found, key=lambda each: (each.needed_bytes is not None, each.floor_bytes))
    case, room = workload.case, PoolCapacity(capacity) if capacity else workload.room
    named = _named_layers(case, asked)
    models = models or [model for model in [workload.recorded.model] if model]
    job: _WholeRun | _FailedRun
    if workload.needed_bytes is not None or not models:
        reading = playback.read(*PARTS)
        (whole,) = (each for each in reading.pools if each.number == workload.pool.number)
        job = _FailedRun(dataclasses.replace(case, pool=whole, reading=reading), advisor, capacity)
        capacity, must_fit = job.capacity, True
    else:
        job = _WholeRun(workload, models[0], room)
        capacity, must_fit = room.capacity_bytes, capacity is not None
    layers: Layers = ()
    verdict, helps = "The job fits as it is, so it needs no checkpointing.", False
    if named or not (must_fit and job.fits(())):
        layers = named or _fewest(job, case, must_fit)
        verdict, helps = _verdict(job, case, layers)
        layers = layers if helps else named
    has_cache = case.any_passes_through(r"/transformers/models/.*:forward$") and any(
        case.layers.matching(kind) for kind in ("*.self_attn", "*.attn")
    )
    plan = Checkpointing(
        device=workload.pool.device,
        layers=layers,
        peak_requested_bytes=job.requested(layers),
        peak_reserved_bytes=job.reserved(layers),
        requested_before_bytes=job.requested(()),
        reserved_before_bytes=job.reserved(()) and workload.pool.counters.peak_reserved_bytes,
        capacity_bytes=capacity,
        fits=job.fits(layers),
        verdict=verdict,
        lines=lines_for(layers, has_cache=has_cache) if helps else (),
    )
    result = Prediction(workload.pool.name, (), (), None, None, ())
    if isinstance(job, _WholeRun):
        result = predict([(job.changed(layers)[1], room)], models, (), opener, was_given=must_fit)
    notes = tuple(note for note in job.notes if helps or note != _COST)
    return dataclasses.replace(result, checkpointing=plan, notes=notes)


def _named_layers(case: Case, asked: str | Sequence[str] | bool) -> Layers:
    """Nothing, if the choice is left to memviz."""
    if not case.reading.layers or not any(row.label for row in case.pool.labels):
        raise ValueError(
            "This run has no layers to checkpoint. Only a PyTorch job that memviz watched in full "
            "detail has them, so record it with `memviz run -o`."
        )
    if asked is True or asked == "auto":
        return ()
    patterns = asked.split(",") if isinstance(asked, str) else asked
    if not (
        isinstance(patterns, Sequence) and patterns and all(isinstance(p, str) for p in patterns)
    ):
        raise TypeError(
            f"checkpoint must be a glob of layers, a class's name or True, not {asked!r:.80}."
        )
    found: list[str] = []
    for pattern in map(str.strip, patterns):
        if not (names := case.layers.matching(pattern)):
            blocks = "; ".join(map(case.layers.folded, case.layers.blocks_to_checkpoint()[:2]))
            hint = f" Layers to try: {blocks}." if blocks else ""
            raise ValueError(f"No layer has the path or the class {pattern!r}.{hint}")
        found += names
    return tuple(case.layers.outermost(found))


def _fewest(job: _WholeRun | _FailedRun, case: Case, must_fit: bool) -> Layers:
    """Those that make the job fit. Failing that, the fewest that lower its peak the most."""
    ways = []
    for names in map(tuple, case.layers.blocks_to_checkpoint()):
        savings = job.savings(names)
        # Of layers that are alike the first save most, since the rest have gone by their turn.
        most = max(savings.values(), default=1)
        ways.append(
            (names, sorted(savings, key=lambda n: (-round(20 * savings[n] / most), names.index(n))))
        )

    def fewest(is_good: Callable[[Layers], object]) -> Layers | None:
        choices = []
        for names, best in ways:
            firsts = [
                tuple(n for n in names if n in best[:count]) for count in range(1, len(best) + 1)
            ]
            if firsts and is_good(firsts[-1]):
                choices.append(
                    firsts[bisect.bisect(firsts, False, key=lambda each: bool(is_good(each)))]
                )
        return min(choices, key=len, default=None)

    if must_fit and (enough := fewest(lambda layers: job.fits(layers, SPARE))):
        return enough
    if isinstance(job, _FailedRun):  # what is not known calls for all that can be saved
        wholes = (tuple(names) for names, best in ways if best)
        return min(wholes, key=job.requested, default=())
    lowest = min((job.requested(names) for names, _ in ways), default=0)
    return fewest(lambda layers: job.requested(layers) <= (1 + LEAST_SAVING) * lowest) or ()


def _verdict(job: _WholeRun | _FailedRun, case: Case, layers: Layers) -> tuple[str, bool]:
    """In words, and whether checkpointing helps."""
    saving, fits = job.requested(()) - job.requested(layers), job.fits(layers)
    if saving < LEAST_SAVING * job.requested(()):
        why = job.why_no_lower(layers) or "Those layers save too little for their backward pass."
        if case.any_passes_through(r"/torch/utils/checkpoint\.py:"):
            why = f"The job already uses it. {job.why_no_lower(layers) or ''}".rstrip()
        return f"Checkpointing can't help. {why}", False
    what = (
        layers[0]
        if len(layers) == 1
        else f"{counted(len(layers), 'layer')} of {case.layers.folded(layers)}"
    )
    outcome = {True: ", and the job fits.", False: ", which is not enough.", None: "."}[fits]
    rest = job.why_no_lower(layers) if fits is False else None
    words = [f"Checkpointing {what} saves {format_bytes(saving)}{outcome}", rest]
    return " ".join(filter(None, [*words, "Put this after the model is built:"])), True
