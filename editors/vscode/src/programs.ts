// Finds the programs that a session needs, and words the command lines that start warpscope.

import { execFile } from "node:child_process";
import { accessSync, constants, statSync } from "node:fs";
import { homedir } from "node:os";
import path from "node:path";

import type { Location } from "./protocol";

export type CommandLine = [program: string, ...args: string[]];

const TOOLS = {
  warpscope: {
    folders: [path.join(homedir(), ".cargo/bin"), path.join(homedir(), ".local/bin")],
    remedy: "Install it with `cargo install --locked --path .` in a copy of its source",
  },
  gdb: { folders: [], remedy: "Install gdb 13 or newer, as with `apt install gdb`" },
  nvcc: {
    folders: [path.join(process.env.CUDA_HOME ?? "/usr/local/cuda", "bin")],
    remedy: "Install the CUDA toolkit",
  },
};

function isExecutable(file: string): boolean {
  try {
    accessSync(file, constants.X_OK);
    return statSync(file).isFile();
  } catch {
    return false;
  }
}

/** An editor that was started from the desktop often has a shorter PATH than a shell, so this looks further. */
export function find(tool: keyof typeof TOOLS, given?: string): string {
  const { folders, remedy } = TOOLS[tool];
  const name = (given || tool).replace(/^~(?=\/)/, homedir);
  const searched = name.includes("/") ? ["."] : [...(process.env.PATH ?? "").split(":"), ...folders];
  const candidates = searched.filter(Boolean).map((folder) => path.resolve(folder, name));
  const found = candidates.find(isExecutable);
  if (!found) {
    throw new Error(`Cannot find ${name}. ${remedy}, or give its path in the setting warpscope.${tool}Path.`);
  }
  return found;
}

export function quoteForShell(word: string): string {
  return `'${word.replaceAll("'", "'\\''")}'`;
}

export interface Surroundings {
  cwd?: string;
  env?: Record<string, string>;
}

/** Runs warpscope where the GPU is. */
export function warpscopeCommand(at: Location & Surroundings, args: string[]): CommandLine {
  if (!at.ssh) {
    return [find("warpscope", at.warpscope), ...args];
  }
  const quotePath = (text: string): string =>
    text.startsWith("~/") ? `~/${quoteForShell(text.slice(2))}` : quoteForShell(text);
  const variables = Object.entries(at.env ?? {}).map(([name, value]) => quoteForShell(`${name}=${value}`));
  const warpscope = quotePath(at.remoteWarpscope ?? "warpscope");
  const start = ["exec env --", ...variables, warpscope, ...args.map(quoteForShell)].join(" ");
  const script = at.cwd ? `cd ${quotePath(at.cwd)} && ${start}` : start;
  return ["ssh", "-T", "-o", "BatchMode=yes", ...(at.sshArgs ?? []), "--", at.ssh, script];
}

/** Returns what a program prints. If it fails, what it has said is the error. */
export function outputOf(
  [program, ...args]: CommandLine,
  options: { cwd?: string; signal?: AbortSignal } = {},
): Promise<string> {
  return new Promise((resolve, reject) => {
    execFile(program, args, { ...options, maxBuffer: 64 << 20 }, (error, output, complaints) => {
      if (error) {
        reject(new Error(complaints.trim() || error.message));
      } else {
        resolve(output);
      }
    });
  });
}

export interface CudaProcess {
  pid: number;
  command: string[];
}

export async function cudaProcesses(at: Location): Promise<CudaProcess[]> {
  return JSON.parse(await outputOf(warpscopeCommand(at, ["ps", "--json"]))) as CudaProcess[];
}
