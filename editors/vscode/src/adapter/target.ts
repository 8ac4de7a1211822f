// Turns a configuration into the arguments of `warpscope serve`.

import { existsSync, readlinkSync } from "node:fs";
import path from "node:path";

import { find, outputOf } from "../programs";
import type { Configuration } from "../protocol";

const NVCC_ARGS = ["-g", "-G", "-arch=native"];

/** Builds `source` into `folder`, if there is one. */
export async function targetArguments(
  request: "launch" | "attach",
  configuration: Configuration,
  folder: string,
  signal: AbortSignal,
): Promise<string[]> {
  const { program, source, file, pid, args = [], cwd, ssh } = configuration;
  if (cwd && !ssh && !existsSync(cwd)) {
    throw new Error(`The folder ${cwd}, which "cwd" names, does not exist.`);
  }
  if (request === "attach") {
    if (!/^[1-9]\d*$/.test(String(pid).trim())) {
      throw new Error(`"pid" must be the number of a process, but it is ${JSON.stringify(pid)}.`);
    }
    return ["--pid", String(pid).trim()];
  }
  if (!Array.isArray(args)) {
    throw new Error('"args" must be a list, as in ["--size", "4"].');
  }
  if ([program, source, file].filter(Boolean).length !== 1) {
    throw new Error(
      'Give one of "program", "source" (a .cu file to build) and "file" (a dump or a recording).',
    );
  }
  if (file) {
    return [file.startsWith("-") ? `./${file}` : file];
  }
  return ["--", program || (await build(configuration, folder, signal)), ...args.map(String)];
}

export function isInContainer(pid: number): boolean {
  try {
    return readlinkSync(`/proc/${pid}/ns/mnt`) !== readlinkSync("/proc/self/ns/mnt");
  } catch {
    // The server is about to say why it cannot attach.
    return false;
  }
}

async function build(configuration: Configuration, folder: string, signal: AbortSignal): Promise<string> {
  const { source = "", nvcc, nvccArgs = NVCC_ARGS, cwd, ssh } = configuration;
  if (ssh) {
    throw new Error(
      '"source" is built on this machine. With "ssh", build it there and name it in "program".',
    );
  }
  const program = path.join(folder, path.parse(source).name);
  await outputOf([find("nvcc", nvcc), path.resolve(cwd ?? "", source), ...nvccArgs, "-o", program], {
    cwd,
    signal,
  });
  return program;
}
