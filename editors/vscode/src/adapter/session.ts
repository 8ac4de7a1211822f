// A session's start and end, and the commands that the user and the GPU view send.

import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import path from "node:path";

import {
  CapabilitiesEvent,
  ContinuedEvent,
  Event,
  InitializedEvent,
  TerminatedEvent,
} from "@vscode/debugadapter";
import type { DebugProtocol } from "@vscode/debugprotocol";
import type { LaunchRequestArguments } from "cdt-gdb-adapter/dist/types/session";

import { find } from "../programs";
import {
  ADVICE_EVENT,
  COME_BACK_REQUEST,
  COMMAND_REQUEST,
  type CommandArguments,
  type Configuration,
  MAKE_WAY_REQUEST,
  messageOf,
  sentence,
} from "../protocol";
import { Execution } from "./execution";
import { Server } from "./server";
import { Sources } from "./sources";
import { isInContainer, reachArguments, targetArguments } from "./target";

/** In the debug console, these need no `>` before them. */
const CUDA_COMMAND = /^((info|set) cuda\b|cuda($| +\w))/;
/** A socket's path has at most 107 bytes, and gdb takes one with a colon for a host and a port. */
const TEMPORARY = Buffer.byteLength(tmpdir()) > 70 || tmpdir().includes(":") ? "/tmp" : tmpdir();
const IN_FOCUS = { reason: "goto", description: "In focus" };

export class Session extends Execution {
  private configuration: Configuration = {};
  private server?: Server;
  /** Holds the socket, the script and a program built from `source`. */
  private readonly folder = mkdtempSync(path.join(TEMPORARY, "warpscope-editor-"));
  private readonly ending = new AbortController();

  protected override initializeRequest(response: DebugProtocol.InitializeResponse): void {
    response.body = {
      supportsConfigurationDoneRequest: true,
      supportsConditionalBreakpoints: true,
      supportsHitConditionalBreakpoints: true,
      supportsLogPoints: true,
      supportsFunctionBreakpoints: true,
      supportsInstructionBreakpoints: true,
      supportsDataBreakpoints: true,
      supportsExceptionInfoRequest: true,
      supportsEvaluateForHovers: true,
      supportsSetVariable: true,
      supportsReadMemoryRequest: true,
      supportsWriteMemoryRequest: true,
      supportsDisassembleRequest: true,
      supportsSteppingGranularity: true,
    };
    this.sendResponse(response);
  }

  protected override attachOrLaunchRequest(
    response: DebugProtocol.Response,
    request: "launch" | "attach",
    args: LaunchRequestArguments,
  ): Promise<void> {
    this.isAttach = request === "attach";
    this.isRemote = true;
    const { cwd, ssh, sourceFolders = [] }: Configuration = args;
    return this.answer(response, async () => {
      this.configuration = {
        ...args,
        sourceFolders: sourceFolders.map((folder) => path.resolve((!ssh && cwd) || "", folder)),
      };
      try {
        await this.connect(request);
      } catch (error) {
        // The user has pressed Stop meanwhile, so nothing has gone wrong.
        if (this.ending.signal.aborted) {
          return;
        }
        throw new Error((await this.end()) || messageOf(error), { cause: error });
      }
      const { kind } = this.situation;
      this.sendEvent(
        new CapabilitiesEvent({
          supportsStepBack: kind === "recording",
          supportsDataBreakpoints: kind === "live" || kind === "recording",
          supportsSetVariable: kind === "live",
          supportsWriteMemoryRequest: kind === "live",
        }),
      );
      this.sendEvent(new InitializedEvent());
    });
  }

  private async connect(request: "launch" | "attach"): Promise<void> {
    const { configuration, folder } = this;
    const { ssh, logFile, initCommands = [] } = configuration;
    const gdbOptions = {
      gdb: find("gdb", configuration.gdb),
      gdbArguments: ["-q", "-iex", "set charset UTF-8"],
      logFile,
      verbose: !!logFile,
    };
    const print = (text: string): void => {
      this.print(text);
    };
    const target = await targetArguments(request, configuration, {
      folder,
      signal: this.ending.signal,
      print,
    });
    this.server = new Server(configuration, [...reachArguments(configuration), ...target], (text) => {
      this.print(text, "stdout");
    });
    await this.setupCommonLoggerAndBackends(gdbOptions);
    await Promise.all([this.spawn(gdbOptions), this.server.listen(path.join(folder, "socket"))]);
    await this.gdb.prepare(configuration, folder);
    // gdb reads files much faster by itself than through the server, but cannot see into a container.
    if (!ssh && !(this.isAttach && isInContainer(Number(configuration.pid)))) {
      await this.gdb.sendGDBSet("sysroot");
    }
    await this.gdb.console(`target extended-remote ${path.join(folder, "socket")}`);
    if (this.isAttach) {
      await this.gdb.console("warpscope-meet-ranks");
    }
    await this.updateSituation();
    this.gdb.isQuiet = false;
    this.sources = new Sources(this.gdb, configuration, this.situation.kind, folder);
    for (const command of initCommands) {
      await this.gdb.console(command);
    }
    this.isInitialized = true;
    this.gdb.on("consoleStreamOutput", (text: string) => {
      const advice = /^warpscope: (.*`warpscope doctor`.*)/.exec(text)?.[1];
      if (advice) {
        this.sendEvent(new Event(ADVICE_EVENT, { text: sentence(advice) }));
      }
    });
    this.gdb.on("exit", (code: number | null, signal: string | null) => {
      this.endEarly(
        code === 0 ? undefined : `gdb has ended ${signal ? `by ${signal}` : `with status ${code}`}.`,
      );
    });
    void this.server.ended.then(async (failure) => {
      // The server ends well when gdb dies, and that may be known first. gdb's exit then gives the cause.
      if (failure || (await this.gdb.isAlive())) {
        this.endEarly(failure);
      }
    });
  }

