"""Pass a signal from one solver to another, under one count of iterations."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

from .._options import Start
from .._results import Status
from .._validation import Array
from .iteration import Method, Stepper
from .run import Estimate, Run


class Handover(NamedTuple):
    method: Hashable
    start: Start | None = None


class Relay(Run):
    def __init__(
        self, index: int, start: Start | None, route: Route, stepper: Stepper[Any], run: Run
    ) -> None:
        super().__init__(run.signal, run.options)
        self.index, self.start, self.stepper, self.run = index, start, stepper, run
        self.route = route
        self.records, self.status = run.records, run.status
        self.earlier: list[Run] = []
        self.answer = run  # a policy may set this to an earlier run

    def _posterior(self) -> tuple[Array, Array, Array]:
        return self.answer._posterior()

    def finish(self) -> None:
        self.answer.finish()
        if self.status is Status.CONVERGED:
            self.status = self.answer.status

    def estimate(self) -> Estimate:
        estimate = self.route.present(self.answer, self.answer.estimate())
        return estimate._replace(status=self.status or Status.RUNNING, history=self.history())


# Looks at a relay after each iteration. It may hand the signal over, or set the relay's status.
Policy = Callable[[Relay], Handover | None]


class Route(NamedTuple):
    """One signal's first method, its policy, and what turns a run's estimate into the caller's."""

    first: Hashable
    policy: Policy
    present: Callable[[Run, Estimate], Estimate] = lambda run, estimate: estimate


def relay(method_named: Callable[[Any], Method], route_of: Callable[[int], Route]) -> Method:
    @contextmanager
    def method() -> Iterator[Stepper[Relay]]:
        steppers: dict[Hashable, Stepper[Any]] = {}

        def stepper(name: Hashable) -> Stepper[Any]:
            if name not in steppers:
                steppers[name] = stack.enter_context(method_named(name)())
            return steppers[name]

        def begin(indices: Sequence[int], starts: Sequence[Start | None]) -> list[Relay]:
            routes = {k: route_of(k) for k in indices}
            start_at = dict(zip(indices, starts, strict=True))
            relays = {}
            for name in dict.fromkeys(route.first for route in routes.values()):
                some = [k for k in indices if routes[k].first == name]
                runs = stepper(name).begin(some, [start_at[k] for k in some])
                for k, run in zip(some, runs, strict=True):
                    relays[k] = Relay(k, start_at[k], routes[k], stepper(name), run)
            return [relays[k] for k in indices]

        def iterate(relays: list[Relay]) -> None:
            for busy in {id(each.stepper): each.stepper for each in relays}.values():
                busy.iterate([each.run for each in relays if each.stepper is busy])
            for each in relays:
                each.status, each.answer = each.run.status, each.run
                handover = each.route.policy(each)
                if handover is not None and len(each.records) < each.options.max_iter:
                    each.stepper = stepper(handover.method)
                    (run,) = each.stepper.begin([each.index], [handover.start])
                    run.records = each.records
                    each.run.status = each.run.status or Status.MAX_ITER
                    each.earlier.append(each.run)
                    each.run, each.status = run, None

        with ExitStack() as stack:
            yield Stepper(begin, iterate)

    return method
