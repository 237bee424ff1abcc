"""Which solver `recover` tries next, and when it stops: a table of stages, and pure functions.

Message passing is quick, and exact enough on a large matrix of unrelated columns. The sampler is
slower, and assumes nothing. So an answer from message passing stands only where there is reason to
trust it, and otherwise becomes the start of a chain.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from typing import NamedTuple

# A problem's size is m * n * min(m, n), which is about what a factorisation costs.
TINY = 1e6  # EP takes only milliseconds, and the others' large-system assumptions do not hold
MIDDLING = 1.5e7  # from here on they do
SMALL = 3e7  # the sampler, with its dense part, takes some tens of milliseconds
LARGE = 4e8  # a second opinion takes seconds
EP_LIMIT = 3e10  # about a second an iteration
SAMPLER_LIMIT = 5e7  # entries of A, beyond which only a failure is worth the sampler's time
FEW = 16  # non-zeros

SHARP = 3e-3  # an answer's summed variance, over its squared norm
EXACT = 1e-12  # the same, for one that fits y to rounding
CONFIDENT = 0.1  # and for one that has found most of x
DECISIVE = 25.0  # nats of evidence, with which the prior's parameters are known well enough
UNDAMPED = 0.8  # GAMP that keeps to such steps is on a matrix where nothing does better
PLAIN = 1.5  # an inflation that unrelated columns stay under
TWINNED = 0.25  # a share of the columns, or of those in use
SPARE = 0.2  # the share of the rows that an answer must leave over to measure the noise


class Facts(NamedTuple):
    """What is known of one signal's problem before any solver has run."""

    size: float
    entries: float  # of A that are not known to be zero
    short_side: int
    resolvable: float = float("inf")  # about the most non-zeros that so many rows can find
    is_sparse: bool = False  # so large and thin that the sampler works on it locally
    has_twins: bool = False  # a good share of the columns are much like another
    is_patchy: bool = False  # most of a column lies in a small share of the rows
    has_labels: bool = False  # y holds only signs
    learns: bool = True  # some parameter of the models is not given
    can_decompose: bool = True  # what `vamp` needs fits in memory
    can_factorise: bool = True  # and what `ep` needs
    can_sample: bool = True  # the prior is a spike and slabs, and the entries are at hand
    must_sample: bool = False


class Progress(NamedTuple):
    """Of a stage that is still running."""

    n_iter: int
    step: float  # typical of the last few
    is_nearly_there: Callable[[], bool]  # dearer to find out than the rest


class Diagnosis(NamedTuple):
    """Of a stage that has ended."""

    stage: str
    is_settled: bool = True
    is_sound: bool = True  # it passed its audit
    uncertainty: float = 0.0  # the summed variance over the squared norm
    evidence: float = float("inf")  # nats over a y that has nothing to do with A
    spare_rows: float = 1.0  # the share of them that the fit does not use up
    step: float = 1.0
    twins: float = 0.0  # the share of the columns that it uses which are much like another
    is_sparse: bool = True
    inflation: float = 1.0  # its true variance over that which it claims, or unrelated columns give
    sure: int = 0  # entries that it takes to be in the support
    doubtful: float = 0.0  # how many more it expects there to be
    cost: float = 0.0  # of predicting each measurement from the others


class Stage(NamedTuple):
    name: str
    applies: Callable[[Facts, Sequence[Diagnosis]], bool]
    budget: Callable[[Facts], float]  # iterations; about what it costs to start the next stage


def _is_tiny(facts: Facts) -> bool:
    return facts.size <= TINY and facts.can_factorise


def _is_for_sampler(facts: Facts) -> bool:
    return facts.has_twins and facts.can_sample


def _needs_no_search(facts: Facts) -> bool:
    """So few effects can be found that the sampler's own search is as good as any."""
    is_few = facts.can_sample and facts.size <= SMALL and facts.resolvable <= FEW
    # On a tiny matrix of unrelated columns, EP is the quick way.
    return is_few and (facts.has_twins or not _is_tiny(facts))


def _rests_on_its_prior(facts: Facts, answer: Diagnosis) -> bool:
    """With few effects found, how many faint ones there are is mostly a learned guess."""
    is_affordable = facts.can_sample and facts.size > SMALL and facts.entries <= SAMPLER_LIMIT
    is_few = answer.sure <= FEW and answer.doubtful > max(answer.sure / 2, 1)
    # The sampler's stand-ins for labels serve a column of a few entries less well than GAMP does.
    is_affordable &= not (facts.has_labels and facts.is_sparse)
    return is_affordable and is_few and answer.evidence > DECISIVE and _is_trusted(facts, answer)


def _is_worth_ep(facts: Facts, done: Sequence[Diagnosis]) -> bool:
    """It helps an answer that is nearly found, and is the last resort without a sampler."""
    if not facts.can_factorise or facts.size > EP_LIMIT or _needs_no_search(facts):
        return False
    if _is_tiny(facts) or not facts.can_sample:
        return True
    is_near = any(each.stage == "vamp" and each.uncertainty < CONFIDENT for each in done)
    # EP's factors are dense whatever A is, while the sampler gains from every zero.
    return is_near and facts.size > SMALL and not (facts.is_sparse or _is_trusted(facts, done[-1]))


