// The user's gdb, with warpscope's script in it.

import { writeFile } from "node:fs/promises";
import path from "node:path";

import { GDBFileSystemProcessManager } from "cdt-gdb-adapter/dist/desktop/processManagers/GDBFileSystemProcessManager";
import { GDBBackend } from "cdt-gdb-adapter/dist/gdb/GDBBackend";
import type { IStdioProcess } from "cdt-gdb-adapter/dist/types/gdb";
import type { FrameReference } from "cdt-gdb-adapter/dist/types/session";
import { VarManager, type VarObjType } from "cdt-gdb-adapter/dist/varManager";

import { find, outputOf } from "../programs";
import { type Configuration, messageOf } from "../protocol";

/** As a string of C, which MI and gdb's expressions both read. */
export function quote(text: string): string {
  return `"${text.replace(/["\\]/g, "\\$&").replaceAll("\n", "\\n").replaceAll("\r", "\\r")}"`;
}

export function inFrame({ threadId, frameId }: FrameReference): string {
  return `--thread ${threadId} --frame ${frameId}`;
}

/** The server's addresses for GPU code start here, above any of the host's. */
export const GPU_CODE = 0xc0de_0000_0000n;

export function isGpuCode(address = ""): boolean {
  return /^0x0*[\da-f]{12}$/i.test(address) && BigInt(address) >= GPU_CODE;
}

/** Quits at once in any state. The server then detaches from a job, or ends a program that it launched. */
export class GdbProcess extends GDBFileSystemProcessManager {
  override async start(...args: Parameters<GDBFileSystemProcessManager["start"]>): Promise<IStdioProcess> {
    const gdb = await super.start(...args);
    // A command to a gdb that has gone fails, and says so to its sender.
    gdb.stdin?.on("error", () => undefined);
    return gdb;
  }

  override stop(): Promise<void> {
    this.proc?.kill("SIGKILL");
    return Promise.resolve();
  }
}

/**
 * cdt-gdb-adapter would take the variables that it has met in a frame for all that there are, and so miss those of a
 * block entered later. Without `getVars`, it asks gdb each time.
 */
class Varobjs extends VarManager {
  override getVars(): undefined {
    return undefined;
  }

  override getVar(
    frame: FrameReference | undefined,
    depth: number,
    expression: string,
  ): VarObjType | undefined {
    return super.getVars(frame, depth)?.find((varobj) => varobj.expression === expression);
  }

  override getVarByName(
    frame: FrameReference | undefined,
    depth: number,
    name: string,
  ): VarObjType | undefined {
    return super.getVars(frame, depth)?.find((varobj) => varobj.varname === name);
  }

  takeAll(): string[] {
    const names = [...this.variableMap.values()].flat().map((varobj) => varobj.varname);
    this.variableMap.clear();
    return names;
  }
}

/** gdb is not told of the source folders, since it would then hide where a file was compiled. */
const MISSING_SOURCE = /^(warning: )?\d+\t(in \S.*|.*: No such file or directory\.?)\n?$/;

export class Gdb extends GDBBackend {
  protected override varMgr: Varobjs = new Varobjs(this);

  /** Until it is connected, what gdb says beside warnings is about the adapter's own doings. */
  isQuiet = true;

  override emit(event: string, ...args: unknown[]): boolean {
    const isNoise = (this.isQuiet && args[1] === "stdout") || MISSING_SOURCE.test(String(args[0]));
    return !(event === "consoleStreamOutput" && isNoise) && super.emit(event, ...args);
  }

  /** A gdb that is dying has not exited yet, but it no longer answers. */
  isAlive(): Promise<boolean> {
    return this.sendCommand("-list-features").then(
      () => true,
      () => false,
    );
  }

  async forgetVariables(): Promise<void> {
    await Promise.allSettled(this.varMgr.takeAll().map((name) => this.sendCommand(`-var-delete ${name}`)));
  }

  async console(command: string, threadId?: number): Promise<void> {
    await this.sendCommand(`-interpreter-exec ${onThread(threadId)} console ${quote(command)}`);
  }

  /** Runs a command in the server. `thread` is set if it has moved the focus. */
  async ask(command: string, where?: number | FrameReference): Promise<{ text: string; thread?: number }> {
    const request = `-warpscope ${typeof where === "object" ? inFrame(where) : onThread(where)} ${quote(command)}`;
    const { text, thread } = await this.sendCommand<{ text: string; thread: string }>(request).catch(
      (error: unknown) => {
        throw new Error(messageOf(error).replace(/^Error occurred in Python: /, ""));
      },
    );
    return { text, thread: thread ? Number(thread) : undefined };
  }

  async evaluate(expression: string, frame: FrameReference): Promise<string> {
    const request = `-data-evaluate-expression ${inFrame(frame)} ${quote(expression)}`;
    return (await this.sendCommand<{ value: string }>(request)).value;
  }

  async select({ threadId, frameId }: FrameReference): Promise<void> {
    await this.sendCommand(`-thread-select ${threadId}`);
    await this.sendCommand(`-stack-select-frame ${frameId}`);
  }

  async selectedThread(): Promise<number> {
    return Number(
      (await this.sendCommand<{ "current-thread-id": string }>("-thread-list-ids"))["current-thread-id"],
    );
  }

  /** The script comes from this machine's warpscope, so that no other machine gets to run code here. */
  async prepare(configuration: Configuration, folder: string): Promise<void> {
    const { features } = await this.sendCommand<{ features: string[] }>("-list-features");
    if (!this.gdbVersionAtLeast("13") || !features.includes("python")) {
      throw new Error(
        "warpscope needs gdb 13 or newer, with Python. Name one in the setting warpscope.gdbPath.",
      );
    }
    const script = path.join(folder, "warpscope.py");
    await writeFile(script, await outputOf([find("warpscope", configuration.warpscope), "gdb-script"]));
    await this.console(`source ${script}`);
    await this.sendEnablePrettyPrint();
    await this.sendCommand("-fix-multi-location-breakpoint-output");
    for (const [from, to] of Object.entries(configuration.sourceFileMap ?? {})) {
      await this.console(`set substitute-path ${quote(from)} ${quote(to)}`);
    }
  }

  /** After gdb's other folders, so that a file that is where the compiler saw it goes before a namesake. */
  async alsoSearch(folder: string): Promise<void> {
    const known = (await this.sendGDBShow("directories")).value?.split(":") ?? [];
    if (!known.includes(folder) && !/[:\n]/.test(folder)) {
      await this.console(
        `set directories ${quote([...known.filter((one) => one !== "$cwd"), folder].join(":"))}`,
      );
    }
  }

  /** Their whole paths. */
  async sourcesNamed(name: string): Promise<string[]> {
    const pattern = `^${name.replace(/[^\w-]/g, ".")}$`;
    const request = `-file-list-exec-source-files --basename -- ${quote(pattern)}`;
    const { files } = await this.sendCommand<{ files: { fullname: string }[] }>(request);
    return files.map(({ fullname }) => fullname);
  }
}

function onThread(threadId: number | undefined): string {
  return threadId === undefined ? "" : `--thread ${threadId}`;
}
