// Launching, attaching, ending and ssh, with programs that need no GPU.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import path from "node:path";
import { test } from "node:test";

import { cudaProcesses, quoteForShell } from "../src/programs";
import type { Configuration } from "../src/protocol";
import {
  background,
  Client,
  DEMO,
  emptyDriver,
  GDBS,
  hostProgram,
  lineOf,
  SCRATCH,
  TIME_LIMIT,
  WARPSCOPE,
} from "./client";

const options = { timeout: TIME_LIMIT };
const SOURCE = path.resolve("tests/programs/scenes.c");
const program = hostProgram("scenes");

function script(name: string, body: string): string {
  const file = path.join(SCRATCH, name);
  mkdirSync(path.dirname(file), { recursive: true });
  writeFileSync(file, `#!/bin/sh\n${body}\n`, { mode: 0o755 });
  return file;
}

/** As ssh does, it hands its last argument to a shell that has none of the caller's surroundings. */
const ssh = script(
  "stand-in/ssh",
  `while [ "$1" != -- ]; do shift; done
[ "$2" = gpu-box ] || { echo "ssh: Could not resolve hostname $2" >&2; exit 255; }
cd / && env -i XDG_CACHE_HOME="$XDG_CACHE_HOME/there" WARPSCOPE_TEST_FAMILY="$WARPSCOPE_TEST_FAMILY" PATH=/usr/bin:/bin sh -c "$3"`,
);
const WITH_SSH = { PATH: `${path.dirname(ssh)}:${process.env.PATH}` };
const REMOTE = { ssh: "gpu-box", remoteWarpscope: WARPSCOPE };

for (const gdb of GDBS) {
  test(`a program is launched, stepped and run to its end, in ${gdb}`, options, async (t) => {
    const client = new Client(t);
    const line = lineOf(SOURCE, "int term = square(i)");
    const breakpoints = [
      { line, condition: "i == 3" },
      { line: line + 1, logMessage: "term {term}" },
    ];
    let stop = await client.stopAfter(
      client.debug({ program, args: ["arithmetic"], gdb, stopAtEntry: true }, { [SOURCE]: breakpoints }),
    );
    assert.equal(stop.top.name, "main");
    stop = await client.stopAfter(client.continueRequest(stop));
    assert.deepEqual([stop.top.line, await client.value(stop.top, "total")], [line, "5"]);
    stop = await client.stopAfter(client.stepInRequest(stop));
    assert.equal((await client.variables(stop.top)).n?.value, "3");
    stop = await client.stopAfter(client.stepOutRequest(stop));
    const { origin = assert.fail() } = await client.variables(stop.top);
    assert.equal((await client.children(origin)).x?.value, "3");
    await client.setVariableRequest({ variablesReference: origin.variablesReference, name: "x", value: "4" });
    await client.setFunctionBreakpointsRequest({ breakpoints: [{ name: "square", condition: "n == 5" }] });
    stop = await client.stopAfter(client.continueRequest(stop));
    assert.equal(await client.value(stop.top, "n"), "5");
    assert.equal(await client.exitAfter(client.continueRequest(stop)), 55 + 9 + 2);
    assert.deepEqual(client.output.match(/^term \d+/gm), [
      "term 1",
      "term 4",
      "term 9",
      "term 16",
      "term 25",
    ]);
    await client.disconnect();
  });
}

test("a breakpoint waits for its library", options, async (t) => {
  const client = new Client(t);
  const source = path.resolve("tests/programs/plugin.c");
  const args = ["library", hostProgram("plugin", "plugin.so", "-shared", "-fPIC")];
  const changed = once(client, "breakpoint");
  const stop = await client.stopAfter(
    client.debug({ program, args }, { [source]: [{ line: lineOf(source, "return") }] }),
  );
  assert.deepEqual([client.placed[0]?.verified, stop.top.name], [false, "plugin_triple"]);
  assert.match(JSON.stringify(await changed), /"verified":true/);
});

