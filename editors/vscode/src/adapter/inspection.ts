// What the editor sees at a stop: threads, frames, values and code.

import path from "node:path";

import { Scope, Source, StackFrame } from "@vscode/debugadapter";
import type { DebugProtocol } from "@vscode/debugprotocol";
import { ThreadWithStatus } from "cdt-gdb-adapter/dist/gdb/common";
import type { MIFrameInfo, MIThreadInfo, MIVarCreateResponse } from "cdt-gdb-adapter/dist/mi";
import type {
  CDTDisassembleArguments,
  FrameReference,
  FrameVariableReference,
  ObjectVariableReference,
  RegisterVariableReference,
} from "cdt-gdb-adapter/dist/types/session";

import { messageOf } from "../protocol";
import { Base } from "./base";
import { inFrame, isGpuCode, quote } from "./gdb";
import { sass } from "./sass";

const MAX_FRAMES = 1000;

interface Frame extends FrameReference {
  isOnGpu?: boolean;
  /** Set in the frame that stands for a faulting instruction, to the function that the warp has run on to. */
  ranOnTo?: string;
}

export abstract class Inspection extends Base {
  /** The thread on which gdb was told of the GPU's fault. */
  protected faultedThread?: number;
  private stackAtStop?: { threadId: number; frames: DebugProtocol.StackFrame[] };

  protected frame(handle: number | undefined): Frame | undefined {
    return handle === undefined ? undefined : this.frameHandles.get(handle);
  }

  /** A gdb without XML has a thread's name among its details. */
  protected override convertThread({ id, name, details, state }: MIThreadInfo): ThreadWithStatus {
    return new ThreadWithStatus(Number(id), name ?? details ?? `Thread ${id}`, state === "running");
  }

  protected override stackTraceRequest(
    response: DebugProtocol.StackTraceResponse,
    { threadId, startFrame = 0, levels }: DebugProtocol.StackTraceArguments,
  ): Promise<void> {
    return this.answer(response, async () => {
      const known = this.stackAtStop?.threadId === threadId ? this.stackAtStop.frames : undefined;
      const frames = this.isRunning ? [] : (known ?? (await this.stackOf(threadId)));
      return {
        stackFrames: frames.slice(startFrame, levels ? startFrame + levels : undefined),
        totalFrames: frames.length,
      };
    });
  }

  /**
   * VS Code asks a second time for a stack that is slow to come, and then shows no exception at its frames. So
   * this one is read before the stop is announced.
   */
  protected async prepareStack(threadId: number): Promise<void> {
    this.stackAtStop = undefined;
    this.stackAtStop = await this.stackOf(threadId).then(
      (frames) => ({ threadId, frames }),
      () => undefined,
    );
  }

  private async stackOf(threadId: number): Promise<DebugProtocol.StackFrame[]> {
    const request = `-stack-list-frames --thread ${threadId} 0 ${MAX_FRAMES}`;
    const { stack } = await this.gdb.sendCommand<{ stack: MIFrameInfo[] }>(request);
    const frames = await Promise.all(stack.map((frame) => this.convertFrame(threadId, frame)));
    const top = threadId === this.faultedThread ? stack[0] : undefined;
    return top ? [...(await this.faultingFrame(threadId, top, frames)), ...frames] : frames;
  }

  protected override sendContinuedEvent(threadId: number, allThreadsContinued?: boolean): void {
    this.stackAtStop = undefined;
    super.sendContinuedEvent(threadId, allThreadsContinued);
  }

  private async convertFrame(
    threadId: number,
    info: MIFrameInfo,
    ranOnTo?: string,
  ): Promise<DebugProtocol.StackFrame> {
    const { level, func, addr, fullname, line } = info;
    const frame: Frame = { threadId, frameId: Number(level), isOnGpu: isGpuCode(addr), ranOnTo };
    const source = fullname
      ? new Source(path.basename(fullname), await this.sources.forEditor(fullname))
      : undefined;
    const shown: DebugProtocol.StackFrame = new StackFrame(
      this.frameHandles.create(frame),
      func ?? "??",
      source,
      Number(line ?? 0),
    );
    return {
      ...shown,
      instructionPointerReference: addr,
      presentationHint: func === "<kernel launch>" ? "label" : undefined,
    };
  }

  /** A warp runs on after a bad address, and an editor shows an exception at the first frame with a source. */
  private async faultingFrame(
    threadId: number,
    top: MIFrameInfo,
    frames: DebugProtocol.StackFrame[],
  ): Promise<DebugProtocol.StackFrame[]> {
    const place = this.situation.fault?.place;
    const name = path.basename(place?.file ?? "");
    const first = frames.find((frame) => frame.source);
    if (!place || (first?.line === place.line && first.source?.name === name)) {
      return [];
    }
    const sources = await this.gdb.sourcesNamed(name);
    const fullname =
      (sources.find(({ file }) => place.file.endsWith(file)) ?? sources[0])?.fullname ?? place.file;
    const info = {
      ...top,
      func: `${place.function} [faulting instruction]`,
      fullname,
      line: String(place.line),
    };
    return [
      {
        ...(await this.convertFrame(threadId, info, top.func ?? "??")),
        instructionPointerReference: undefined,
      },
    ];
  }

