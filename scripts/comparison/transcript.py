"""The commands that both debuggers get, and what their answers say."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import NamedTuple, Union

MARK = "@@@ "
SETTINGS = [
    "set breakpoint pending on",
    "set width 0",
    "set print frame-arguments presence",
    "set print elements unlimited",
    "set print repeats unlimited",
]
QUOTED = r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"""
TOKEN = re.compile(rf"(?:[\w:]+ = )|[{{}}]|(?:{QUOTED}|<[^>]*>+|[^{{}},\s])(?:{QUOTED}|<[^>]*>+|[^{{}},])*")
FRAME = re.compile(r"#\d+ +(0x\w+ in )?(.*?) \((?:\.\.\.)?\)(?: at (\S+):(\d+))?(?: .*)?")


class Address(int):
    def __str__(self) -> str:
        return hex(self)


# None stands for what is optimized out or cannot be read.
Value = Union[int, float, str, None]
Point = tuple[int, int, int]


class Lane(NamedTuple):
    block: Point
    thread: Point

    def __str__(self) -> str:
        return "block ({},{},{}) thread ({},{},{})".format(*self.block, *self.thread)


@dataclass
class Frame:
    function: str
    file: str
    line: int
    # Whether the frame before it in the stack is a call that was inlined here.
    has_inlined_callee: bool
    # Each variable's values by path, such as `.corners[1].x`. A hidden variable has a ' after its name.
    variables: dict[str, dict[str, Value]] = field(default_factory=dict)


@dataclass
class View:
    """What one debugger shows of one lane at one stop."""

    frames: list[Frame]
    offset_in_function: int


def questions(stop: str, lane: Lane, expressions: list[str]) -> Iterator[str]:
    asked = ["frame apply all info args", "frame apply all info locals", "output $pc"]
    asked += [f"output {expression}" for expression in ["blockIdx", "threadIdx", *expressions]]
    for command in [f"cuda {lane}", *asked]:
        yield rf"echo \n{MARK}{stop}, {lane}: {command}\n"
        yield command
    yield rf"echo \n{MARK}end: \n"


def scalar(text: str) -> Value:
    text = re.sub(r"^@0x\w+: ", "", text.strip())
    if text.startswith("<"):
        return None
    if pointer := re.fullmatch(r"(?:\(.*\) )?@?(0x[0-9a-f]+)(?: .*)?", text):
        return Address(pointer[1], 16)
    # cuda-gdb leaves the names of a scoped enum mangled.
    if mangled := re.fullmatch(r"_ZN.*\d([A-Z]+)E", text):
        return mangled[1]
    if whole := re.fullmatch(r"(-?\d+)(?: '.*')?", text):
        return int(whole[1])
    try:
        return float(text)
    except ValueError:
        return {"false": 0, "true": 1}.get(text, text if text.startswith('"') else text.split("::")[-1])


def leaves(text: str) -> dict[str, Value]:
    """Members of a base class or of an unnamed union count as the struct's own."""
    if text.startswith("<"):
        return {"": None}
    found: dict[str, Value] = {}
    # For each open brace: its path, how many elements it has had, and whether they have had names.
    open_braces: list[tuple[str, int, bool]] = []
    name = None
    for token in TOKEN.findall(text):
        if token.endswith(" = "):
            name = token.removesuffix(" = ")
        elif token == "}":
            open_braces.pop()
        else:
            path = ""
            if open_braces:
                path, count, is_struct = open_braces.pop()
                open_braces.append((path, count + 1, is_struct or name is not None))
                if name and not name.startswith("__b_"):
                    path += f".{name}"
                elif not name and not is_struct:
                    path += f"[{count}]"
            if token == "{":
                open_braces.append((path, 0, False))
            else:
                found[path] = scalar(token)
            name = None
    return found


def bare_name(function: str) -> str:
    """Without scopes, template arguments, a method's `const` and cuda-gdb's `<<<grid,block>>>`."""
    while (shorter := re.sub(r"<[^<>]*>|\([^()]*\)|\[[^][]*]", "", function)) != function:
        function = shorter
    return function.split("::")[-1].strip().removesuffix(" const")


def read_frames(answers: list[str]) -> list[Frame]:
    """Each answer goes through the same frames."""
    frames: list[Frame] = []
    seen: Counter[tuple[int, str]] = Counter()
    for answer in answers:
        level = -1
        for line in answer.splitlines():
            if head := FRAME.fullmatch(line):
                if head[2] == "<kernel launch>":
                    break
                level += 1
                if level == len(frames):
                    file, number = PurePath(head[3] or "").name, int(head[4] or 0)
                    frames.append(Frame(bare_name(head[2]), file, number, level > 0 and not head[1]))
            elif level >= 0 and (variable := re.fullmatch(r"(\w+) = (.*)", line)):
                frames[level].variables[variable[1] + "'" * seen[level, variable[1]]] = leaves(variable[2])
                seen[level, variable[1]] += 1
    return frames


def printed(answer: str) -> dict[str, Value]:
    """An error is a sentence."""
    return {"": None} if re.match(r"\w+:? [^'\"<]|$", answer.strip()) else leaves(answer.strip())


def view(transcript: str, stop: str, lane: Lane, expressions: list[str]) -> View | None:
    """None unless the debugger got to that lane."""
    heading = re.escape(f"{MARK}{stop}, {lane}: ")
    answers = dict(re.findall(rf"^{heading}([^\n]*)\n(.*?)(?=^{MARK})", transcript, re.MULTILINE | re.DOTALL))
    focus = [tuple(printed(answers.get(f"output {name}", "")).values()) for name in ("blockIdx", "threadIdx")]
    offset = re.search(r"(?:\+(\d+))?>$", answers.get("output $pc", "").strip())
    frames = read_frames([answers.get(f"frame apply all info {kind}", "") for kind in ("args", "locals")])
    if focus != list(lane) or not offset or not frames:
        return None
    frames[0].variables.update({name: printed(answers.get(f"output {name}", "")) for name in expressions})
    return View(frames, int(offset[1] or 0))