STAGES = (
    # A few effects among similar columns need no message passing, and no decomposition.
    Stage(
        "first look",
        lambda facts, _: _is_for_sampler(facts) and facts.size > SMALL and not facts.is_sparse,
        lambda _: float("inf"),
    ),
    Stage(
        "gamp",
        lambda facts, _: not (_is_tiny(facts) or (_is_for_sampler(facts) and facts.can_decompose)),
        lambda facts: 80 + facts.short_side // 6,
    ),
    Stage(
        "second look",
        lambda facts, done: bool(done) and _rests_on_its_prior(facts, done[-1]),
        lambda _: float("inf"),
    ),
    Stage(
        "vamp",
        lambda facts, _: (
            facts.can_decompose
            and not (_is_tiny(facts) or _needs_no_search(facts))
            and not (_is_for_sampler(facts) and facts.is_sparse)
        ),
        lambda facts: 200 if facts.size > SMALL or not facts.can_sample else 60,
    ),
    Stage("ep", _is_worth_ep, lambda facts: 40 if _is_tiny(facts) and facts.can_sample else 150),
    Stage("tiny vamp", lambda facts, _: _is_tiny(facts) and not facts.can_sample, lambda _: 200),
    Stage("gibbs", lambda facts, _: facts.can_sample, lambda _: float("inf")),
)
# The stages that sample, and the number of effects at which each gives up.
SAMPLERS = {"first look": 24, "second look": 64, "gibbs": None}


class Action(enum.Enum):
    SWITCH = "go on with another stage"
    ANSWER = "take one stage's answer"


class Decision(NamedTuple):
    action: Action
    stage: str


def next_stage(facts: Facts, done: Sequence[Diagnosis]) -> str | None:
    names = [stage.name for stage in STAGES]
    later = STAGES[names.index(done[-1].stage) + 1 :] if done else STAGES
    return next((stage.name for stage in later if stage.applies(facts, done)), None)


def has_stalled(facts: Facts, stage: str, progress: Progress, is_last: bool) -> bool:
    """With nothing to go on to, `vamp` and `ep` get twice as long, and `gamp` has no limit."""
    budget = next(each for each in STAGES if each.name == stage).budget(facts)
    if stage != "gamp":
        return progress.n_iter >= budget * (1 + is_last)
    # GAMP needs about 25 / step^2 iterations. Small ones are usual on signs and sparse matrices.
    is_slow = progress.n_iter >= 8 and budget * progress.step**2 < 25
    is_slow = is_slow and not (facts.has_labels or facts.is_sparse or progress.is_nearly_there())
    return not is_last and (progress.n_iter >= budget or is_slow)


def decide(facts: Facts, done: Sequence[Diagnosis]) -> Decision:
    """What follows the last of the stages that have ended."""
    last = done[-1]
    if last.stage in SAMPLERS and _is_trusted(facts, last):
        return Decision(Action.ANSWER, last.stage)
    if last.stage == "second look":  # it gave up, so the answer before it is judged as it is
        last = done[-2]
    elif last.stage == "gamp" and _rests_on_its_prior(facts, last):
        return Decision(Action.SWITCH, "second look")
    if _is_trusted(facts, last) and _stands(facts, last):
        return (
            Decision(Action.SWITCH, "gibbs")
            if facts.must_sample
            else Decision(Action.ANSWER, last.stage)
        )
    if stage := next_stage(facts, done):
        return Decision(Action.SWITCH, stage)
    return Decision(Action.ANSWER, best(facts, done))


def best(facts: Facts, done: Sequence[Diagnosis]) -> str:
    """Of stages none of which stood on its own. The sampler's doubts are the most honest."""

    def demerit(each: Diagnosis) -> tuple[bool, ...]:
        is_trusted = _is_trusted(facts, each)
        is_unwanted = facts.must_sample and each.stage != "gibbs"
        return is_unwanted, not is_trusted, each.stage != "gibbs", not each.is_settled

    return min(reversed(done), key=lambda each: (*demerit(each), each.cost)).stage


def _is_trusted(facts: Facts, answer: Diagnosis) -> bool:
    # Under small steps, learning from signs can drift to a dense prior.
    has_drifted = facts.has_labels and not answer.is_sparse
    return answer.is_settled and answer.is_sound and not has_drifted


def _stands(facts: Facts, answer: Diagnosis) -> bool:
    """Whether an answer from message passing that passed its audit needs no second opinion."""
    if not facts.can_sample or facts.entries > SAMPLER_LIMIT:
        return _stands_without_sampler(facts, answer)
    is_related, is_exact = answer.twins > 0 or answer.inflation > PLAIN, answer.uncertainty <= EXACT
    if facts.learns and answer.evidence <= DECISIVE / (1 + is_exact):
        return False
    if answer.uncertainty <= SHARP:
        # With little noise, related columns can hide a support that no single swap leads to. And a
        # learned prior without a spike can seem to pin down what A does not measure.
        is_suspect = (is_related and not is_exact) or facts.is_patchy or not answer.is_sparse
        return not is_suspect or facts.size > SMALL
    if answer.stage == "ep" and not (facts.learns or is_related or facts.is_patchy):
        return True
    if facts.size <= MIDDLING or answer.twins > TWINNED:
        return False
    if answer.stage == "gamp":
        return _suits_gamp(facts, answer)
    is_best = facts.size > LARGE or (answer.stage == "ep" and answer.uncertainty < CONFIDENT)
    return is_best and (facts.has_labels or answer.spare_rows > SPARE)


def _stands_without_sampler(facts: Facts, answer: Diagnosis) -> bool:
    if answer.uncertainty <= SHARP or answer.stage == "ep":
        return True
    if answer.stage == "gamp":
        return facts.size > MIDDLING and _suits_gamp(facts, answer)
    return facts.size > LARGE


def _suits_gamp(facts: Facts, answer: Diagnosis) -> bool:
    return facts.has_labels or answer.step >= UNDAMPED