test(
  "breakpoints bind in sources that have moved, also in a library that comes later",
  options,
  async (t) => {
    const gone = `-fdebug-prefix-map=${process.cwd()}=/gone`;
    const [main, plugin] = ["scenes.c", "plugin.c"].map((name) => {
      const copy = path.join(SCRATCH, "moved/deep/programs", name);
      mkdirSync(path.dirname(copy), { recursive: true });
      writeFileSync(copy, readFileSync(`tests/programs/${name}`));
      return copy;
    }) as [string, string];
    writeFileSync(path.join(SCRATCH, "moved/scenes.c"), "a namesake");
    // gdb would find the originals from the repository's root.
    const client = new Client(t, ["env", "--chdir=/", process.execPath, path.join(__dirname, "adapter.js")]);
    const configuration = {
      program: hostProgram("scenes", "moved-scenes", gone),
      args: ["library", hostProgram("plugin", "moved-plugin.so", "-shared", "-fPIC", gone)],
      sourceFolders: [path.join(SCRATCH, "moved")],
    };
    const breakpoints = {
      [main]: [{ line: lineOf(main, "dlopen(") }],
      [plugin]: [{ line: lineOf(plugin, "return") }],
    };
    const stop = await client.stopAfter(client.debug(configuration, breakpoints));
    assert.equal(stop.top.source?.path, main);
    assert.equal((await client.stopAfter(client.continueRequest(stop))).top.source?.path, plugin);
  },
);

test("a data breakpoint on the host stops at a change, and ends with its call", options, async (t) => {
  const client = new Client(t);
  const breakpoints = { [SOURCE]: [{ line: lineOf(SOURCE, "int result = n * n"), condition: "n == 4" }] };
  let stop = await client.stopAfter(client.debug({ program, args: ["arithmetic"] }, breakpoints));
  const { dataId } = await client.offerFor(stop.top, "result");
  await client.setDataBreakpointsRequest({ breakpoints: [{ dataId: dataId ?? "" }] });
  stop = await client.stopAfter(client.continueRequest(stop));
  assert.deepEqual([stop.reason, await client.value(stop.top, "result")], ["data breakpoint", "16"]);
  const removed = once(client, "breakpoint");
  stop = await client.stopAfter(client.continueRequest(stop));
  assert.equal(stop.description, "result has no value here");
  assert.match(JSON.stringify(await removed), /"reason":"removed"/);
});

test("a crash is an exception, and then the end", options, async (t) => {
  const client = new Client(t);
  const stop = await client.stopAfter(client.debug({ program, args: ["crash"] }));
  assert.deepEqual(
    [stop.reason, (await client.exceptionInfoRequest(stop)).body.exceptionId],
    ["exception", "SIGSEGV"],
  );
  await Promise.all([once(client, "terminated"), client.continueRequest(stop)]);
});

for (const [where, location] of Object.entries({ here: {}, "through ssh": REMOTE })) {
  test(`arguments, variables and the folder arrive as they are, ${where}`, options, async (t) => {
    const odd = `it's "$HOME" \`id\`; *`;
    const cwd = path.join(SCRATCH, odd);
    mkdirSync(cwd, { recursive: true });
    const client = new Client(t, undefined, WITH_SSH);
    const args = ["-c", 'printf "<%s>" "$1" "$GREETING" "$PWD" "$2"', "sh", odd, ""];
    assert.equal(
      await client.exitAfter(
        client.debug({ ...location, program: "/bin/sh", args, cwd, env: { GREETING: odd } }),
      ),
      0,
    );
    await client.disconnect();
    assert.ok(client.output.includes(`<${odd}><${odd}><${cwd}><>`), client.output);
  });

  const endings: Record<string, (client: Client) => unknown> = {
    "the stop button": (client) => client.disconnect(),
    "a closed editor": (client) => client.adapter.stdin.end(),
    SIGTERM: (client) => client.adapter.kill("SIGTERM"),
    SIGKILL: (client) => client.adapter.kill("SIGKILL"),
  };
  for (const [ending, end] of Object.entries(endings)) {
    test(`after ${ending}, a job runs on and a launched program is gone, ${where}`, options, async (t) => {
      const job = background(t, [program, "echo"]);
      await job.waitFor("ready");
      for (const isRunning of [false, true]) {
        const client = new Client(t, undefined, WITH_SSH);
        const breakpoints = { [SOURCE]: [{ line: lineOf(SOURCE, "checkpoint(++total)") }] };
        const stop = await client.stopAfter(client.debug({ ...location, pid: job.child.pid }, breakpoints));
        assert.deepEqual([stop.reason, client.placed[0]?.verified], ["pause", true]);
        if (isRunning) {
          await client.continueRequest(stop);
        }
        await end(client);
        await client.family.allEnd();
        job.child.stdin.write("again\n");
        await job.waitFor("heard again");
        assert.match(readFileSync(`/proc/${job.child.pid}/status`, "utf8"), /TracerPid:\s0/);
      }
      const client = new Client(t, undefined, WITH_SSH);
      await client.debug({ ...location, program: "/bin/sleep", args: ["100"] });
      await end(client);
      await client.family.allEnd();
    });
  }
}

