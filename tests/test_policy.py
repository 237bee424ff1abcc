"""What `recover` decides, from facts and diagnoses alone."""

from itertools import product

import pytest

from ampcore._recover.policy import (
    Action,
    Diagnosis,
    Facts,
    Progress,
    decide,
    has_stalled,
    next_stage,
)


def facts(m, n, **others):
    return Facts(m * n * min(m, n), m * n, min(m, n), **others)


TINY, SMALL, LARGE, HUGE = facts(20, 40), facts(150, 300), facts(500, 1000), facts(6000, 20_000)


def failed(stage, **others):
    return Diagnosis(stage, is_settled=False, is_sound=False, **{"uncertainty": 1.0} | others)


def course(known):
    """The stages that run if each one fails."""
    done = [failed(next_stage(known, []))]
    while (decision := decide(known, done)).action is Action.SWITCH:
        done.append(failed(decision.stage))
    return [each.stage for each in done]


@pytest.mark.parametrize(
    ("known", "stages"),
    [
        (TINY, ["ep", "gibbs"]),
        (TINY._replace(can_sample=False), ["ep", "tiny vamp"]),
        (TINY._replace(has_twins=True, resolvable=8), ["gibbs"]),
        (SMALL, ["gamp", "vamp", "gibbs"]),
        (SMALL._replace(resolvable=8), ["gamp", "gibbs"]),
        (LARGE._replace(has_twins=True), ["first look", "vamp", "gibbs"]),
        (LARGE._replace(has_twins=True, is_sparse=True), ["gibbs"]),
        (LARGE._replace(can_sample=False), ["gamp", "vamp", "ep"]),
        (HUGE._replace(can_decompose=False, can_factorise=False, can_sample=False), ["gamp"]),
    ],
)
def test_the_order_of_the_stages(known, stages):
    assert course(known) == stages


def test_every_course_begins_and_ends():
    flags = [name for name, value in TINY._asdict().items() if isinstance(value, bool)]
    for size, values in product(
        [TINY, SMALL, LARGE, HUGE], product([False, True], repeat=len(flags))
    ):
        known = size._replace(**dict(zip(flags, values, strict=True)))
        stages = course(known)
        assert None not in stages
        assert len(set(stages)) == len(stages)
        assert (stages[-1] == "gibbs") == known.can_sample


SHARP, VAGUE = (
    Diagnosis("gamp", uncertainty=1e-5, sure=50),
    Diagnosis("gamp", uncertainty=0.2, sure=50),
)


@pytest.mark.parametrize(
    ("known", "answer", "following"),
    [
        (SMALL, SHARP, None),
        (LARGE, VAGUE, None),
        (LARGE, SHARP._replace(is_sound=False), "vamp"),
        (LARGE, SHARP._replace(evidence=3.0), "vamp"),
        (LARGE, VAGUE._replace(step=0.3), "vamp"),
        (LARGE, VAGUE._replace(twins=0.9), "vamp"),
        (LARGE, SHARP._replace(sure=2, doubtful=15.0), "second look"),
        (LARGE._replace(must_sample=True), SHARP, "gibbs"),
        (LARGE._replace(has_labels=True), VAGUE._replace(step=0.3), None),
        (LARGE._replace(has_labels=True), VAGUE._replace(is_sparse=False), "vamp"),
        (LARGE, failed("vamp", uncertainty=0.01), "ep"),
        (LARGE._replace(is_sparse=True), failed("vamp", uncertainty=0.01), "gibbs"),
        (LARGE, VAGUE._replace(stage="vamp"), "gibbs"),
        (HUGE, VAGUE._replace(stage="vamp"), None),
        (SMALL, SHARP._replace(stage="vamp", twins=0.1), "gibbs"),
        (SMALL._replace(is_patchy=True), SHARP._replace(stage="vamp"), "gibbs"),
        (TINY, VAGUE._replace(stage="ep"), "gibbs"),
        (TINY._replace(learns=False), VAGUE._replace(stage="ep"), None),
        (LARGE, Diagnosis("first look"), None),
    ],
)
def test_which_answers_stand(known, answer, following):
    expected = (Action.SWITCH, following) if following else (Action.ANSWER, answer.stage)
    assert decide(known, [answer]) == expected


def test_when_nothing_stands_a_trusted_answer_beats_the_rest():
    doubted = VAGUE._replace(stage="vamp")
    assert decide(LARGE, [failed("gamp"), doubted, failed("gibbs")]) == (Action.ANSWER, "vamp")
    assert decide(LARGE, [failed("gamp"), failed("vamp"), failed("gibbs")]).stage == "gibbs"
    done = [failed("gamp", cost=1.0), failed("vamp", cost=3.0), failed("ep", cost=2.0)]
    assert decide(LARGE._replace(can_sample=False), done) == (Action.ANSWER, "gamp")


def test_a_second_look_that_gives_up_leaves_the_answer_before_it():
    done = [SHARP._replace(sure=2, doubtful=15.0), failed("second look")]
    assert decide(LARGE, done) == (Action.ANSWER, "gamp")


def test_gamp_stalls_on_short_steps_only_if_something_may_do_better():
    slow = Progress(10, 0.1, lambda: False)
    assert has_stalled(LARGE, "gamp", slow, False)
    assert not has_stalled(LARGE, "gamp", slow, True)
    assert not has_stalled(LARGE, "gamp", slow._replace(step=1.0), False)
    assert not has_stalled(LARGE, "gamp", slow._replace(is_nearly_there=lambda: True), False)
    assert not has_stalled(LARGE._replace(has_labels=True), "gamp", slow, False)
