"""Joins traces into cases: for each module and each of its calls, what it is on which conditions."""

from __future__ import annotations

import collections
import functools
import json
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from .building import Conditions
from .expressions import LAYER, Expression, joined, negated, reads_tensors
from .tracing import Observation, Trace

Place = tuple[str, str | None]


class Conflict(Exception):
    """Two traces differ, and no condition tells them apart: some number reached a size unseen."""


def _holds(conditions: Conditions, other: Observation) -> bool:
    for condition, outcome in conditions.items():
        theirs = other.outcome(condition)
        if theirs != outcome and not (theirs is None and reads_tensors(condition)):
            return False
    return True


class Cases:
    """The observations of one place."""

    def __init__(self, observations: Iterable[Observation] = (), borrowed: Iterable[Expression] = ()) -> None:
        self.observations = list(observations)
        self.borrowed = list(borrowed)  # conditions of other modules, which reach this one through its arguments

    def guard(self, observation: Observation) -> Conditions:
        outcomes = {condition: observation.outcome(condition) for condition in self.borrowed}
        return observation.conditions | {key: outcome for key, outcome in outcomes.items() if outcome is not None}

    def plus(self, new: Observation) -> Cases:
        grown = Cases([*self.observations, new], self.borrowed)
        for old in self.observations:
            while old.content != new.content and (_holds(grown.guard(old), new) or _holds(grown.guard(new), old)):
                grown.borrowed.append(grown._separating(old, new))
        return grown

    def _separating(self, first: Observation, second: Observation) -> Expression:
        """The nearest module's condition that is true of one and false of the other."""
        pattern = first.place[0].split(".")
        others = [each for own in (first, second) for each in own.trace.observations]
        others.sort(key=lambda other: -sum(a == b for a, b in zip(pattern, other.place[0].split("."), strict=False)))
        conditions = [condition for other in others for condition in other.conditions if not reads_tensors(condition)]
        for condition in [*conditions, ("==", LAYER, 0)]:
            if condition not in self.borrowed and {first.outcome(condition), second.outcome(condition)} == {
                True,
                False,
            }:
                return condition
        raise Conflict(first.place, first.content, second.content)

    def _without_idle_conditions(self) -> list[tuple[Conditions, Observation]]:
        """A condition is idle if it was seen to change nothing, and nothing else then clashes."""
        distinct = {(each.content, frozenset(self.guard(each).items())): each for each in self.observations}
        guarded = [(self.guard(observation), observation) for observation in distinct.values()]

        def where(test: Callable[[Observation], bool]) -> int:
            return sum(1 << index for index, observation in enumerate(self.observations) if test(observation))

        @functools.cache
        def allowing(condition: Expression, outcome: bool, strictly: bool = False) -> int:
            accepted = (outcome, None) if reads_tensors(condition) and not strictly else (outcome,)
            return where(lambda observation: observation.outcome(condition) in accepted)

        alike = {content: where(lambda other, content=content: other.content == content) for content, _ in distinct}  # type: ignore[misc]
        for condition in dict.fromkeys(each for guard, _ in guarded for each in guard):
            cut = [({key: value for key, value in guard.items() if key != condition}, own) for guard, own in guarded]
            gained = [
                (
                    functools.reduce(
                        operator.and_,
                        (allowing(*each) for each in rest.items()),
                        allowing(condition, not guard[condition], True),
                    ),
                    own,
                )
                for (guard, _), (rest, own) in zip(guarded, cut, strict=True)
                if condition in guard
            ]
            if any(others for others, _ in gained) and not any(others & ~alike[own.content] for others, own in gained):
                guarded = cut
        return guarded

    def as_json(self, given: Conditions) -> list[dict[str, Any]]:
        guards: dict[tuple[str, Any], list[Expression]] = collections.defaultdict(list)
        for guard, observation in self._without_idle_conditions():
            stated = {condition: condition if outcome else negated(condition) for condition, outcome in guard.items()}
            checks = tuple((observation.checks[key], each) for key, each in stated.items() if reads_tensors(key))
            fixed = [each for key, each in stated.items() if not reads_tensors(key) and key not in given]
            guards[observation.content, checks].append(joined("and", fixed))
        return [
            {"when": joined("or", alternatives), "checks": checks, **json.loads(content)}
            for (content, checks), alternatives in guards.items()
        ]


class Merged:
    def __init__(self) -> None:
        self.places: dict[Place, Cases] = {}
        self.traces: list[Trace] = []

    def add(self, trace: Trace) -> set[str]:
        """All of it or nothing. Returns the patterns of which it shows something new."""
        places = dict(self.places)
        known = {(place, each.content) for place, cases in places.items() for each in cases.observations}
        new = [each for each in trace.observations if (each.place, each.content) not in known]
        for observation in trace.observations:
            places[observation.place] = places.get(observation.place, Cases()).plus(observation)
        self.places = places
        self.traces.append(trace)
        return {each.place[0] for each in new}

    def conditions(self) -> Iterator[tuple[Expression, Observation]]:
        for cases in self.places.values():
            for observation in cases.observations:
                yield from ((condition, observation) for condition in observation.conditions)

    def present_fields(self) -> Conditions:
        """Those that every trace had. They are asked for once, and not in each case."""
        outcomes = collections.defaultdict(set)
        for condition, observation in self.conditions():
            if isinstance(condition, tuple) and condition[0] == "null":
                outcomes[condition].add(observation.conditions[condition])
        usual = {condition for each in self.traces[0].observations for condition in each.conditions}
        return {
            each: False
            for each, seen in outcomes.items()
            if seen == {False} and each in usual and isinstance(each[1], str)
        }
