"""Which tasks run before which, and which only after a failure."""

import functools

from file_etl.authoring.ssis.package import Element, ancestry, is_true, name_of, number
from file_etl.authoring.ssis.report import Report

_FAILURE, _COMPLETION = 1, 2
_BY_OUTCOME_ALONE = (None, "2")
_HANDLERS_OF_FAILURE = ("OnError", "OnTaskFailed")


class Order:
    def __init__(self, package: Element) -> None:
        tasks = {own.get("refId"): own for own in package.iter("Executable")}
        self._into: dict[Element, list[tuple[Element, Element]]] = {}  # each constraint, with where it comes from
        for constraint in package.iter("PrecedenceConstraint"):
            if constraint.get("From") in tasks and constraint.get("To") in tasks:
                self._into.setdefault(tasks[constraint.get("To")], []).append(
                    (constraint, tasks[constraint.get("From")])
                )
        self._settled: set[Element] = set()  # the constraints whose conditions are carried over
        self._leading_to = functools.cache(self._find_leading)

    def _find_leading(self, task: Element) -> dict[Element, Element]:
        """Returns the precedence constraints upstream of a task and its containers, each with its source task."""
        found: dict[Element, Element] = {}
        tasks = ancestry(task)
        while tasks:
            new = {own: source for own, source in self._into.get(tasks.pop(), ()) if own not in found}
            found |= new
            tasks += new.values()
        return found

    def is_before(self, task: Element, other: Element) -> bool:
        return not set(ancestry(task)).isdisjoint(self._leading_to(other).values())

    def is_for_failure(self, task: Element) -> bool:
        in_handler = any(own.get("EventName") in _HANDLERS_OF_FAILURE for own in ancestry(task))
        return in_handler or any(number(own.get("Value")) == _FAILURE for own in self._leading_to(task))

    def runs_even_after_failure(self, task: Element) -> bool:
        return any(number(own.get("Value")) == _COMPLETION for own in self._leading_to(task))

    def settle(self, constraints: list[Element], on_the_way_to: Element) -> None:
        self._settled.update(own for own in constraints if own in self._leading_to(on_the_way_to))

    def leave_conditions(self, report: Report) -> None:
        """Reports each precedence constraint that has an expression as work to do by hand."""
        for task, constraints in self._into.items():
            for constraint, source in constraints:
                is_open = constraint.get("EvalOp") not in _BY_OUTCOME_ALONE and constraint not in self._settled
                if is_open and not is_disabled(task):
                    report.leave(f"{name_of(source)} -> {name_of(task)}", "this path between tasks has a condition.")


def is_disabled(task: Element) -> bool:
    return any(is_true(own.get("Disabled")) for own in ancestry(task))