  /** The editor asks for these when the user picks a frame. gdb follows, for the requests that name none. */
  protected override scopesRequest(
    response: DebugProtocol.ScopesResponse,
    { frameId: frameHandle }: DebugProtocol.ScopesArguments,
  ): void {
    void this.answer(response, async () => {
      const frame = this.frame(frameHandle);
      if (!frame) {
        return { scopes: [] };
      }
      await this.gdb.select(frame);
      const locals = frame.ranOnTo ? `Locals of ${frame.ranOnTo}, where the warp is now` : "Locals";
      return {
        scopes: [
          new Scope(locals, this.variableHandles.create({ type: "frame", frameHandle }), false),
          new Scope("Registers", this.variableHandles.create({ type: "registers", frameHandle }), true),
        ],
      };
    });
  }

  protected override async handleVariableRequestFrame(
    reference: FrameVariableReference,
  ): Promise<DebugProtocol.Variable[]> {
    const frame = this.frame(reference.frameHandle);
    // A name that an inner block hides is listed again, with the inner value.
    const variables = new Map(
      (await super.handleVariableRequestFrame(reference)).map((one) => [one.name, one]),
    );
    return frame ? Promise.all([...variables.values()].map((one) => this.complete(one, frame))) : [];
  }

  protected override async handleVariableRequestObject(
    reference: ObjectVariableReference,
  ): Promise<DebugProtocol.Variable[]> {
    const children = await super.handleVariableRequestObject(reference);
    return children.map((child) => ({
      ...child,
      evaluateName: child.evaluateName?.replace(/\.(public|protected|private)\./, "."),
    }));
  }

  /** `complete` shows an array's elements instead. */
  protected override getAddr(): Promise<string> {
    return Promise.resolve("");
  }

  /** Adds what a varobj lacks: the elements of an array, why a value is missing, and an address. */
  private async complete(variable: DebugProtocol.Variable, frame: Frame): Promise<DebugProtocol.Variable> {
    const evaluate = (expression: string): Promise<string> =>
      this.gdb.evaluate(expression, frame).catch((error: unknown) => `<${messageOf(error)}>`);
    const isSummary = /^(\[\d+\]|\{\.\.\.\}|)$/.test(variable.value);
    const value = isSummary ? await evaluate(variable.name) : variable.value;
    const isPointer = /\*( const| volatile| restrict)*$/.test(variable.type ?? "");
    const address = isPointer
      ? value
      : variable.variablesReference
        ? await evaluate(`(void *)&(${variable.name})`)
        : "";
    return { ...variable, value, memoryReference: /^0x[\da-f]+/.exec(address)?.[0] };
  }

  /** The x86 registers that gdb sees in a lane are made up. */
  protected override async handleVariableRequestRegister(
    reference: RegisterVariableReference,
  ): Promise<DebugProtocol.Variable[]> {
    const frame = this.frame(reference.frameHandle);
    if (!frame?.isOnGpu) {
      return super.handleVariableRequestRegister(reference);
    }
    const { text } = await this.gdb.ask("info cuda registers", frame.threadId);
    return [...text.matchAll(/(\w+) +(0x[\da-f]+)/g)].map(([, name = "", value = ""]) => {
      return {
        name,
        value,
        evaluateName: `$${name}`,
        variablesReference: 0,
        presentationHint: { attributes: ["readOnly"] },
      };
    });
  }

  /** cdt-gdb-adapter's own drops gdb's reason for a failure, and cannot take a quotation mark. */
  protected async evaluateExpression({
    expression,
    frameId: frameHandle,
    context,
  }: DebugProtocol.EvaluateArguments): Promise<DebugProtocol.EvaluateResponse["body"]> {
    const frame = this.frame(frameHandle);
    if (!frame || frameHandle === undefined) {
      throw new Error("Pause the program first.");
    }
    if (frame.ranOnTo && context === "hover") {
      throw new Error("The warp has left this line.");
    }
    const request = `-var-create ${inFrame(frame)} - * ${quote(expression)}`;
    const varobj = await this.gdb.sendCommand<MIVarCreateResponse>(request).catch(async (error: unknown) => {
      await this.gdb.evaluate(expression, frame);
      throw error;
    });
    const { depth } = await this.gdb.sendCommand<{ depth: string }>(
      `-stack-info-depth --thread ${frame.threadId} 100`,
    );
    this.gdb.varManager.addVar(frame, Number(depth), `(${expression})`, false, false, varobj);
    const hasChildren = Number(varobj.numchild) > 0 || varobj.has_more === "1";
    const variablesReference = hasChildren
      ? this.variableHandles.create({ type: "object", frameHandle, varobjName: varobj.name })
      : 0;
    const { value, ...rest } = await this.complete(
      { name: expression, value: varobj.value, type: varobj.type, variablesReference },
      frame,
    );
    return { result: value, type: rest.type, variablesReference, memoryReference: rest.memoryReference };
  }

  /** An element or a member is watched by its whole expression. */
  protected override async dataBreakpointInfoRequest(
    response: DebugProtocol.DataBreakpointInfoResponse,
    args: DebugProtocol.DataBreakpointInfoArguments,
  ): Promise<void> {
    const parent = args.variablesReference ? this.variableHandles.get(args.variablesReference) : undefined;
    const siblings =
      parent?.type === "object" ? await this.handleVariableRequestObject(parent).catch(() => []) : [];
    const name = siblings.find((sibling) => sibling.name === args.name)?.evaluateName ?? args.name;
    return super.dataBreakpointInfoRequest(response, { ...args, name });
  }

  protected override disassembleRequest(
    response: DebugProtocol.DisassembleResponse,
    args: CDTDisassembleArguments,
  ): Promise<void> {
    return isGpuCode(args.memoryReference)
      ? this.answer(response, async () => ({ instructions: await sass(this.gdb, this.sources, args) }))
      : super.disassembleRequest(response, args);
  }
}
