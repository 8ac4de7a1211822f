"""What users do in gdb that the remote protocol does not carry.

gdb gets this after warpscope.py, in one file.
"""

import contextlib
import re
import shlex
from typing import TYPE_CHECKING

import gdb

if TYPE_CHECKING:
    from warpscope import BEFORE_RESUMING, exchange


def warn(text: str) -> None:
    gdb.write(f"warpscope: {text}.\n", gdb.STDERR)


def setting(name: str) -> str:
    """gdb 13's `gdb.parameter` is stale for those of an inferior, and gdb 18's MI quotes what is shown."""
    with gdb.with_parameter("host-charset", "UTF-8"):
        shown = gdb.execute(f"show {name}", to_string=True)
        if shown.startswith('~"'):
            return str(gdb.parameter(name) or "")
        return shown.partition('"')[2].rpartition('"')[0]


class Shell:
    """Has `run` use a shell if it needs one. gdb sends the arguments without their quotes, and this script
    gets its first look at them when the process has appeared."""

    QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\$`])*\"""", re.DOTALL)
    SPECIAL = re.compile(r"[<>|&;$`*?\[{~]")

    def __init__(self) -> None:
        self.is_first_start = True

    def words(self) -> tuple[str, str] | None:
        """What goes before and after the program's path."""
        try:
            wrapper, arguments, terminal = setting("exec-wrapper"), setting("args"), setting("inferior-tty")
        except UnicodeError:
            warn("the arguments are not UTF-8, so they go to the program as they are, without a shell")
            return None
        if not gdb.parameter("startup-with-shell"):
            wrapper, arguments = "", shlex.join(gdb.string_to_argv(arguments))
        if terminal:
            arguments = f"<{shlex.quote(terminal)} >{shlex.quote(terminal)} 2>&1 {arguments}"
        return (
            (wrapper, arguments) if wrapper or self.SPECIAL.search(self.QUOTED.sub("", arguments)) else None
        )

    def on_new_process(self) -> None:
        words = self.words()
        try:
            if words and exchange("start-through-shell " + "\0".join(words))[1] == "yes":
                self.is_first_start = False
        except gdb.GdbError as error:
            warn(str(error))

    def warn_if_unused(self) -> None:
        """The program that waits at the first prompt was started before any setting was made."""
        if self.is_first_start and self.words() and exchange("is-untouched")[1] == "yes":
            warn(
                "this program was started without a shell. "
                "Only `run` applies redirections, exec-wrapper and inferior-tty"
            )
        self.is_first_start = False


class Forks:
    """Tells the server which forks gdb catches or follows, so that no other stops the program."""

    def __init__(self) -> None:
        self.kinds: dict[int, str] = {}
        self.told = ""
        # If the server offered these, a gdb without this script would take a catchpoint that never hits.
        for kind in ("fork", "vfork"):
            gdb.execute(f"set remote {kind}-event-feature-packet on", to_string=True)

    def kind_of(self, catchpoint: gdb.Breakpoint) -> str:
        if catchpoint.number not in self.kinds:
            row = gdb.execute(f"info breakpoints {catchpoint.number}", to_string=True)
            match = re.search(r" [yn] +(v?fork)\b", row)
            self.kinds[catchpoint.number] = match[1] if match else ""
        return self.kinds[catchpoint.number]

    def tell(self, _event: object = None) -> None:
        catchpoints = [it for it in gdb.breakpoints() if it.is_valid() and it.type == gdb.BP_CATCHPOINT]
        wanted = " ".join(sorted({self.kind_of(it) for it in catchpoints if it.enabled})).strip()
        if gdb.parameter("follow-fork-mode") != "parent" or not gdb.parameter("detach-on-fork"):
            wanted = "fork vfork children"
        if wanted != self.told:
            with contextlib.suppress(gdb.error, gdb.GdbError):
                exchange(f"catch-forks {wanted}")
                self.told = wanted

    def on_change(self, breakpoint: gdb.Breakpoint) -> None:
        if breakpoint.type == gdb.BP_CATCHPOINT:
            self.tell()

    def on_new_process(self) -> None:
        """It may be another server's."""
        self.told = ""
        self.tell()


class PythonBacktrace(gdb.Command):
    """Show the Python stack of the selected thread, or for a lane that of the main thread.
    Usage: py-bt"""

    def __init__(self) -> None:
        super().__init__("py-bt", gdb.COMMAND_STACK)

    def invoke(self, argument: str, from_tty: bool) -> None:
        selected = gdb.selected_thread()
        gdb.write(exchange(f"python-stack {selected.ptid[1] if selected else 0}")[1])


def install_habits() -> None:
    shell, forks = Shell(), Forks()

    def on_new_thread(event: "gdb.NewThreadEvent") -> None:
        # Any other inferior is a child, which the server has set up like its parent.
        is_alone = all(not it.pid or it == event.inferior_thread.inferior for it in gdb.inferiors())
        if event.inferior_thread.num == 1 and is_alone:
            shell.on_new_process()
            forks.on_new_process()

    events = gdb.events
    events.new_thread.connect(on_new_thread)
    for registry in (events.breakpoint_created, events.breakpoint_modified, events.breakpoint_deleted):
        registry.connect(forks.on_change)
    events.stop.connect(forks.tell)
    BEFORE_RESUMING.extend([forks.tell, shell.warn_if_unused])
    # CPython's own goes first, and replaces this one if it is loaded later.
    try:
        gdb.execute("help py-bt", to_string=True)
    except gdb.error:
        PythonBacktrace()
