"""warpscope's commands for gdb.

The server does the work. This passes commands on, and tells the server what the remote protocol leaves out.
warpscope appends a call of `install`.
"""

from __future__ import annotations

import contextlib
import re
import sys
from collections.abc import Callable

import gdb
import gdb.disassembler

GPU_CODE = range(0xC0DE_0000_0000, 0x1_0000_0000_0000)
INSTRUCTION_SIZE = 16
# Called before a command such as `continue`.
BEFORE_RESUMING: list[Callable[[], None]] = []
# Called before each of those but `continue`.
BEFORE_STEPPING: list[Callable[[], None]] = []
# Called before one such as `run`.
BEFORE_RUNNING: list[Callable[[], None]] = []
# And for `cuda rank`.
BEFORE_RANK_COMMANDS: list[Callable[[], object]] = []
# And before gdb attaches to one more rank.
BEFORE_ATTACHING: list[Callable[[], None]] = []


def exchange(command: str) -> tuple[str, str, str]:
    """Runs a command in the server. Returns a status, a text and the thread to select."""
    inferior = gdb.selected_inferior()
    connection = inferior.connection
    if not isinstance(connection, gdb.RemoteTargetConnection):
        raise gdb.GdbError("gdb is not connected to warpscope.")
    answer = connection.send_packet(f"qWarpscope:{command.encode().hex()};{inferior.pid:x}").decode()
    if answer.count(",") != 2:
        raise gdb.GdbError("The remote server is not warpscope.")
    status, encoded, thread = answer.split(",")
    text = bytes.fromhex(encoded).decode()
    if status == "error":
        raise gdb.GdbError(text)
    return status, text, thread


def see_through(status: str, text: str, from_tty: bool) -> str:
    """Keeps a long command going, and shows its progress."""
    try:
        while status == "unfinished":
            if from_tty:
                gdb.write(f"{text.strip()}   \r", gdb.STDERR)
                gdb.flush(gdb.STDERR)
            status, text, _ = exchange("go-on")
    except KeyboardInterrupt:
        text = exchange("interrupt")[1]
    gdb.execute("maintenance flush register-cache", to_string=True)
    gdb.execute("maintenance flush dcache", to_string=True)
    return text


def selected_call() -> str:
    """Of a GPU frame that is not the innermost: its stack pointer, and how many inlined calls lead to it."""
    with contextlib.suppress(gdb.error):
        frame: gdb.Frame | None = gdb.selected_frame()
        if frame and frame.level() > 0 and frame.pc() in GPU_CODE:
            stack, inlined = int(frame.read_register("rsp")), 0
            while frame and frame.type() == gdb.INLINE_FRAME:
                frame, inlined = frame.older(), inlined + 1
            return f"{stack} {inlined}"
    return ""


def tell_selection(call: str = "") -> None:
    selected = gdb.selected_thread()
    if selected is not None:
        exchange(f"select {selected.ptid[1]} {call}")


def find_thread(name: str) -> gdb.InferiorThread:
    """`name` is TID, or PID.TID. Listing the threads makes gdb find a new one."""
    pid, _, number = name.rpartition(".")
    threads = gdb.selected_inferior().threads()
    if pid:
        threads = next(inferior for inferior in gdb.inferiors() if inferior.pid == int(pid)).threads()
    return next(thread for thread in threads if thread.ptid[1] == int(number))


def tell_dap_client_of_focus() -> None:
    """`gdb -i dap` takes a new thread to mean that the program runs, and then refuses most requests."""
    dap = sys.modules.get("gdb.dap.events")
    if dap is not None:
        vars(dap)["inferior_running"] = False
        thread = gdb.selected_thread().global_num
        # nvim-dap resumes a thread that stops while it takes another to be stopped.
        dap.send_event("continued", {"threadId": thread, "allThreadsContinued": True})
        dap.send_event("stopped", {"reason": "goto", "threadId": thread, "allThreadsStopped": True})