  /** For when gdb or the server has gone by itself. */
  private endEarly(failure?: string): void {
    if (!this.ending.signal.aborted) {
      this.ending.abort();
      if (failure) {
        this.print(`Debugging has stopped. ${failure}\n`, "important");
      }
      this.sendEvent(new TerminatedEvent());
    }
  }

  /** A program that was launched starts to run. A job, a dump and a recording are shown as they are. */
  protected override configurationDoneRequest(
    response: DebugProtocol.ConfigurationDoneResponse,
  ): Promise<void> {
    return this.answer(response, async () => {
      if (this.situation.kind === "live" && !this.isAttach) {
        const { stopAtKernel, stopAtEntry, nan, noDebug } = this.configuration;
        if (nan && !noDebug) {
          await this.gdb.ask(`set cuda nan ${nan === "inf" ? "inf" : "on"}`);
        }
        if (stopAtKernel && !noDebug) {
          await this.gdb.ask("set cuda break_on_launch application");
        }
        if (stopAtEntry && !noDebug) {
          await this.gdb.sendCommand("-break-insert -t -f --function main");
        }
        await this.gdb.sendCommand("-exec-continue");
        return;
      }
      const threadId = await this.gdb.selectedThread();
      this.noteFault(threadId);
      const description = {
        live: undefined,
        recording: "The recording starts here",
        dump: "Core dump",
        snapshot: "Snapshot",
      }[this.situation.kind];
      await this.showStop(threadId, { reason: this.isAttach ? "pause" : "entry", description });
    });
  }

  protected override customRequest(
    name: string,
    response: DebugProtocol.Response,
    args: CommandArguments,
  ): void {
    void this.answer(response, async () => {
      if (this.isRunning) {
        throw new Error("Pause the program first.");
      }
      switch (name) {
        case COMMAND_REQUEST:
          return this.askServer(args);
        case MAKE_WAY_REQUEST:
          return this.sendEvent(new ContinuedEvent(await this.gdb.selectedThread(), true));
        case COME_BACK_REQUEST:
          return this.showStopAgain();
        default:
          throw new Error(`warpscope has no request ${name}.`);
      }
    });
  }

  private async askServer({ command, frameId, threadId }: CommandArguments): Promise<{ text: string }> {
    const { text, thread } = await this.gdb.ask(command, this.frame(frameId) ?? threadId);
    if (thread) {
      await this.gdb.sendCommand(`-thread-select ${thread}`);
      await this.showStop(thread, IN_FOCUS);
    }
    return { text };
  }

  protected override evaluateRequest(
    response: DebugProtocol.EvaluateResponse,
    args: DebugProtocol.EvaluateArguments,
  ): Promise<void> {
    const line = args.expression.trim();
    const isCommand = args.context === "repl" && (line.startsWith(">") || CUDA_COMMAND.test(line));
    return this.answer(response, () =>
      isCommand ? this.runCommand(line.replace(/^>\s*/, ""), args.frameId) : this.evaluateExpression(args),
    );
  }

  private async runCommand(
    command: string,
    frameHandle?: number,
  ): Promise<DebugProtocol.EvaluateResponse["body"]> {
    // These would read their body from the channel that gdb is driven through.
    if (/^(comm\w*|define|document|if|while)\b|^(py|python|pi|python-interactive|shell|!)$/.test(command)) {
      throw new Error(
        "The debug console takes only commands of one line. Put it in a file, and `>source` that.",
      );
    }
    const frame = this.frame(frameHandle);
    if (frame) {
      await this.gdb.select(frame);
    }
    const folders = /^(l|list|f|frame|up|down)\b/.test(command) ? await this.sources.folders() : [];
    await this.gdb.console(
      folders.length > 0 ? `with directories $cdir:${folders.join(":")} -- ${command}` : command,
    );
    const selected = frame && !this.isRunning ? await this.gdb.selectedThread() : undefined;
    if (selected && (selected !== frame?.threadId || command.startsWith("cuda record"))) {
      await this.showStop(selected, IN_FOCUS);
    }
    return { result: "", variablesReference: 0 };
  }

  /** Returns why the server failed, if it did. */
  private async end(): Promise<string | undefined> {
    this.ending.abort();
    await this.gdbProcess.stop();
    const failure = await this.server?.finish();
    rmSync(this.folder, { recursive: true, force: true });
    return failure;
  }

  protected override async disconnectRequest(response: DebugProtocol.DisconnectResponse): Promise<void> {
    await this.end();
    this.sendResponse(response);
    this.shutdown();
  }

  /** Called when the editor has gone. */
  override shutdown(): void {
    void this.end().finally(() => {
      super.shutdown();
    });
  }
}
