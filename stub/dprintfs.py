"""gdb's Python does not know dprintfs, so they are read from what its commands print.

gdb gets this after warpscope.py, in one file.
"""

import re
import tempfile
from typing import NamedTuple

import gdb


class DprintfLocation(NamedTuple):
    address: int
    source: "tuple[str, int] | None"


class Dprintf:
    """Has the attributes of a `gdb.Breakpoint` that we use."""

    def __init__(self, number: int, location: str) -> None:
        self.number, self.location = number, location

    @property
    def listing(self) -> str:
        return gdb.execute(f"info breakpoints {self.number}", to_string=True)

    def is_valid(self) -> bool:
        return bool(re.search(r"^\d+ +dprintf ", self.listing, re.M))

    @property
    def enabled(self) -> bool:
        return bool(re.search(r"^\d+ +dprintf +\w+ +y ", self.listing, re.M))

    @enabled.setter
    def enabled(self, is_enabled: bool) -> None:
        gdb.execute(f"{'enable' if is_enabled else 'disable'} breakpoints {self.number}", to_string=True)

    @property
    def locations(self) -> list[DprintfLocation]:
        rows = re.findall(r"^\d.* y-? +(0x[0-9a-f]+) .*?(?: at (.+):(\d+).*)?$", self.listing, re.M)
        return [DprintfLocation(int(at, 16), (file, int(line)) if line else None) for at, file, line in rows]

    @property
    def pending(self) -> bool:
        return not self.locations

    @property
    def hit_count(self) -> int:
        hits = re.search(r"^\tbreakpoint already hit (\d+)", self.listing, re.M)
        return int(hits[1]) if hits else 0


class Dprintfs:
    def __init__(self) -> None:
        self.known: list[Dprintf] = []
        self.highest = 0

    def enabled(self) -> list[Dprintf]:
        highest = int(gdb.convenience_variable("bpnum") or 0)
        if highest > self.highest:
            others = {found.number for found in gdb.breakpoints()}
            new = [
                Dprintf(number, "") for number in range(self.highest + 1, highest + 1) if number not in others
            ]
            self.highest = highest
            if new := [found for found in new if found.is_valid()]:
                self.known = [found for found in self.known if found.is_valid()] + new
                self.read_locations()
        return [found for found in self.known if found.enabled]

    def read_locations(self) -> None:
        """Only this command gives them as they were typed. It goes by their numbers."""
        with tempfile.TemporaryFile("r", errors="replace") as saved:
            gdb.execute(f"save breakpoints /proc/self/fd/{saved.fileno()}", to_string=True)
            typed = re.findall(r'^(?:with .*? -- )?dprintf (.*?) *, *"', saved.read(), re.M)
        for found, location in zip(self.known, typed):
            found.location = location