/** As on a busy machine, the server has ended and gdb's input is closed before gdb's exit is known. */
const lingeringGdb = script(
  "stand-in/lingering-gdb",
  `${GDBS[0] ?? ""} "$@" && exit; exec <&-; sleep 0.3; kill -KILL $$`,
);
const GDB_PROCESS = /^\S*gdb --interpreter=mi/;
for (const { name, victim, gdb = GDBS[0] } of [
  { name: "warpscope's server", victim: /warpscope serve/ },
  { name: "gdb", victim: GDB_PROCESS },
  { name: "gdb", victim: GDB_PROCESS, gdb: lingeringGdb },
]) {
  test(`the editor is told of the death of ${name}, in ${gdb}`, options, async (t) => {
    for (const isAsking of [false, true]) {
      const client = new Client(t);
      const stop = await client.stopAfter(client.debug({ file: DEMO.file, gdb }));
      const ended = Promise.race([once(client, "terminated"), once(client.adapter, "close")]);
      client.family.killOne(victim);
      if (isAsking) {
        await client.family.allEnd(victim);
        client.stackTraceRequest(stop).catch(() => undefined);
      }
      await ended;
      assert.deepEqual(client.output.match(/Debugging has stopped.*/g), [
        `Debugging has stopped. ${name} has ended by SIGKILL.`,
      ]);
      await client.disconnect();
    }
  });
}

