// Building, launching and attaching, on a machine without a GPU.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { existsSync, readFileSync } from "node:fs";
import path from "node:path";

import { background, emptyDriver, hostProgram } from "../client";
import { type Editor, scene, SESSION } from "./editor";

const WITH_NVCC = ["chromium", "code-server", "nvcc"];
const KERNEL = `#include <cstdio>
__global__ void kernel() { int unused = 1; }
int main() { kernel<<<1, 1>>>(); printf("the end\\n"); }
`;

async function pressF5In(editor: Editor, text: string): Promise<void> {
  editor.write("src/gpu/kernel.cu", text);
  await editor.edit("src/gpu/kernel.cu");
  await editor.page.keyboard.press("F5");
}

scene(
  "F5 without a GPU shows the build's warnings, and what to do",
  {},
  async (editor) => {
    await pressF5In(editor, KERNEL);
    const advice = editor.message("The program could not start CUDA");
    await advice.getByRole("button", { name: "Start the Demo" }).waitFor();
    await editor.console('variable "unused" was declared but never referenced').waitFor();
    await editor.console("the end").waitFor();
    await editor.debuggingEnds();
    await advice.getByRole("button", { name: "Run the Doctor" }).click();
    await editor.page
      .locator(".panel .view-line", { hasText: /driver|GPU/ })
      .first()
      .waitFor();
    await editor.line("main").click();
    await editor.page.keyboard.press("F5");
    await advice.waitFor();
    await editor.debuggingEnds();
    await advice.getByRole("button", { name: "Start the Demo" }).click();
    await editor.focus(0, 0).waitFor();
  },
  WITH_NVCC,
);

scene(
  "a build that fails names its error",
  {},
  async (editor) => {
    await pressF5In(editor, KERNEL.replace("= 1", "= missing"));
    await editor.page
      .locator(".monaco-dialog-box", { hasText: 'identifier "missing" is undefined' })
      .getByRole("button", { name: "Cancel" })
      .click();
    await editor.debuggingEnds();
  },
  WITH_NVCC,
);

scene(
  "Stop during a build is no error, and ends the compilers",
  {},
  async (editor) => {
    // The preprocessor waits for ever for this header.
    const header = path.join(editor.workspace, "pipe.h");
    execFileSync("mkfifo", [header]);
    await pressF5In(editor, `#include "${header}"\n${KERNEL}`);
    await editor.run("Focus on Debug Console View");
    await editor.console("Building").waitFor();
    await editor.family.anyStarts(/cc1plus/);
    await editor.stop();
    await editor.family.allEnd(/nvcc|cc1plus/);
    // A dialog would keep this from starting.
    await editor.run("warpscope: Start the Demo");
    await editor.focus(0, 0).waitFor();
    assert.equal(
      await editor.page.locator(".monaco-dialog-box, .notification-toast .codicon-error").count(),
      0,
    );
  },
  WITH_NVCC,
);

scene("Open Settings leads to the setting", {}, async (editor) => {
  const entry = {
    type: "warpscope",
    request: "launch",
    name: "No gdb",
    program: "true",
    gdb: "/nowhere/gdb",
  };
  await startFromLaunchJson(editor, entry);
  await editor.message("Cannot find /nowhere/gdb").getByRole("button", { name: "Open Settings" }).click();
  await editor.page.locator(".setting-item-contents", { hasText: "The path of gdb" }).waitFor();
});

async function startFromLaunchJson(editor: Editor, entry: { name: string }): Promise<void> {
  await editor.run("View: Show Run and Debug");
  editor.write(".vscode/launch.json", JSON.stringify({ configurations: [entry] }));
  await editor.page.getByText(entry.name).first().waitFor({ state: "attached" });
  await editor.page.keyboard.press("F5");
}

scene("the death of the server or of gdb is told", {}, async (editor) => {
  for (const [victim, name] of [
    [/warpscope serve/, "warpscope's server"],
    [/--interpreter=mi/, "gdb"],
  ] as const) {
    await editor.run("warpscope: Start the Demo");
    await editor.focus(0, 0).waitFor();
    editor.family.killOne(victim);
    await editor.message(`${name} has ended by SIGKILL`).waitFor();
    await editor.focus(0, 0).waitFor({ state: "hidden" });
    await editor.debuggingEnds();
  }
});

scene("cancelling the picker leaves no launch.json", {}, async (editor, t) => {
  // There is nothing to pick yet, unless something else on this machine has loaded a driver.
  await editor.run("warpscope: Attach to a CUDA Process");
  const picker = editor.page.locator(".quick-input-title:visible", { hasText: "Attach to a CUDA Process" });
  await editor.message("None of your processes").or(picker).waitFor();
  await editor.page.keyboard.press("Escape");
  const job = background(t, [hostProgram("driver_user"), emptyDriver(), "load", "wait"]);
  await job.waitFor("waiting");
  await editor.run("warpscope: Attach to a CUDA Process");
  await editor.page.locator(".quick-input-list", { hasText: String(job.child.pid) }).waitFor();
  await editor.page.keyboard.press("Escape");
  // By the end of this, the editor has long dealt with both.
  await editor.run("warpscope: Start the Demo");
  await editor.focus(0, 0).waitFor();
  assert.equal(existsSync(path.join(editor.workspace, ".vscode")), false);
});

scene("a job outlives the editor", {}, async (editor, t) => {
  const job = background(t, [hostProgram("driver_user"), emptyDriver(), "load", "wait", "wait"]);
  await job.waitFor("waiting");
  const entry = { type: "warpscope", request: "attach", name: "The job", hostOnly: true };
  await startFromLaunchJson(editor, entry);
  await editor.reply("Attach to a CUDA Process", String(job.child.pid));
  await editor.page.getByLabel("Stack Frame main").waitFor();
  await editor.shows("driver_user.c");
  await editor.page.goto("about:blank");
  await editor.family.allEnd(SESSION);
  assert.match(readFileSync(`/proc/${job.child.pid}/status`, "utf8"), /TracerPid:\s0/);
  job.child.stdin.write("end\n");
  await job.waitFor("waiting");
});
