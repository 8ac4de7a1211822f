"""Breakpoints that only print: `dprintf`, and an editor's logpoints.

The server is told what they print, so that a stub can log it.
gdb gets this after warpscope.py, in one file.
"""

import json
import re
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import gdb

if TYPE_CHECKING:
    from breakpoints import BREAKPOINTS, DESCRIBERS, LOGPOINT
    from warpscope import GPU_CODE

# One whose escapes mean the same in C and in JSON.
PLAIN_STRING = r'"(?:[^"\\]|\\[nt"\\])*"'


class Log(gdb.Function):
    """$_warpscope_log(MESSAGE) prints MESSAGE with the value of each {EXPRESSION} in it, and is false.
    As a condition, or after `(CONDITION) &&`, it makes a breakpoint a logpoint."""

    FIELD = re.compile(r"\{([^{}]+)\}")

    @staticmethod
    def value_of(field: re.Match[str]) -> str:
        try:
            return str(gdb.parse_and_eval(field[1]))
        except gdb.error as error:
            return f"<{error}>"

    def invoke(self, *arguments: gdb.Value) -> bool:
        gdb.write(self.FIELD.sub(self.value_of, arguments[0].string()) + "\n")
        return False


def split_arguments(text: str) -> list[str]:
    """At the commas that are in no bracket."""
    parts, depth = [""], 0
    for letter in text:
        depth += (letter in "([") - (letter in ")]")
        parts = [*parts, ""] if letter == "," and not depth else [*parts[:-1], parts[-1] + letter]
    return parts


def log_hints(
    addresses: Iterable[int], condition: str, message: tuple[str, list[str]] | None
) -> Iterator[str]:
    """Without a format and its values, gdb has to see each hit."""
    kind, rest = ("logs", json.dumps([condition, *message])) if message else ("lanes", condition)
    # Each inferior has a location of its own at one address.
    return (f"{kind} {address} {rest}" for address in sorted(set(addresses)) if address in GPU_CODE)


def describe_logpoints() -> Iterator[str]:
    for found in BREAKPOINTS.of_code():
        if found.enabled and (parts := LOGPOINT.fullmatch(found.condition or "")):
            message = None
            if re.fullmatch(PLAIN_STRING, parts[2]) and not found.ignore_count and not found.thread:
                pieces = Log.FIELD.split(json.loads(parts[2], strict=False) + "\n")
                message = "%v".join(text.replace("%", "%%") for text in pieces[::2]), pieces[1::2]
            yield from log_hints((it.address for it in found.locations), parts[1] or "", message)


def describe_dprintfs() -> Iterator[str]:
    for found in BREAKPOINTS.dprintfs.enabled():
        listing = found.listing
        condition = re.search(r"^\tstop only if (.*?)(?: \(\w+ evals\))?$", listing, re.M)
        command = re.search(rf"^ +printf\s*({PLAIN_STRING})\s*(?:,(.+))?$", listing, re.M)
        message = None
        if command and not re.search(r"^\t(ignore next|stop only in)", listing, re.M):
            message = json.loads(command[1], strict=False), split_arguments(command[2]) if command[2] else []
        yield from log_hints(
            (it.address for it in found.locations), condition[1] if condition else "", message
        )


def install_logpoints() -> None:
    Log("_warpscope_log")
    DESCRIBERS.extend([describe_logpoints, describe_dprintfs])