test("a breakpoint is set while a job runs, and the job can be paused", options, async (t) => {
  const job = background(t, [program, "echo"]);
  await job.waitFor("ready");
  const client = new Client(t);
  let stop = await client.stopAfter(client.debug({ pid: job.child.pid }));
  await client.continueRequest(stop);
  stop = await client.stopAfter(client.pauseRequest(stop));
  assert.equal(stop.reason, "pause");
  await client.continueRequest(stop);
  await client.breakAt(SOURCE, [{ line: lineOf(SOURCE, "checkpoint(++total)") }]);
  stop = await client.stopAfter(Promise.resolve(job.child.stdin.write("hello\n")));
  assert.match((await client.variables(stop.top)).line?.value ?? "", /^"hello\\n/);
});

test("breakpoints are set right after a resume that gdb is slow to announce", options, async (t) => {
  const gdb = script("stand-in/slow-gdb", `${GDBS[0] ?? ""} "$@" | sed -u '/^\\*running/e sleep 0.2'`);
  const job = background(t, [program, "echo"]);
  await job.waitFor("ready");
  const client = new Client(t);
  await client.continueRequest(await client.stopAfter(client.debug({ pid: job.child.pid, gdb })));
  // Each change resumes the job again.
  for (const text of ["int term = square(i)", "checkpoint(++total)"]) {
    const [placed] = await client.breakAt(SOURCE, [{ line: lineOf(SOURCE, text) }]);
    assert.ok(placed?.verified, placed?.message);
  }
  const stop = await client.stopAfter(Promise.resolve(job.child.stdin.write("hello\n")));
  assert.equal(stop.reason, "breakpoint");
});

test("a recording on the other machine opens, with its source", options, async (t) => {
  const client = new Client(t, undefined, WITH_SSH);
  const start = await client.stopAfter(client.debug({ ...REMOTE, file: DEMO.file }));
  assert.match(start.top.source?.path ?? "", /\/remote-/);
  assert.equal(readFileSync(start.top.source?.path ?? "", "utf8"), readFileSync(DEMO.source, "utf8"));
  const again = new Client(t, undefined, WITH_SSH);
  const { top: next } = await again.stopAfter(again.debug({ ...REMOTE, file: DEMO.file }));
  assert.equal(next.source?.path, start.top.source?.path);
  await client.breakAt(DEMO.source, [{ line: lineOf(DEMO.source, "@odd"), condition: "me == 3" }]);
  const { top } = await client.stopAfter(client.continueRequest(start));
  assert.deepEqual([top.source?.path, await client.value(top, "value")], [DEMO.source, "73"]);
  await client.disconnect();
});

test("a source is built with the flags for debugging, and started", options, async (t) => {
  const nvcc = script(
    "stand-in/nvcc",
    `[ "$2 $3 $4" = "-g -G -arch=native" ] && cc -g "$1" "$5" "$6" -pthread -ldl`,
  );
  const client = new Client(t);
  assert.equal(await client.exitAfter(client.debug({ source: SOURCE, nvcc, args: ["exit", "9"] })), 9);
});

test("what cannot start says why, and leaves nothing behind", options, async (t) => {
  const cases: [Configuration, RegExp][] = [
    [{}, /Give one of "program"/],
    [
      { program, warpscope: "/nowhere/warpscope" },
      /Cannot find \/nowhere\/warpscope. Install it with `cargo install/,
    ],
    [{ program, gdb: "no-gdb" }, /Cannot find no-gdb.*warpscope.gdbPath/],
    [{ program: "/nowhere/{program}" }, /\/nowhere\/\{program\}/],
    [{ program, cwd: "/nowhere" }, /\/nowhere, which "cwd" names/],
    [{ file: DEMO.source }, /partition.cu: .*(dump|recording)/],
    [{ pid: 2 ** 23 }, /8388608/],
    [{ pid: "12 13" }, /"pid" must be the number/],
    [{ program, initCommands: ["nonsense"] }, /Undefined command: "nonsense"/],
    [
      { source: SOURCE, nvcc: script("stand-in/failing-nvcc", "echo 'k.cu(3): error' >&2; exit 1") },
      /k.cu\(3\): error/,
    ],
    [{ program, ssh: "unknown" }, /Could not resolve hostname unknown/],
    [{ program, ssh: "gpu-box", remoteWarpscope: "absent" }, /absent.*"remoteWarpscope"/],
  ];
  for (const [configuration, message] of cases) {
    const client = new Client(t, undefined, WITH_SSH);
    await assert.rejects(client.debug(configuration), message);
    await client.disconnect();
  }
});

test("the picker lists a process once it has loaded the driver", options, async (t) => {
  const command = [hostProgram("driver_user"), emptyDriver(), "wait", "load", "wait"] as const;
  const job = background(t, [...command]);
  const listed = async () =>
    (await cudaProcesses({ warpscope: WARPSCOPE })).find(({ pid }) => pid === job.child.pid);
  await job.waitFor("waiting");
  assert.equal(await listed(), undefined);
  job.child.stdin.write("end\n");
  await job.waitFor("waiting");
  assert.deepEqual((await listed())?.command, command);
});

test("a shell reads any quoted word as it was", () => {
  const alphabet = [..."'\"\\$`!*~ \n;&|(){}#aé"];
  let seed = 1;
  const next = () => (seed = (seed * 48271) % 0x7fffffff);
  const words = Array.from({ length: 300 }, () =>
    Array.from({ length: next() % 8 }, () => alphabet[next() % alphabet.length]).join(""),
  );
  const printed = execFileSync("sh", ["-c", `printf '%s\\0' ${words.map(quoteForShell).join(" ")}`], {
    encoding: "utf8",
  });
  assert.deepEqual(printed.split("\0").slice(0, -1), words);
});
