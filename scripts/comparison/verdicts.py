"""Sets the two debuggers' answers beside each other, and settles their differences."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from enum import Enum

from .arithmetic import ADDRESS, UNASSIGNED, source_of
from .cases import Case
from .transcript import Address, Frame, Lane, Value, View

INSTRUCTION_SIZE = 16
# Two runs get different addresses, but each mapping of the driver starts at a multiple of this.
MAPPING_ALIGNMENT = 1 << 21


class Verdict(Enum):
    SAME_STACK = "stacks: the same"
    PAST_BARRIER = "stacks: cuda-gdb shows a waiting lane past its barrier"
    OTHER_STACK = "stacks: FAILED, different or missing"
    CONFIRMED = "values: the same, and what the arithmetic gives"
    SAME = "values: the same, with no arithmetic to check by"
    THEIRS_WRONG = "values: different, and cuda-gdb is wrong"
    ONLY_OURS = "values: only warpscope shows it, and is right"
    ONLY_THEIRS = "values: only cuda-gdb shows it, and is right"
    ONLY_THEIRS_WRONG = "values: only cuda-gdb shows it, and is wrong"
    NEITHER = "values: neither shows it"
    NOT_ASSIGNED = "values: not assigned yet, so not compared"
    OURS_WRONG = "values: FAILED, warpscope is wrong"
    UNSETTLED = "values: FAILED, a difference with no arithmetic to settle it"


FAILURES = {Verdict.OTHER_STACK, Verdict.OURS_WRONG, Verdict.UNSETTLED}
AGREEMENTS = {Verdict.CONFIRMED, Verdict.SAME}
UNREMARKABLE = AGREEMENTS | {Verdict.SAME_STACK, Verdict.NEITHER, Verdict.NOT_ASSIGNED}


def flattened(fact: object, path: str = "") -> Iterator[tuple[str, object]]:
    if isinstance(fact, dict):
        for name, member in fact.items():
            yield from flattened(member, f"{path}.{name}")
    elif isinstance(fact, list):
        for index, element in enumerate(fact):
            yield from flattened(element, f"{path}[{index}]")
    else:
        yield path, fact


def is_right(value: Value, truth: object) -> bool:
    if truth is ADDRESS:
        return isinstance(value, Address) and 1 << 40 <= value < 1 << 47
    if isinstance(truth, float) and isinstance(value, (int, float)):
        # gdb prints a float with nine digits.
        return math.isclose(value, truth, rel_tol=1e-8)
    return value == truth


def without_inlined_calls(frames: list[Frame]) -> list[Frame]:
    """As cuda-gdb shows optimized code: the function that has the code, at the innermost line."""
    folded: list[Frame] = []
    for frame in frames:
        place = folded.pop() if frame.has_inlined_callee else frame
        folded.append(replace(place, function=frame.function, variables={}))
    return folded


def places(frames: list[Frame]) -> list[str]:
    return [f"{frame.function} at {frame.file}:{frame.line}" for frame in frames]


def stack_verdict(ours: View, theirs: View) -> Verdict:
    distance = theirs.offset_in_function - ours.offset_in_function
    if distance == 0 and places(ours.frames) == places(theirs.frames):
        return Verdict.SAME_STACK
    top = ours.frames[0]
    if distance == INSTRUCTION_SIZE and places(ours.frames[1:]) == places(theirs.frames[1:]):
        line = source_of(top.file)[top.line - 1] if top.file.endswith(".cu") else ""
        if re.search(r"__syncthreads|bar\.sync", line):
            return Verdict.PAST_BARRIER
    return Verdict.OTHER_STACK


@dataclass
class Tally:
    is_live: bool
    counts: Counter[Verdict] = field(default_factory=Counter)
    agreed_variables: int = 0
    # For each verdict and subject, every instance.
    remarks: dict[tuple[Verdict, str], list[str]] = field(default_factory=dict)

    def note(self, verdict: Verdict, subject: str, instance: str) -> Verdict:
        self.counts[verdict] += 1
        if verdict not in UNREMARKABLE:
            self.remarks.setdefault((verdict, subject), []).append(instance)
        return verdict

    def are_same(self, ours: Value, theirs: Value) -> bool:
        if self.is_live and isinstance(ours, Address) and isinstance(theirs, Address):
            return (ours - theirs) % MAPPING_ALIGNMENT == 0
        return ours == theirs

    def judge(self, ours: Value, theirs: Value, truth: object) -> Verdict:
        if truth is UNASSIGNED:
            return Verdict.NOT_ASSIGNED
        if ours is None and theirs is None:
            return Verdict.NEITHER
        if truth is not None and ours is not None and not is_right(ours, truth):
            return Verdict.OURS_WRONG
        if self.are_same(ours, theirs):
            return Verdict.SAME if truth is None or truth is ADDRESS else Verdict.CONFIRMED
        if truth is None:
            return Verdict.UNSETTLED
        if ours is None:
            return Verdict.ONLY_THEIRS if is_right(theirs, truth) else Verdict.ONLY_THEIRS_WRONG
        if theirs is None:
            return Verdict.ONLY_OURS
        return Verdict.UNSETTLED if is_right(theirs, truth) else Verdict.THEIRS_WRONG

    def add(self, case: Case, stop: str, lane: Lane, ours: View | None, theirs: View | None) -> None:
        where = f"{stop}, {lane}"
        if not ours or not theirs:
            missing = "cuda-gdb" if ours else "warpscope"
            self.note(Verdict.OTHER_STACK, case.name, f"{where}: {missing} did not get there")
            return
        if case.is_optimized:
            ours = replace(ours, frames=without_inlined_calls(ours.frames))
        both = [f"+{view.offset_in_function} in {', '.join(places(view.frames))}" for view in (ours, theirs)]
        instance = f"{where}: warpscope {both[0]}; cuda-gdb {both[1]}"
        if self.note(stack_verdict(ours, theirs), case.name, instance) is Verdict.OTHER_STACK:
            return
        for level, (our, their) in enumerate(zip(ours.frames, theirs.frames)):
            facts = case.arithmetic(lane, ours.frames[level:])
            for name in {**our.variables, **their.variables}:
                sides = our.variables.get(name, {}), their.variables.get(name, {})
                self.add_variable(f"{case.name}, {our.function}, {name}", where, *sides, facts.get(name))

    def add_variable(
        self, subject: str, where: str, ours: dict[str, Value], theirs: dict[str, Value], fact: object
    ) -> None:
        truths = dict(flattened(fact))
        # What one debugger cannot show at all counts once for each part that the other shows.
        shown = [path for side in (ours, theirs) if side != {"": None} for path in side]
        verdicts = set()
        for path in dict.fromkeys(shown or [""]):
            our, their, truth = ours.get(path), theirs.get(path), truths.get(path, truths.get(""))
            instance = f"{where}{path and ', ' + path}: warpscope {our}, cuda-gdb {their}, true {truth}"
            verdicts.add(self.note(self.judge(our, their, truth), subject, instance))
        self.agreed_variables += verdicts <= AGREEMENTS
