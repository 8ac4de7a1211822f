// Drives a debug adapter as an editor does. Tests run in the repository's root.

import assert from "node:assert/strict";
import { type ChildProcessWithoutNullStreams, execFileSync, spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import path from "node:path";
import { createInterface } from "node:readline";
import type { TestContext } from "node:test";
import { setTimeout } from "node:timers/promises";

import { DebugClient } from "@vscode/debugadapter-testsupport";
import type { DebugProtocol } from "@vscode/debugprotocol";

import type { CommandLine } from "../src/programs";
import { COMMAND_REQUEST, type Configuration } from "../src/protocol";

export const WARPSCOPE = path.resolve(process.env.WARPSCOPE_TEST_BINARY ?? "target/debug/warpscope");
export const GDBS = (process.env.WARPSCOPE_TEST_GDBS ?? "gdb").split(":");
export const WORKLOADS = path.resolve("tests/workloads");
export const DEMO = { file: path.resolve("demo/partition.warps"), source: path.resolve("demo/partition.cu") };
/** Ends a test that hangs. No test waits for it. */
export const TIME_LIMIT = 60_000;

/** Test files run at the same time, so each has its own. */
export const SCRATCH = path.resolve("target/test-files/editor", path.basename(__filename, ".test.js"));
mkdirSync(SCRATCH, { recursive: true });

/** The number of the first line that holds `text`. */
export function lineOf(file: string, text: string): number {
  const line =
    readFileSync(file, "utf8")
      .split("\n")
      .findIndex((line) => line.includes(text)) + 1;
  assert.ok(line, `no ${text} in ${file}`);
  return line;
}

/** Finds every process that descends from one with `env`, whoever has adopted it since. */
export class Family {
  private readonly mark = randomUUID();
  readonly env = {
    ...process.env,
    WARPSCOPE_TEST_FAMILY: this.mark,
    XDG_CACHE_HOME: path.join(SCRATCH, "cache"),
  };

  members(): { pid: number; command: string }[] {
    return readdirSync("/proc").flatMap((pid) => {
      try {
        const isMember = Number(pid) && readFileSync(`/proc/${pid}/environ`, "utf8").includes(this.mark);
        return isMember
          ? [
              {
                pid: Number(pid),
                command: readFileSync(`/proc/${pid}/cmdline`, "utf8").replaceAll("\0", " "),
              },
            ]
          : [];
      } catch {
        return [];
      }
    });
  }

  async anyStarts(pattern: RegExp): Promise<void> {
    while (!this.members().some(({ command }) => pattern.test(command))) {
      await setTimeout(50, undefined, { ref: false });
    }
  }

  /** Only a parent is told of a process's end, so this has to poll. */
  async allEnd(pattern = /./): Promise<void> {
    const left = () => this.members().filter(({ command }) => pattern.test(command));
    for (let tries = 0; left().length > 0 && tries < 300; tries++) {
      await setTimeout(50);
    }
    assert.deepEqual(left(), []);
  }

  killOne(pattern: RegExp): void {
    const victim = this.members().find(({ command }) => pattern.test(command));
    assert.ok(victim, `no process matches ${pattern}`);
    process.kill(victim.pid, "SIGKILL");
  }

  kill(): void {
    for (const { pid } of this.members()) {
      try {
        process.kill(pid, "SIGKILL");
      } catch {
        // It has ended with another.
      }
    }
  }
}

/** A program that runs beside a test, and is killed with it. */
export function background(t: TestContext, [program, ...args]: CommandLine, env = process.env) {
  const child = spawn(program, args, { env, stdio: ["pipe", "pipe", "inherit"] });
  t.after(() => child.kill("SIGKILL"));
  const lines: AsyncIterator<string> = createInterface(child.stdout)[Symbol.asyncIterator]();
  const waitFor = async (text: string): Promise<string> => {
    for (let line = await lines.next(); !line.done; line = await lines.next()) {
      if (line.value.includes(text)) {
        return line.value;
      }
    }
    assert.fail(`${program} ended without printing ${text}`);
  };
  return { child, waitFor };
}

export interface Stop {
  reason: string;
  text?: string;
  description?: string;
  threadId: number;
  thread: string;
  frames: DebugProtocol.StackFrame[];
  top: DebugProtocol.StackFrame;
}

export type Breakpoints = Record<string, DebugProtocol.SourceBreakpoint[]>;

export class Client extends DebugClient {
  readonly family = new Family();
  readonly adapter: ChildProcessWithoutNullStreams;
  output = "";
  capabilities: DebugProtocol.Capabilities = {};
  placed: DebugProtocol.Breakpoint[] = [];

  constructor(
    t: TestContext,
    [program, ...args]: CommandLine = [process.execPath, path.join(__dirname, "adapter.js")],
    env = {},
  ) {
    super(program, "", "warpscope");
    this.adapter = spawn(program, args, { env: { ...this.family.env, ...env } });
    this.adapter.stderr.pipe(process.stderr);
    this.connect(this.adapter.stdout, this.adapter.stdin);
    this.on("output", ({ body }: DebugProtocol.OutputEvent) => {
      this.output += body.output;
      if (process.env.WARPSCOPE_TEST_VERBOSE) {
        process.stderr.write(body.output);
      }
    });
    this.on("capabilities", ({ body }: DebugProtocol.CapabilitiesEvent) =>
      Object.assign(this.capabilities, body.capabilities),
    );
    t.after(() => this.family.kill());
  }

  /** Goes through an editor's opening sequence. */
  async begin(request: "launch" | "attach", args: object, breakpoints: Breakpoints = {}): Promise<void> {
    const initialized = once(this, "initialized");
    this.capabilities = (await this.initializeRequest()).body ?? {};
    const started = this.send(request, args);
    await Promise.race([initialized, started.then(() => initialized)]);
    for (const [file, ofFile] of Object.entries(breakpoints)) {
      this.placed.push(...(await this.breakAt(file, ofFile)));
    }
    await Promise.all([started, this.configurationDoneRequest()]);
  }

  debug(configuration: Configuration, breakpoints?: Breakpoints): Promise<void> {
    const defaults = {
      warpscope: WARPSCOPE,
      gdb: GDBS[0],
      sourceFolders: [WORKLOADS],
      logFile: process.env.WARPSCOPE_TEST_LOG,
    };
    return this.begin(
      "pid" in configuration ? "attach" : "launch",
      { ...defaults, ...configuration },
      breakpoints,
    );
  }

  async breakAt(
    file: string,
    breakpoints: DebugProtocol.SourceBreakpoint[],
  ): Promise<DebugProtocol.Breakpoint[]> {
    return (await this.setBreakpointsRequest({ source: { path: file }, breakpoints })).body.breakpoints;
  }

  /** Waits for the stop that a request, which has just been sent, leads to. */
  async stopAfter(request: Promise<unknown>): Promise<Stop> {
    const done = new AbortController();
    const ended = once(this, "terminated", done).then(() =>
      assert.fail(`it ended instead of stopping:\n${this.output}`),
    );
    const [events] = await Promise.race([Promise.all([once(this, "stopped"), request]), ended]).finally(() =>
      done.abort(),
    );
    const { reason, text, description, threadId = 0 } = (events[0] as DebugProtocol.StoppedEvent).body;
    return { reason, text, description, ...(await this.look(threadId)) };
  }

  async look(threadId: number): Promise<Omit<Stop, "reason">> {
    const thread = (await this.threadsRequest()).body.threads.find(({ id }) => id === threadId)?.name ?? "";
    const frames = (await this.stackTraceRequest({ threadId })).body.stackFrames;
    assert.ok(frames[0]);
    return { threadId, thread, frames, top: frames[0] };
  }

  /** The exit status that a request leads to. */
  async exitAfter(request: Promise<unknown>): Promise<number> {
    const [events] = await Promise.all([once(this, "exited"), once(this, "terminated"), request]);
    return (events[0] as DebugProtocol.ExitedEvent).body.exitCode;
  }

  async children({
    variablesReference,
  }: {
    variablesReference: number;
  }): Promise<Record<string, DebugProtocol.Variable>> {
    const { variables } = (await this.variablesRequest({ variablesReference })).body;
    return Object.fromEntries(variables.map((variable) => [variable.name, variable]));
  }

  async variables(
    frame: DebugProtocol.StackFrame,
    scopeName = /^(Locals|Arguments)/,
  ): Promise<Record<string, DebugProtocol.Variable>> {
    const scopes = (await this.scopesRequest({ frameId: frame.id })).body.scopes.filter(({ name }) =>
      scopeName.test(name),
    );
    return Object.assign({}, ...(await Promise.all(scopes.map((scope) => this.children(scope))))) as Record<
      string,
      DebugProtocol.Variable
    >;
  }

  async value(frame: DebugProtocol.StackFrame, expression: string, context = "watch"): Promise<string> {
    return (await this.evaluateRequest({ expression, frameId: frame.id, context })).body.result;
  }

  /** What the editor is offered for a variable of a frame. */
  async offerFor(frame: DebugProtocol.StackFrame, name: string) {
    const [locals] = (await this.scopesRequest({ frameId: frame.id })).body.scopes;
    return (await this.dataBreakpointInfoRequest({ name, variablesReference: locals?.variablesReference }))
      .body;
  }

  async ask(command: string, threadId?: number, frameId?: number): Promise<string> {
    const { body } = (await this.customRequest(COMMAND_REQUEST, { command, threadId, frameId })) as {
      body: { text: string };
    };
    return body.text;
  }

  /** Also checks that nothing is left running. */
  async disconnect(): Promise<void> {
    await this.disconnectRequest({});
    this.adapter.stdin.end();
    await this.family.allEnd();
  }
}

/** Builds one of tests/programs, which need no CUDA. */
export function hostProgram(source: string, name = source, ...flags: string[]): string {
  const program = path.join(SCRATCH, name);
  execFileSync("cc", [
    "-g",
    "-pthread",
    path.resolve(`tests/programs/${source}.c`),
    "-o",
    program,
    "-ldl",
    ...flags,
  ]);
  return program;
}

/** A library that has nothing of the driver but its name. */
export function emptyDriver(): string {
  return hostProgram("plugin", "libcuda.so.1", "-shared", "-fPIC");
}

export function unpackedDump(name: string): string {
  const dump = path.join(SCRATCH, `${name}.nvcudmp`);
  writeFileSync(dump, execFileSync("xz", ["-dc", `tests/dumps/${name}.nvcudmp.xz`], { maxBuffer: 1 << 28 }));
  return dump;
}
