"""Keeps gdb's inferiors in step with the processes of a job.

gdb gets this after warpscope.py, in one file.
"""

import contextlib
from typing import TYPE_CHECKING

import gdb

if TYPE_CHECKING:
    from breakpoints import BREAKPOINTS
    from warpscope import BEFORE_ATTACHING, BEFORE_RANK_COMMANDS, BEFORE_RUNNING, exchange, find_thread


def quietly(command: str) -> None:
    gdb.execute(f"with suppress-cli-notifications on -- {command}", to_string=True)


def attach_to_ranks() -> bool:
    """Gives gdb an inferior for each rank that the server has attached to. False without any."""
    pids, thread = exchange("unknown-ranks")[1].split(), gdb.selected_thread()
    for pid in pids:
        gdb.execute("add-inferior", to_string=True)
        quietly(f"inferior {max(inferior.num for inferior in gdb.inferiors())}")
        for prepare in BEFORE_ATTACHING:
            prepare()
        # Without XML and an executable, gdb would expect the registers of another system.
        with gdb.with_parameter("osabi", "GNU/Linux"):
            quietly("set architecture i386:x86-64")
            quietly(f"attach {pid}")
        quietly("set architecture auto")
    if pids and thread:
        thread.switch()
    return bool(pids)


class MeetRanks(gdb.Command):
    """Make inferiors of the ranks of a job that has just been attached to, and select the first."""

    def __init__(self) -> None:
        super().__init__("warpscope-meet-ranks", gdb.COMMAND_MAINTENANCE)

    def invoke(self, argument: str, from_tty: bool) -> None:
        if attach_to_ranks():
            find_thread(exchange("first-rank")[2]).switch()
            gdb.execute("info cuda ranks")
            gdb.execute("frame")


def remove_ended_ranks(_event: object = None) -> None:
    """The server keeps a rank's end from gdb, which would cut the user's command short for it."""
    if len(gdb.inferiors()) == 1:
        return
    with contextlib.suppress(gdb.error, gdb.GdbError):
        ended = exchange("ended-ranks")[1].split()
        placed = [found for found in BREAKPOINTS.enabled() if found.locations]
        for inferior in gdb.inferiors():
            if str(inferior.pid) in ended and inferior != gdb.selected_inferior():
                gdb.execute(f"kill inferiors {inferior.num}", to_string=True)
                gdb.execute(f"remove-inferiors {inferior.num}", to_string=True)
        BREAKPOINTS.put_aside([found for found in placed if found.is_valid() and not found.locations])


def return_to_launcher() -> None:
    """`run` starts the whole job again, whichever of its processes is selected."""
    first = min(gdb.inferiors(), key=lambda inferior: inferior.num)
    with contextlib.suppress(gdb.error, gdb.GdbError):
        if gdb.selected_inferior() != first and exchange("is-rank")[1] == "yes":
            quietly(f"inferior {first.num}")
    remove_ended_ranks()


def install_ranks() -> None:
    MeetRanks()
    gdb.events.stop.connect(remove_ended_ranks)
    gdb.events.before_prompt.connect(remove_ended_ranks)
    BEFORE_RANK_COMMANDS.append(attach_to_ranks)
    BEFORE_RUNNING.insert(0, return_to_launcher)