def ask_of_selection(command: str) -> tuple[str, str, str]:
    if command.split()[:2] == ["cuda", "rank"]:
        for prepare in BEFORE_RANK_COMMANDS:
            prepare()
    tell_selection(selected_call())
    return exchange(command)


def run_in_server(command: str, from_tty: bool) -> None:
    status, text, wanted = ask_of_selection(command)
    gdb.write(text if status == "ok" else see_through(status, text, from_tty))
    if wanted:
        find_thread(wanted).switch()
        tell_dap_client_of_focus()
    if wanted or status != "ok":
        gdb.execute("frame")


class Forwarded(gdb.Command):
    def __init__(self, name: str, doc: str, words: list[str], is_prefix: bool) -> None:
        self.__doc__, self.name, self.words = doc, name, words
        self.words_after: dict[str, list[str]] = {}
        super().__init__(name, gdb.COMMAND_STATUS, prefix=is_prefix)

    def invoke(self, argument: str, from_tty: bool) -> None:
        run_in_server(f"{self.name} {argument}", from_tty)

    def complete(self, text: str, word: str | None) -> list[str]:
        first, space, _ = text.lstrip().partition(" ")
        words = self.words_after.get(first, self.words) if space else self.words
        return [known for known in words if known.startswith(word or "")]


class ForEditors(gdb.MICommand):
    """`-warpscope COMMAND` answers with the server's text, and with gdb's number for a new focus."""

    def invoke(self, arguments: list[str]) -> dict[str, object]:
        _, text, wanted = ask_of_selection(" ".join(arguments))
        return {"text": text, "thread": find_thread(wanted).global_num if wanted else ""}


class CoreDump(gdb.Command):
    """Save a core dump: of the GPU if a lane is selected, and otherwise of the host.
    Usage: gcore [FILE]"""

    def __init__(self) -> None:
        super().__init__("gcore", gdb.COMMAND_FILES, gdb.COMPLETE_FILENAME)

    def invoke(self, argument: str, from_tty: bool) -> None:
        if gdb.newest_frame().pc() in GPU_CODE:
            run_in_server(f"cuda gcore {argument}", from_tty)
        else:
            gdb.execute(f"generate-core-file {argument}", from_tty)


class Sass(gdb.disassembler.Disassembler):
    def __call__(self, info: gdb.disassembler.DisassembleInfo) -> gdb.disassembler.DisassemblerResult | None:
        if info.address not in GPU_CODE:
            return None
        length = INSTRUCTION_SIZE - info.address % INSTRUCTION_SIZE
        return gdb.disassembler.DisassemblerResult(length, exchange(f"sass {info.address}")[1])


class BeforeRun(gdb.Command):
    """Prepare for a new run. The hooks of run, start and starti call this."""

    def __init__(self) -> None:
        super().__init__("warpscope-before-run", gdb.COMMAND_MAINTENANCE)

    def invoke(self, argument: str, from_tty: bool) -> None:
        for prepare in BEFORE_RUNNING:
            prepare()
        # The program was started for the first prompt. If it has not run, gdb need not ask to end it.
        with contextlib.suppress(gdb.GdbError):
            if exchange("is-untouched")[1] == "yes":
                gdb.execute("with confirm off -- kill", to_string=True)


class BeforeMove(gdb.Command):
    """Tell the server which lane a command is for. The hooks of continue, finish and the like call this."""

    def __init__(self) -> None:
        super().__init__("warpscope-before-move", gdb.COMMAND_MAINTENANCE)

    def invoke(self, argument: str, from_tty: bool) -> None:
        with contextlib.suppress(gdb.error, gdb.GdbError):
            tell_selection()
            # For a software watchpoint, gdb has to see every instruction.
            if argument == "next" and all(it.type != gdb.BP_WATCHPOINT for it in gdb.breakpoints()):
                exchange("next")
            for prepare in BEFORE_RESUMING + ([] if argument == "continue" else BEFORE_STEPPING):
                prepare()


