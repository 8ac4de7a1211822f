"""Keeps the server informed of the user's breakpoints, and mends what gdb does to those in code that comes
and goes.

gdb gets this after warpscope.py and dprintfs.py, in one file.
"""

import contextlib
import re
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING

import gdb

if TYPE_CHECKING:
    from dprintfs import Dprintf, Dprintfs
    from warpscope import BEFORE_RESUMING, BEFORE_RUNNING, GPU_CODE, exchange

# Each gives more lines for the server's list of breakpoints.
DESCRIBERS: list[Callable[[], Iterator[str]]] = []
# The condition of an editor's logpoint: the user's own, and the message.
LOGPOINT = re.compile(r'(?:(.+) && )?\$_warpscope_log\((".*")\)')


class Breakpoints:
    GOES_ON = re.compile(r"^\s*(c|cont|continue)\s*$", re.MULTILINE)
    # Each report lists them all, so beyond this many a script that sets more would take minutes.
    MANY = 64
    # So many characters fit a packet.
    PIECE = 15_000

    def __init__(self) -> None:
        self.told: str | None = None
        # What that says of each, by its number.
        self.described: dict[int, list[str]] = {}
        self.is_due = self.is_busy = False
        self.dprintfs = Dprintfs()
        self.suspended: list[gdb.Breakpoint | Dprintf] = []

    @staticmethod
    def of_code() -> list[gdb.Breakpoint]:
        return [found for found in gdb.breakpoints() if found.is_valid() and found.expression is None]

    def enabled(self) -> "list[gdb.Breakpoint | Dprintf]":
        return [*(found for found in self.of_code() if found.enabled), *self.dprintfs.enabled()]

    @staticmethod
    def describe_stops(breakpoint: gdb.Breakpoint) -> Iterator[str]:
        """Says where every lane counts, and on what condition."""
        counts_lanes = (
            breakpoint.condition
            or breakpoint.ignore_count
            or breakpoint.thread
            or hasattr(breakpoint, "stop")
            or Breakpoints.GOES_ON.search(breakpoint.commands or "")
        )
        on_gpu = sorted({it.address for it in breakpoint.locations if it.address in GPU_CODE})
        condition = breakpoint.condition or ""
        for address in [] if LOGPOINT.fullmatch(condition) else on_gpu:
            yield f"{'lanes' if counts_lanes else 'plain'} {address} {condition}"

    @staticmethod
    def describe_place(breakpoint: "gdb.Breakpoint | Dprintf") -> Iterator[str]:
        """Says which function it names, and whether it has not bound."""
        locations = breakpoint.locations
        place = re.sub(
            r"^-source (.+) -line |^-function ",
            lambda m: f"{m[1]}:" if m[1] else "",
            breakpoint.location or "",
        )
        line = re.search(r"\.cuh?:(\d+)$", place)
        # Without GPU code for a line, gdb slides on to a line of the host stub.
        has_slid = line and all(it.source and it.source[1] != int(line[1]) for it in locations)
        on_gpu = any(it.address in GPU_CODE for it in locations)
        if re.fullmatch(r"[A-Za-z_][\w:<>, ]*(?<!:)", place) and not re.search(r":\d+$", place):
            yield f"named {breakpoint.number} {place}"
        if re.search(r"[<(]", place) and "..." not in place and not place.startswith("*"):
            yield f"whole {breakpoint.number} {place}"
        if place and not on_gpu and not breakpoint.hit_count and (breakpoint.pending or has_slid):
            yield f"unbound {breakpoint.number} {place}"

    def describe(self, breakpoint: gdb.Breakpoint) -> list[str]:
        if breakpoint.enabled:
            return [*self.describe_stops(breakpoint), *self.describe_place(breakpoint)]
        # Without its name, the server might never bring back the code that a suspended one waits for.
        return [*self.describe_place(breakpoint)] if breakpoint in self.suspended else []

    def tell_of_change(self, breakpoint: gdb.Breakpoint) -> None:
        """gdb reports one at each hit, and for every breakpoint when code comes or goes. Few matter."""
        if breakpoint.expression is not None or self.is_busy:
            return
        is_logpoint = LOGPOINT.fullmatch(breakpoint.condition or "")
        if is_logpoint or self.described.get(breakpoint.number) != self.describe(breakpoint):
            self.tell()

    def tell_soon(self, _event: object) -> None:
        """It can wait for the end of the command, or for the hook of one that resumes."""
        if len(gdb.breakpoints()) <= self.MANY:
            self.tell()
        elif not self.is_due:
            self.is_due = True
            gdb.post_event(self.tell)

    @contextlib.contextmanager
    def told_once(self) -> Iterator[None]:
        self.is_busy = True
        try:
            yield
        finally:
            self.is_busy = False
            self.tell()

    def tell(self, _event: object = None) -> None:
        if self.is_busy:
            return
        self.is_due = False
        self.described = {found.number: self.describe(found) for found in self.of_code()}
        suspended = [it for it in self.suspended if isinstance(it, Dprintf) and it.is_valid()]
        describers: list[Iterable[str]] = [
            *self.described.values(),
            *map(self.describe_place, [*self.dprintfs.enabled(), *suspended]),
            *(describe() for describe in DESCRIBERS),
        ]
        report = "\n".join(line for lines in describers for line in lines)
        if report != self.told:
            with contextlib.suppress(gdb.error, gdb.GdbError):
                for start in range(0, len(report) + 1, self.PIECE):
                    exchange(f"breakpoints-from {start}\n{report[start : start + self.PIECE]}")
                exchange("breakpoints-end")
                self.told = report

    def suspend(self) -> None:
        """For before a new run. gdb would disable these for good, in the time before their code is back."""
        placed = [found for found in self.enabled() if found.locations]
        self.put_aside(
            [it for it in placed if all(location.address in GPU_CODE for location in it.locations)]
        )

    def put_aside(self, breakpoints: "list[gdb.Breakpoint | Dprintf]") -> None:
        with self.told_once():
            for found in breakpoints:
                found.enabled = False
                self.suspended.append(found)

    def restore(self, _event: object = None) -> None:
        ready = [it for it in self.suspended if not it.is_valid() or it.enabled or self.has_code(it)]
        if not ready:
            return
        with self.told_once():
            for found in ready:
                self.suspended.remove(found)
                if found.is_valid():
                    found.enabled = True

    @staticmethod
    def has_code(breakpoint: "gdb.Breakpoint | Dprintf") -> bool:
        try:
            return bool(gdb.decode_line(breakpoint.location or "")[1])
        except gdb.error:
            return False


BREAKPOINTS = Breakpoints()


def install_breakpoints() -> None:
    events = gdb.events
    events.breakpoint_created.connect(BREAKPOINTS.tell_soon)
    events.breakpoint_deleted.connect(BREAKPOINTS.tell_soon)
    events.breakpoint_modified.connect(BREAKPOINTS.tell_of_change)
    events.stop.connect(BREAKPOINTS.tell)
    events.new_objfile.connect(BREAKPOINTS.restore)
    # For a `run` that the user has declined, or that has failed.
    events.before_prompt.connect(BREAKPOINTS.restore)
    BEFORE_RESUMING.append(BREAKPOINTS.restore)
    # No event tells of a dprintf.
    BEFORE_RESUMING.append(BREAKPOINTS.tell)
    BEFORE_RUNNING.append(BREAKPOINTS.suspend)
