// One walk through a recording and one through a dump, with our adapter and with gdb's own.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import path from "node:path";
import { test, type TestContext } from "node:test";

import { quoteForShell } from "../src/programs";
import {
  type Breakpoints,
  Client,
  DEMO,
  GDBS,
  lineOf,
  type Stop,
  TIME_LIMIT,
  WARPSCOPE,
  WORKLOADS,
} from "./client";

interface Driver {
  open(t: TestContext, file: string, breakpoints?: Breakpoints): Promise<[Client, Stop]>;
  stepBack(client: Client, from: Stop): Promise<unknown>;
  focus(client: Client, from: Stop, coordinates: string): Promise<Stop>;
}

const ours = (gdb: string): Driver => ({
  async open(t, file, breakpoints) {
    const client = new Client(t);
    return [client, await client.stopAfter(client.debug({ file, gdb }, breakpoints))];
  },
  stepBack: (client, from) => client.stepBackRequest(from),
  focus: (client, from, coordinates) => client.stopAfter(client.ask(`cuda ${coordinates}`, from.threadId)),
});

/** As docs/editors.md sets it up. It has no request for stepping back or for a new thread, so those are typed. */
const gdbsOwn = (gdb: string): Driver => ({
  async open(t, file, breakpoints) {
    const load = "python import subprocess; exec(subprocess.check_output(['warpscope', 'gdb-script']))";
    const PATH = `${path.dirname(WARPSCOPE)}:${process.env.PATH}`;
    const client = new Client(t, [gdb, "-q", "-i", "dap", "-d", WORKLOADS, "-iex", load], { PATH });
    return [
      client,
      await client.stopAfter(
        client.begin("attach", { target: `| warpscope serve ${quoteForShell(file)}` }, breakpoints),
      ),
    ];
  },
  stepBack: (client, from) => client.value(from.top, "reverse-next", "repl"),
  focus: (client, from, coordinates) =>
    client.stopAfter(client.value(from.top, `cuda ${coordinates}`, "repl")),
});

const version = (gdb: string) =>
  Number(/(\d+)\.\d+\S*$/m.exec(execFileSync(gdb, ["--version"], { encoding: "utf8" }))?.[1]);
const newGdb = GDBS.find((gdb) => version(gdb) >= 18);
const drivers: [string, Driver | undefined][] = [
  ...GDBS.map((gdb): [string, Driver] => [`our adapter on gdb ${version(gdb)}`, ours(gdb)]),
  ["gdb 18's own adapter", newGdb ? gdbsOwn(newGdb) : undefined],
];
const names = (stop: Stop) => stop.frames.map(({ name }) => name.replace(/\(.*/, ""));

for (const [name, driver] of drivers) {
  const options = { timeout: TIME_LIMIT, skip: !driver && "needs gdb 18" };

  test(`a recording through ${name}`, options, async (t) => {
    assert.ok(driver);
    const odd = lineOf(DEMO.source, "@odd");
    const [client, start] = await driver.open(t, DEMO.file);
    const [placed] = await client.breakAt(start.top.source?.path ?? "", [
      { line: odd - 1, condition: "me == 3" },
    ]);
    assert.deepEqual([placed?.verified, placed?.line], [true, odd - 1]);

    const hit = await client.stopAfter(client.continueRequest(start));
    assert.deepEqual(
      [hit.reason, hit.top.line, names(hit)],
      ["breakpoint", odd - 1, ["partition", "<kernel launch>"]],
    );
    assert.match(hit.thread, /block \(0,0,0\) thread \(3,0,0\)/);
    assert.equal((await client.variables(hit.top)).value?.value, "73");

    // Four numbers are even, and one odd number comes before this one.
    const stepped = await client.stopAfter(client.nextRequest(hit));
    assert.deepEqual([stepped.reason, stepped.top.line], ["step", odd]);
    assert.equal((await client.variables(stepped.top)).slot?.value, "4");
    const back = await client.stopAfter(driver.stepBack(client, stepped));
    assert.equal(back.top.line, odd - 1);

    const other = await driver.focus(client, back, "thread 5");
    assert.match(other.thread, /thread \(5,0,0\)/);
    assert.equal((await client.variables(other.top)).value?.value, "45");
    await client.disconnect();
  });

  test(`a dump through ${name}`, options, async (t) => {
    assert.ok(driver);
    const source = path.join(WORKLOADS, "fault.cu");
    const [client, stop] = await driver.open(t, path.resolve("tests/dumps/fault-wild.nvcudmp.gz"));
    assert.match(stop.thread, /block \(2,0,0\)/);
    assert.equal((await client.breakAt(source, [{ line: lineOf(source, "@put") }]))[0]?.verified, true);
    assert.deepEqual(
      [stop.top.source?.path, names(stop).slice(-2)],
      [source, ["scatter", "<kernel launch>"]],
    );

    const other = await driver.focus(client, stop, "block 2 thread 40");
    assert.match(other.thread, /block \(2,0,0\) thread \(40,0,0\)/);
    assert.equal((await client.variables(other.top)).n?.value, "256");
    assert.equal(await client.value(other.top, "counts[37]"), String((2 * 64 + 37) * 10));
    await client.disconnect();
  });
}
