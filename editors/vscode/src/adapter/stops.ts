// Tells the editor of each stop, and of its reason.

import { BreakpointEvent, Event, ExitedEvent, TerminatedEvent } from "@vscode/debugadapter";
import type { DebugProtocol } from "@vscode/debugprotocol";

import { messageOf, sentence } from "../protocol";
import { isGpuCode } from "./gdb";
import { Inspection } from "./inspection";
import { Watchpoints } from "./watchpoints";

/** gdb's `*stopped` record. */
interface Stop {
  reason?: string;
  "thread-id"?: string;
  "signal-name"?: string;
  "signal-meaning"?: string;
  "exit-code"?: string;
  bkptno?: string;
  wpt?: { number: string };
  "hw-rwpt"?: { number: string };
  "hw-awpt"?: { number: string };
  frame?: { addr?: string };
}

export type Cause = Pick<DebugProtocol.StoppedEvent["body"], "reason" | "description" | "hitBreakpointIds">;

/** The editor's reason for each of the server's words. */
const SERVERS_REASONS: Record<string, string> = {
  edge: "step",
  exit: "step",
  launch: "entry",
  trap: "breakpoint",
  failure: "exception",
};

export abstract class Stops extends Inspection {
  protected readonly watchpoints = new Watchpoints();
  /** What the editor was told last. */
  private shown?: { threadId: number; cause: Cause };
  /** Of the latest stop that was no GPU fault. */
  private exception = { exceptionId: "", description: "" };
  private report?: Promise<string>;
  /** What a watchpoint that gdb has deleted since the last resume was on. */
  private lostValue?: string;

  protected noteDeletion(id: number): void {
    const expression = this.watchpoints.forget(id);
    if (expression) {
      this.lostValue = expression;
      this.sendEvent(new BreakpointEvent("removed", { id, verified: false }));
    }
  }

  /** gdb answers `^running` before it says `*running`. In between, cdt-gdb-adapter would not pause for a breakpoint. */
  protected override handleGDBResult(resultClass: string, data: unknown): void {
    super.handleGDBResult(resultClass, data);
    if (resultClass === "running") {
      for (const thread of this.threads) {
        thread.running = this.isRunning = true;
      }
    }
  }

  /** While it pauses to change a breakpoint, cdt-gdb-adapter would take a fault for its own interrupt, and go on. */
  protected override handleGDBAsync(resultClass: string, stop: Stop): void {
    if (resultClass === "running") {
      this.lostValue = undefined;
    }
    const isForeign = stop.reason === "signal-received" && stop["signal-name"] !== "SIGINT";
    super.handleGDBAsync(resultClass, isForeign ? { ...stop, reason: "foreign-signal" } : stop);
  }

  protected override handleGDBStopped(stop: Stop): void {
    if (stop.reason === "exited-signalled") {
      this.print(
        `The program was ended by ${stop["signal-name"]}. The Debug Console has more.\n`,
        "important",
      );
    } else if (stop.reason?.startsWith("exited")) {
      this.sendEvent(new ExitedEvent(parseInt(stop["exit-code"] ?? "0", 8)));
    } else {
      this.reportStop(stop).catch((error: unknown) => {
        this.print(`${messageOf(error)}\n`, "stderr");
        super.sendStoppedEvent("pause", Number(stop["thread-id"] ?? 1), true);
      });
      return;
    }
    this.sendEvent(new TerminatedEvent());
  }

  /** cdt-gdb-adapter calls this when gdb has failed to resume, and would move to the first thread. */
  protected override sendStoppedEvent(_reason: string, threadId: number): void {
    const cause = { reason: "pause", description: "Cannot go on: see the Debug Console" };
    this.showStop(this.shown?.threadId ?? threadId, cause).catch(() => undefined);
  }

  private async reportStop(stop: Stop): Promise<void> {
    const threadId = stop["thread-id"] ? Number(stop["thread-id"]) : await this.gdb.selectedThread();
    const signal = stop["signal-name"] ?? "0";
    // A dump, which refuses to run, stays at its fault.
    if (this.situation.kind === "live" || this.situation.kind === "recording") {
      this.faultedThread = undefined;
    }
    if (["0", "SIGINT", "SIGTRAP"].includes(signal)) {
      await this.showStop(threadId, await this.causeOf(stop, threadId));
      return;
    }
    this.exception = { exceptionId: signal, description: stop["signal-meaning"] ?? "" };
    if (isGpuCode(stop.frame?.addr)) {
      await this.updateSituation();
      this.noteFault(threadId);
    }
    await this.showStop(threadId, { reason: "exception" });
  }

  private async causeOf(stop: Stop, threadId: number): Promise<Cause> {
    const watchpoint = stop.wpt ?? stop["hw-rwpt"] ?? stop["hw-awpt"];
    if (stop.bkptno) {
      return { reason: "breakpoint", hitBreakpointIds: [Number(stop.bkptno)] };
    }
    if (watchpoint) {
      return { reason: "data breakpoint", hitBreakpointIds: [Number(watchpoint.number)] };
    }
    const [, word = "", text] = /^(\w+) (.*)/s.exec((await this.gdb.ask("why-stopped", threadId)).text) ?? [];
    // By now gdb has said so if it has given up a watchpoint, for which it may name no reason.
    if (this.lostValue) {
      return { reason: "data breakpoint", description: `${this.lostValue} has no value here` };
    }
    if (!text) {
      const isStep = ["end-stepping-range", "function-finished", "location-reached"].includes(
        stop.reason ?? "",
      );
      return { reason: isStep ? "step" : "pause" };
    }
    if (word === "failure") {
      this.exception = { exceptionId: "CUDA", description: sentence(text) };
    }
    return { reason: SERVERS_REASONS[word] ?? "pause", description: sentence(text) };
  }

  protected noteFault(threadId: number): void {
    this.faultedThread = this.situation.fault ? threadId : undefined;
    this.report = undefined;
  }

  /** It also goes to the console, since the editor shows an exception only at the one frame. */
  private reportOfFault(threadId: number): Promise<string> {
    return (this.report ??= this.gdb.ask("info cuda report", threadId).then(({ text }) => {
      this.print(text);
      return text.trim();
    }));
  }

  /** A stop is also the only way to make an editor select a thread. */
  protected async showStop(threadId: number, cause: Cause): Promise<void> {
    await this.gdb.forgetVariables();
    this.frameHandles.reset();
    this.variableHandles.reset();
    await this.prepareStack(threadId);
    this.shown = { threadId, cause };
    const fault = this.faultOf(threadId);
    if (fault) {
      await this.reportOfFault(threadId).catch(() => undefined);
    }
    const shownCause = fault ? { reason: "exception", text: fault.summary } : cause;
    this.sendEvent(new Event("stopped", { ...shownCause, threadId, allThreadsStopped: true }));
  }

  protected async showStopAgain(): Promise<void> {
    if (this.shown && !this.isRunning) {
      await this.showStop(this.shown.threadId, this.shown.cause);
    }
  }

  protected override exceptionInfoRequest(
    response: DebugProtocol.ExceptionInfoResponse,
    { threadId }: DebugProtocol.ExceptionInfoArguments,
  ): void {
    void this.answer(response, async (): Promise<DebugProtocol.ExceptionInfoResponse["body"]> => {
      const fault = this.faultOf(threadId);
      const ofFault = fault && {
        exceptionId: fault.exception,
        description: await this.reportOfFault(threadId),
      };
      return { ...(ofFault ?? this.exception), breakMode: "always" };
    });
  }
}
