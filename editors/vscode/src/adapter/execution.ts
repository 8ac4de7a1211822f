// Breakpoints, moving in both directions, and stops.

import { BreakpointEvent, ExitedEvent, StoppedEvent, TerminatedEvent } from "@vscode/debugadapter";
import type { DebugProtocol } from "@vscode/debugprotocol";
import type { MIBreakpointInfo } from "cdt-gdb-adapter/dist/mi";

import { messageOf } from "../protocol";
import { Breakpoints, describe, FUNCTIONS, type Wish } from "./breakpoints";
import { isGpuCode } from "./gdb";
import { Inspection } from "./inspection";

/** gdb's `*stopped` record. */
interface Stop {
  reason?: string;
  "thread-id"?: string;
  "signal-name"?: string;
  "signal-meaning"?: string;
  "exit-code"?: string;
  bkptno?: string;
  frame?: { addr?: string };
}

/** For each of gdb's reasons, the editor's and a description. */
const REASONS: Record<string, [string, string?]> = {
  "breakpoint-hit": ["breakpoint"],
  "end-stepping-range": ["step"],
  "function-finished": ["step"],
  "watchpoint-trigger": ["data breakpoint"],
  "no-history": ["step", "Paused at the edge of the recording"],
};

export abstract class Execution extends Inspection {
  private readonly breakpoints = new Breakpoints();
  private lastChange: Promise<unknown> = Promise.resolve();
  /** That of the latest stop. */
  private signal = { name: "", meaning: "" };

  protected override setBreakPointsRequest(
    response: DebugProtocol.SetBreakpointsResponse,
    { source, breakpoints = [] }: DebugProtocol.SetBreakpointsArguments,
  ): Promise<void> {
    return this.answer(response, () =>
      this.replaceBreakpoints(source.path ?? source.name ?? "?", breakpoints),
    );
  }

  protected override setFunctionBreakPointsRequest(
    response: DebugProtocol.SetFunctionBreakpointsResponse,
    { breakpoints }: DebugProtocol.SetFunctionBreakpointsArguments,
  ): Promise<void> {
    return this.answer(response, () => this.replaceBreakpoints(FUNCTIONS, breakpoints));
  }

  /** One change at a time, because each starts from what the last has left. */
  private replaceBreakpoints(
    file: string,
    wishes: Wish[],
  ): Promise<{ breakpoints: DebugProtocol.Breakpoint[] }> {
    const change = async (): Promise<{ breakpoints: DebugProtocol.Breakpoint[] }> => {
      await this.pauseIfNeeded();
      try {
        const name = file === FUNCTIONS ? file : await this.sources.forGdb(file);
        return { breakpoints: await this.breakpoints.replace(this.gdb, file, name, wishes) };
      } finally {
        await this.continueIfNeeded();
      }
    };
    return (this.lastChange = this.lastChange.then(change, change));
  }

  /** cdt-gdb-adapter would have the editor forget a breakpoint whose hit count is used up. */
  protected override handleGDBNotify(
    notifyClass: string,
    data: { id?: string; bkpt?: MIBreakpointInfo },
  ): void {
    if (notifyClass === "breakpoint-modified" && data.bkpt) {
      this.showChange(describe(data.bkpt));
    } else if (notifyClass === "breakpoint-deleted") {
      this.showChange({
        id: Number(data.id),
        verified: false,
        message: "It is used up, or was deleted in gdb.",
      });
    } else if (notifyClass.startsWith("thread-")) {
      super.handleGDBNotify(notifyClass, data);
    }
  }

  private showChange(breakpoint: DebugProtocol.Breakpoint): void {
    if (this.breakpoints.update(breakpoint)) {
      this.sendEvent(new BreakpointEvent("changed", breakpoint));
    }
  }

  /** These MI commands pass by the hooks that tell the server which lane is meant. */
  private async move(command: string, threadId: number): Promise<undefined> {
    await this.gdb.console("warpscope-before-move", threadId);
    await this.gdb.sendCommand(command.replace(/^\S+/, `$& --thread ${threadId}`));
  }

