// The demo and other recordings.

import assert from "node:assert/strict";

import { DEMO, lineOf } from "../client";
import { type Editor, scene } from "./editor";

const SLOT = "int slot = last_even";
const [first, slot, odd, result] = ["int me =", SLOT, "@odd", "@result"].map((text) =>
  lineOf(DEMO.source, text),
) as [number, number, number, number];

async function startDemo(editor: Editor): Promise<void> {
  await editor.run("warpscope: Start the Demo");
  await editor.focus(0, 0).waitFor();
}

/** Runs to a line of the odd numbers' branch, where thread 1 is the first. */
async function runTo(editor: Editor, text: string): Promise<void> {
  await editor.line("int me =").click();
  await editor.page.keyboard.press("Control+g");
  await editor.page.keyboard.type(`${lineOf(DEMO.source, text)}\n`);
  await editor.page.keyboard.press("F9");
  await editor.page.locator(".editor-instance .codicon-debug-breakpoint").first().waitFor();
  await editor.page.keyboard.press("F5");
  await editor.frame("partition", lineOf(DEMO.source, text)).waitFor();
  // The editor shows the last stop's variables for a moment longer, and a click on those can be lost.
  await editor.variable("value", 31).waitFor();
}

/** With WARPSCOPE_TEST_SCREENSHOT=docs/vscode.png, it takes the manual's picture. */
scene(
  "the demo runs in the user's copy of its source",
  { "src/gpu/partition.cu": DEMO.source },
  async (editor) => {
    const { page } = editor;
    await startDemo(editor);
    await editor.shows("kernels/src/gpu/partition.cu");
    await runTo(editor, SLOT);
    await editor.focus(0, 1).waitFor();

    await editor.unfoldOnly("Variables", "Call Stack", "GPU");
    await editor.row("thread (5,0,0)").click();
    await editor.focus(0, 5).waitFor();
    await editor.variable("value", 45).waitFor();

    await page.keyboard.press("F10");
    await editor.variable("slot", 5).waitFor();
    await editor.press("Step Back");
    await editor.frame("partition", slot).waitFor();

    await editor.focus(0, 5).click();
    await editor.reply("Go to Block and Thread", "thread 3");
    await editor.variable("value", 73).waitFor();
    await editor.run("warpscope: Show Across the Warp");
    await editor.reply("Show Across the Warp", "numbers[threadIdx.x]");
    await page.locator(".panel .view-line", { hasText: "87" }).waitFor();
    if (process.env.WARPSCOPE_TEST_SCREENSHOT) {
      await page.screenshot({ path: process.env.WARPSCOPE_TEST_SCREENSHOT });
    }
    await editor.unfoldAsUsual();
    await editor.stop();
    await editor.focus(0, 3).waitFor({ state: "hidden" });
  },
);

scene(
  "a restart keeps the demo's breakpoints, and F5 builds its source",
  {},
  async (editor) => {
    await startDemo(editor);
    await runTo(editor, SLOT);
    await editor.press("Restart");
    await editor.frame("partition", first).waitFor();
    await editor.page.keyboard.press("F5");
    await editor.frame("partition", slot).waitFor();
    await editor.stop();
    await editor.page.locator(".editor-instance .codicon-debug-breakpoint").waitFor();
    await editor.line(SLOT).click();
    await editor.page.keyboard.press("F5");
    await editor.message("could not start CUDA").waitFor();
    await editor.debuggingEnds();
  },
  ["chromium", "code-server", "nvcc"],
);

scene("either end of a recording has a line, variables and a lane", {}, async (editor) => {
  await startDemo(editor);
  await editor.page.keyboard.press("F5");
  await editor.reason("The recording ends here").waitFor();
  await editor.frame("partition", result + 1).waitFor();
  await editor.variable("sorted", "{10, 52, 24, 31, 73, 45, 87, 0}").waitFor();
  await editor.focus(0, 0).waitFor();
  await editor.press("Step Back");
  await editor.reason("Paused on step").waitFor();
  await editor
    .frame("partition", result)
    .or(editor.frame("partition", result + 1))
    .waitFor();
  await editor.press("Reverse");
  await editor.reason("The recording starts here").waitFor();
  await editor.frame("partition", first).waitFor();
  await editor.variable("sorted", "{0, 0, 0, 0, 0, 0, 0, 0}").waitFor();
  await editor.focus(0, 0).waitFor();
});

scene("the demo's introduction leads to the lane that loses a number", {}, async (editor) => {
  await startDemo(editor);
  await editor.console("It belongs in sorted[3]").waitFor();
  await editor.press("Continue");
  await editor.toggle(editor.variable("sorted", "{10, 52, 24, 31, 73, 45, 87, 0}"));
  await editor.choose(editor.variable("[3]", 31), "Break on Value Change");
  await editor.breakpoints().filter({ hasText: "sorted[3]" }).waitFor();
  await editor.press("Reverse");
  await editor.frame("partition", odd).waitFor();
  await editor.focus(0, 1).waitFor();
});

scene("a recording offers no reads and no changes", {}, async (editor) => {
  await startDemo(editor);
  await runTo(editor, SLOT);
  const entries = await editor.menuOf(editor.variable("value", 31));
  assert.deepEqual(
    entries.filter((entry) => /^(Break on|Set Value)/.test(entry)),
    ["Break on Value Change"],
  );
  await editor.page.keyboard.press("Escape");
  await editor.evaluate("value = 1");
  await editor.console("Recordings are read-only").waitFor();
});

scene("a data breakpoint on a local gives true reasons, and goes with its variable", {}, async (editor) => {
  await startDemo(editor);
  await runTo(editor, "@odd");
  await editor.choose(editor.variable("slot", 3), "Break on Value Change");
  const listed = editor.breakpoints().filter({ hasText: "slot" });
  await listed.waitFor();
  await editor.press("Reverse");
  await editor.reason("slot has no value here").waitFor();
  await editor.frame("partition", slot).waitFor();
  await listed.waitFor({ state: "detached" });
});

scene("what a pointer points to can be watched, until the session ends", {}, async (editor) => {
  await startDemo(editor);
  await runTo(editor, "@odd");
  await editor.toggle(editor.variable("out"));
  await editor.choose(editor.variable("*out"), "Break on Value Change");
  const listed = editor.breakpoints().filter({ hasText: "*out" });
  await listed.waitFor();
  await editor.page.keyboard.press("F5");
  await editor.reason("Paused on data breakpoint").waitFor();
  await editor.variable("*out", 10).waitFor();
  await editor.focus(0, 0).waitFor();
  await editor.stop();
  await listed.waitFor({ state: "detached" });
  await startDemo(editor);
  await editor.page.keyboard.press("F5");
  await editor.frame("partition", odd).waitFor();
});

scene("Go to Block and Thread says what it cannot take", {}, async (editor) => {
  await startDemo(editor);
  await editor.focus(0, 0).click();
  const complaint = editor.page.locator(".quick-input-message", { hasText: "Give each part its numbers" });
  for (const text of ["thread", "block (0,0", "block 0 thread", "thread 1,2,3,4"]) {
    await editor.reply("Go to Block and Thread", text);
    await complaint.waitFor();
    await editor.page.locator(".quick-input-box input").fill("thread 1");
    await complaint.waitFor({ state: "hidden" });
  }
  await editor.reply("Go to Block and Thread", "block (0, 0) thread 9");
  await editor.message("No lane on the GPU is at").waitFor();
});
