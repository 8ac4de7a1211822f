"""The `cuda` commands for gdb. The server does the work; this passes each command on."""

from __future__ import annotations

import gdb


def ask(command: str) -> tuple[str, int | None]:
    """Runs a command in the server. Returns its text and the thread to select."""
    connection = gdb.selected_inferior().connection
    if not isinstance(connection, gdb.RemoteTargetConnection):
        raise gdb.GdbError("gdb is not connected to warpscope.")
    answer = connection.send_packet("qWarpscope:" + command.encode().hex()).decode()
    if answer.count(",") != 2:
        raise gdb.GdbError("The remote server is not warpscope.")
    status, encoded, thread = answer.split(",")
    text = bytes.fromhex(encoded).decode()
    if status != "ok":
        raise gdb.GdbError(text)
    return text, int(thread) if thread else None


def tell_selection() -> None:
    """gdb tells the server of its selected thread only when it next reads from it."""
    thread = gdb.selected_thread()
    if thread is not None:
        ask(f"select {thread.ptid[1]}")


class Forwarded(gdb.Command):
    def __init__(self, name: str, summary: str) -> None:
        self.__doc__ = summary
        self.name = name
        super().__init__(name, gdb.COMMAND_STATUS)

    def invoke(self, argument: str, from_tty: bool) -> None:
        tell_selection()
        text, wanted = ask(f"{self.name} {argument}")
        gdb.write(text)
        # Listing the threads makes gdb find a new one.
        for thread in gdb.selected_inferior().threads() if wanted else ():
            if thread.ptid[1] == wanted:
                thread.switch()
                gdb.execute("frame")


Forwarded("cuda", "Show or change the GPU lane in focus.\nUsage: cuda block (X,Y,Z) thread (X,Y,Z)")
Forwarded("info cuda", "Show the state of the GPU.")