  protected override continueRequest(
    response: DebugProtocol.ContinueResponse,
    { threadId }: DebugProtocol.ContinueArguments,
  ): Promise<void> {
    return this.answer(response, () =>
      this.move("-exec-continue", threadId).then(() => ({ allThreadsContinued: true })),
    );
  }

  protected override reverseContinueRequest(
    response: DebugProtocol.ReverseContinueResponse,
    { threadId }: DebugProtocol.ReverseContinueArguments,
  ): void {
    void this.answer(response, () => this.move("-exec-continue --reverse", threadId));
  }

  protected override stepBackRequest(
    response: DebugProtocol.StepBackResponse,
    { threadId, granularity }: DebugProtocol.StepBackArguments,
  ): void {
    const command = granularity === "instruction" ? "-exec-next-instruction" : "-exec-next";
    void this.answer(response, () => this.move(`${command} --reverse`, threadId));
  }

  /** While it pauses to change a breakpoint, cdt-gdb-adapter would take a fault for its own interrupt, and go on. */
  protected override handleGDBAsync(resultClass: string, stop: Stop): void {
    const isForeign = stop.reason === "signal-received" && stop["signal-name"] !== "SIGINT";
    super.handleGDBAsync(resultClass, isForeign ? { ...stop, reason: "foreign-signal" } : stop);
  }

  protected override handleGDBStopped(stop: Stop): void {
    if (stop.reason?.startsWith("exited")) {
      if (stop.reason !== "exited-signalled") {
        this.sendEvent(new ExitedEvent(parseInt(stop["exit-code"] ?? "0", 8)));
      }
      this.sendEvent(new TerminatedEvent());
      return;
    }
    this.reportStop(stop).catch((error: unknown) => {
      this.print(`${messageOf(error)}\n`, "stderr");
      this.sendStoppedEvent("pause", Number(stop["thread-id"] ?? 1), true);
    });
  }

  private async reportStop(stop: Stop): Promise<void> {
    const threadId = stop["thread-id"] ? Number(stop["thread-id"]) : await this.gdb.selectedThread();
    this.signal = { name: stop["signal-name"] ?? "0", meaning: stop["signal-meaning"] ?? "" };
    const isSignal = !["0", "SIGINT", "SIGTRAP"].includes(this.signal.name);
    // A dump, which refuses to run, stays at its fault.
    if (this.situation.kind !== "dump") {
      this.faultedThread = undefined;
    }
    if (isSignal && isGpuCode(stop.frame?.addr)) {
      await this.updateSituation();
      this.faultedThread = threadId;
    }
    // gdb 13 gives no reason at a recording's edge.
    const cause = stop.reason ?? (this.situation.kind === "recording" ? "no-history" : "");
    const [reason, description] = isSignal ? ["exception"] : (REASONS[cause] ?? ["pause"]);
    await this.showStop(threadId, reason, description, stop.bkptno ? [Number(stop.bkptno)] : undefined);
  }

  /** A stop is also the only way to make an editor select a thread. */
  protected async showStop(
    threadId: number,
    reason: string,
    description?: string,
    hitBreakpointIds?: number[],
  ): Promise<void> {
    await this.gdb.forgetVariables();
    this.frameHandles.reset();
    this.variableHandles.reset();
    await this.prepareStack(threadId);
    const fault = threadId === this.faultedThread ? this.situation.fault : null;
    const event: DebugProtocol.StoppedEvent = new StoppedEvent(
      fault ? "exception" : reason,
      threadId,
      fault?.summary,
    );
    this.sendEvent({
      ...event,
      body: { ...event.body, description, hitBreakpointIds, allThreadsStopped: true },
    });
  }

  protected override exceptionInfoRequest(
    response: DebugProtocol.ExceptionInfoResponse,
    { threadId }: DebugProtocol.ExceptionInfoArguments,
  ): void {
    void this.answer(response, async (): Promise<DebugProtocol.ExceptionInfoResponse["body"]> => {
      const fault = threadId === this.faultedThread ? this.situation.fault : null;
      if (!fault) {
        return { exceptionId: this.signal.name, description: this.signal.meaning, breakMode: "always" };
      }
      const { text } = await this.gdb.ask("info cuda report", threadId);
      return { exceptionId: fault.exception, description: text.trim(), breakMode: "always" };
    });
  }
}
