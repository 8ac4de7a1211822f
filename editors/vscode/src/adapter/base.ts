// cdt-gdb-adapter's session, with the means that the layers above it share.

import { OutputEvent } from "@vscode/debugadapter";
import type { DebugProtocol } from "@vscode/debugprotocol";
import { GDBDebugSessionBase } from "cdt-gdb-adapter/dist/gdb/GDBDebugSessionBase";

import { messageOf, type Situation } from "../protocol";
import { Gdb, GdbProcess } from "./gdb";
import type { Sources } from "./sources";

export abstract class Base extends GDBDebugSessionBase {
  declare protected gdb: Gdb;
  protected readonly gdbProcess: GdbProcess;
  protected sources!: Sources;
  /** As of the start, or of the latest fault. */
  protected situation: Situation = { kind: "live", fault: null };

  constructor() {
    const gdbProcess = new GdbProcess();
    super({
      createGDBManager: () => Promise.resolve(gdbProcess),
      createBackend: () => Promise.resolve(new Gdb(gdbProcess)),
    });
    this.gdbProcess = gdbProcess;
  }

  protected print(text: string, category = "console"): void {
    this.sendEvent(new OutputEvent(text, category));
  }

  /** Sends the body that `work` gives, or its error. */
  protected async answer<R extends DebugProtocol.Response>(
    response: R,
    work: () => Promise<R["body"]>,
  ): Promise<void> {
    try {
      response.body = await work();
      this.sendResponse(response);
    } catch (error) {
      this.refuse(response, error);
    }
  }

  /** `sendErrorResponse` would take braces in the text for fields. */
  protected refuse(response: DebugProtocol.Response, error: unknown): void {
    this.sendResponse({ ...response, success: false, message: messageOf(error), body: undefined });
  }

  protected async updateSituation(): Promise<void> {
    this.situation = JSON.parse((await this.gdb.ask("situation")).text) as Situation;
  }
}
