"""Pass a signal from one solver to another, under one count of iterations."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

from .._options import Start
from .._results import Status
from .._validation import Array
from .iteration import Method, Stepper
from .run import Estimate, Run


class Handover(NamedTuple):
    method: str
    start: Start | None = None


class Relay(Run):
    def __init__(self, index: int, start: Start | None, method: str, run: Run) -> None:
        super().__init__(run.signal, run.options)
        self.index, self.start, self.method, self.run = index, start, method, run
        self.records, self.status = run.records, run.status
        self.earlier: list[Run] = []
        self.answer = run  # a policy may set this to an earlier run

    def _posterior(self) -> tuple[Array, Array, Array]:
        return self.answer._posterior()

    def estimate(self) -> Estimate:
        estimate = self.answer.estimate()
        return estimate._replace(status=self.status or Status.RUNNING, history=self.history())


# Looks at a relay after each iteration. It may hand the signal over, or set the relay's status.
Policy = Callable[[Relay], Handover | None]


def relay(methods: Mapping[str, Method], first: str, new_policy: Callable[[], Policy]) -> Method:
    """Each signal starts with the method named `first`, and gets a policy of its own."""

    @contextmanager
    def method() -> Iterator[Stepper[Relay]]:
        steppers: dict[str, Stepper[Any]] = {}
        policies: dict[int, Policy] = {}

        def stepper(name: str) -> Stepper[Any]:
            if name not in steppers:
                steppers[name] = stack.enter_context(methods[name]())
            return steppers[name]

        def begin(indices: Sequence[int], starts: Sequence[Start | None]) -> list[Relay]:
            policies.update((index, new_policy()) for index in indices)
            runs = stepper(first).begin(indices, starts)
            return [
                Relay(k, at, first, run) for k, at, run in zip(indices, starts, runs, strict=True)
            ]

        def iterate(relays: list[Relay]) -> None:
            for name in dict.fromkeys(each.method for each in relays):
                stepper(name).iterate([each.run for each in relays if each.method == name])
            for each in relays:
                each.status, each.answer = each.run.status, each.run
                handover = policies[each.index](each)
                if handover is not None and len(each.records) < each.options.max_iter:
                    (run,) = stepper(handover.method).begin([each.index], [handover.start])
                    run.records = each.records
                    each.run.status = each.run.status or Status.MAX_ITER
                    each.earlier.append(each.run)
                    each.method, each.run, each.status = handover.method, run, None

        with ExitStack() as stack:
            yield Stepper(begin, iterate)

    return method