def tell_of_watchpoint(breakpoint: gdb.Breakpoint) -> None:
    """Ties a watchpoint on local memory to the lane that is selected now."""
    if breakpoint.expression is not None:
        with contextlib.suppress(gdb.error, gdb.GdbError):
            exchange("new-watchpoint")


def name_lane(_: gdb.StopEvent) -> None:
    """A gdb that is built without XML has no names of threads for its own stop line."""
    thread = gdb.selected_thread()
    if thread and not thread.name and re.match(r"(\w+ \d+: )?block \(", thread.details or ""):
        gdb.write(f"[In {thread.details}]\n")


def add_hooks(commands: str, action: str) -> None:
    """`info.frame` stands for `info frame`. A hook that the user has defined stays."""
    for command in commands.split():
        prefix, _, name = command.rpartition(".")
        with contextlib.suppress(gdb.error):
            # gdb also takes the name for an abbreviation of a longer one.
            if re.search(rf"hook-{name}\W*:", gdb.execute(f"show user {prefix} hook-{name}", to_string=True)):
                continue
        gdb.execute(f"define {prefix} hook-{name}\n{action}\nend")


def find_shadows_again(_event: object) -> None:
    """After an exec, gdb does not read the new vDSO, in which the server offers the JIT interface."""
    with contextlib.suppress(gdb.error, gdb.GdbError):
        # A new inferior gets its executable once before it has a thread, and again after the exec.
        address = gdb.selected_thread() and exchange("unread-vdso")[1]
        if address:
            gdb.execute(f"add-symbol-file-from-memory {address}", to_string=True)


def write_whole_lines() -> None:
    """gdb prints what the server says a letter at a time, so the job's output would split it."""
    with contextlib.suppress(ImportError):
        import ctypes

        libc, line_buffered, size = ctypes.CDLL(None), 1, ctypes.c_size_t(4096)
        libc.malloc.restype = ctypes.c_void_p
        buffer = ctypes.c_void_p(libc.malloc(size))
        libc.setvbuf(ctypes.c_void_p.in_dll(libc, "stderr"), buffer, line_buffered, size)


def install(commands: list[tuple[str, str, str, str]]) -> None:
    """Each command has a name, its arguments, a summary and the words that complete it."""
    groups = [
        ("info cuda", "COMMAND", "Show the state of the GPU", ""),
        ("set cuda", "SETTING VALUE", "Change how the GPU is debugged", ""),
    ]
    usage = {
        name: f"{summary}.\nUsage: {name} {arguments}" for name, arguments, summary, _ in groups + commands
    }
    for name, _, _, words in groups + commands:
        children = [other for other in usage if other.startswith(f"{name} ")]
        completions = words.split() + [child.split()[-1] for child in children]
        # These are no subcommands, or `cuda lanes` would take `cuda lane` for its abbreviation.
        if name == "cuda":
            doc = "\n\n".join(usage[one] for one in [name, *children])
            Forwarded(name, doc, completions, is_prefix=False).words_after = {
                child.split()[-1]: own.split() for child, _, _, own in commands if child in children
            }
        elif not name.startswith("cuda "):
            Forwarded(name, usage[name], completions, is_prefix=bool(children))
    write_whole_lines()
    CoreDump()
    ForEditors("-warpscope")
    gdb.disassembler.register_disassembler(Sass("SASS"), "i386:x86-64")  # type: ignore[arg-type]

    BeforeRun()
    BeforeMove()
    add_hooks("run start starti", "warpscope-before-run")
    add_hooks("next", "warpscope-before-move next")
    add_hooks("continue", "warpscope-before-move continue")
    add_hooks("finish until advance nexti step stepi", "warpscope-before-move")
    events = gdb.events
    events.stop.connect(name_lane)
    events.breakpoint_created.connect(tell_of_watchpoint)
    events.new_objfile.connect(find_shadows_again)
