// Breakpoints on lines and functions. Unlike cdt-gdb-adapter's own, they wait for code that loads later, and
// a logpoint prints values for every lane without a stop that the editor sees.

import type { DebugProtocol } from "@vscode/debugprotocol";
import type { MIBreakpointInfo } from "cdt-gdb-adapter/dist/mi";

import { messageOf } from "../protocol";
import { type Gdb, isGpuCode, quote } from "./gdb";

export type Wish = DebugProtocol.SourceBreakpoint | DebugProtocol.FunctionBreakpoint;

/** Stands for a file, where breakpoints are on functions. */
export const FUNCTIONS = "";

function conditionOf(wish: Wish): string | undefined {
  const condition = wish.condition?.trim();
  if (!("logMessage" in wish && wish.logMessage)) {
    return condition;
  }
  if (wish.hitCondition) {
    throw new Error("A logpoint cannot have a hit count. Give it a condition instead.");
  }
  const log = `$_warpscope_log(${quote(wish.logMessage)})`;
  return condition ? `(${condition}) && ${log}` : log;
}

function hitFlags(hitCondition: string): string {
  const [, relation = "", count] = /^\s*(>=|>|==?)?\s*(\d{1,9})\s*$/.exec(hitCondition) ?? [];
  if (!count) {
    throw new Error(`A hit count looks like 5, >5 or >=5, not like ${hitCondition}.`);
  }
  const ignored = Math.max(Number(count) - (relation === ">" ? 0 : 1), 0);
  return `${relation.startsWith(">") ? "" : "-t "}-i ${ignored}`;
}

function insertion(file: string, wish: Wish): string {
  const condition = conditionOf(wish);
  const place =
    "line" in wish ? `--source ${quote(file)} --line ${wish.line}` : `--function ${quote(wish.name)}`;
  const flags = [condition && `-c ${quote(condition)}`, wish.hitCondition && hitFlags(wish.hitCondition)];
  return ["-break-insert -f", ...flags.filter(Boolean), place].join(" ");
}

/** It has no source, or the editor would move the breakpoint to gdb's spelling of the file. */
export function describe(breakpoint: MIBreakpointInfo): DebugProtocol.Breakpoint {
  const id = Number(breakpoint.number);
  if (breakpoint.pending) {
    return { id, verified: false, reason: "pending", message: "Its code has not been loaded." };
  }
  const locations = breakpoint.locations ?? [breakpoint];
  const line = (locations.find(({ addr }) => isGpuCode(addr)) ?? locations[0])?.line;
  return { id, verified: true, line: line ? Number(line) : undefined };
}

export class Breakpoints {
  /** For each file, by the command that made them. */
  private readonly placed = new Map<string, Map<string, DebugProtocol.Breakpoint>>();

  /** Those that stay keep their counts of hits. */
  async replace(
    gdb: Gdb,
    file: string,
    gdbsName: string,
    wishes: Wish[],
  ): Promise<DebugProtocol.Breakpoint[]> {
    const before = this.placed.get(file) ?? new Map<string, DebugProtocol.Breakpoint>();
    const after = new Map<string, DebugProtocol.Breakpoint>();
    const results: DebugProtocol.Breakpoint[] = [];
    for (const wish of wishes) {
      try {
        const command = insertion(gdbsName, wish);
        const known = after.get(command) ?? before.get(command);
        const result = known ?? describe((await gdb.sendCommand<{ bkpt: MIBreakpointInfo }>(command)).bkpt);
        after.set(command, result);
        results.push(result);
      } catch (error) {
        results.push({ verified: false, reason: "failed", message: messageOf(error) });
      }
    }
    this.placed.set(file, after);
    for (const [command, { id }] of before) {
      if (!after.has(command)) {
        await gdb.sendCommand(`-break-delete ${String(id)}`);
      }
    }
    return results;
  }

  /** Takes in gdb's news of a breakpoint. Returns whether it is one of these and has changed. */
  update(now: DebugProtocol.Breakpoint): boolean {
    for (const ofFile of this.placed.values()) {
      for (const [command, { id, verified, line }] of ofFile) {
        if (id === now.id && (verified !== now.verified || line !== now.line)) {
          ofFile.set(command, now);
          return true;
        }
      }
    }
    return false;
  }
}
