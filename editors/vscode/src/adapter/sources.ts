// Which file the editor shows for a source that gdb names.

import { existsSync } from "node:fs";
import { mkdtemp, readFile } from "node:fs/promises";
import path from "node:path";

import type { Configuration } from "../protocol";
import { type Gdb, quote } from "./gdb";

async function areSame(...files: [string, string]): Promise<boolean> {
  const read = async (file: string): Promise<string> => (await readFile(file, "utf8")).replaceAll("\r", "");
  return Promise.all(files.map(read)).then(
    ([one, other]) => one === other,
    () => false,
  );
}

/**
 * A source that is only on the other machine is fetched. gdb reads a recording's sources from temporary copies,
 * and a file of the user's with the same text stands in for one, so that its breakpoints count.
 */
export class Sources {
  private readonly shown = new Map<string, Promise<string>>();

  constructor(
    private readonly gdb: Gdb,
    private readonly configuration: Configuration,
    private readonly isRecording: boolean,
    private readonly folder: string,
  ) {}

  forEditor(fullname: string): Promise<string> {
    const file = this.shown.get(fullname) ?? this.locate(fullname);
    this.shown.set(fullname, file);
    return file;
  }

  async forGdb(file: string): Promise<string> {
    const mayDiffer = this.isRecording || this.configuration.ssh;
    for (const { fullname } of mayDiffer ? await this.gdb.sourcesNamed(path.basename(file)) : []) {
      if (await areSame(await this.forEditor(fullname), file)) {
        this.shown.set(fullname, Promise.resolve(file));
        return fullname;
      }
    }
    return file;
  }

  private async locate(fullname: string): Promise<string> {
    const { ssh, sourceFolders = [] } = this.configuration;
    const copy = ssh && (this.isRecording || !existsSync(fullname)) ? await this.fetch(fullname) : fullname;
    for (const folder of this.isRecording ? sourceFolders : []) {
      const twin = path.join(folder, path.basename(fullname));
      if (await areSame(copy, twin)) {
        return twin;
      }
    }
    return copy;
  }

  private async fetch(fullname: string): Promise<string> {
    const copy = path.join(await mkdtemp(path.join(this.folder, "remote-")), path.basename(fullname));
    return this.gdb.sendCommand(`-target-file-get ${quote(fullname)} ${quote(copy)}`).then(
      () => copy,
      () => fullname,
    );
  }
}
