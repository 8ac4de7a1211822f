// The packaged extension in real VS Code: code-server, in headless Chromium.
// With WARPSCOPE_TEST_SCREENSHOT=docs/vscode.png it also takes the manual's picture.

import assert from "node:assert/strict";
import { execFileSync, spawnSync } from "node:child_process";
import { copyFileSync, mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import path from "node:path";
import { randomUUID } from "node:crypto";
import { test, type TestContext } from "node:test";

import { chromium, type Page } from "playwright-core";

import {
  background,
  DEMO,
  Family,
  hostProgram,
  lineOf,
  SCRATCH,
  emptyDriver,
  WARPSCOPE,
  WORKLOADS,
} from "./client";

const which = (name: string) =>
  spawnSync("sh", ["-c", `command -v ${name}`], { encoding: "utf8" }).stdout.trim();
const skip = !(which("chromium") && which("code-server")) && "needs `scripts/install-tools browser`";

const SETTINGS = {
  "workbench.startupEditor": "none",
  "workbench.colorTheme": "Default Dark Modern",
  "workbench.secondarySideBar.defaultVisibility": "hidden",
  "chat.disableAIFeatures": true,
  "debug.openDebug": "openOnSessionStart",
  "debug.toolBarLocation": "commandCenter",
  "editor.minimap.enabled": false,
  "extensions.autoCheckUpdates": false,
  "extensions.ignoreRecommendations": true,
  "git.enabled": false,
};

async function openEditor(t: TestContext, family: Family): Promise<{ page: Page; workspace: string }> {
  const home = mkdtempSync(path.join(tmpdir(), "warpscope-browser-"));
  const [data, workspace, vsix] = ["data", "kernels", "warpscope.vsix"].map((name) =>
    path.join(home, name),
  ) as [string, string, string];

  mkdirSync(workspace);
  for (const file of [DEMO.source, path.join(WORKLOADS, "fault.cu"), "tests/dumps/fault-wild.nvcudmp.gz"]) {
    copyFileSync(file, path.join(workspace, path.basename(file)));
  }
  // F5 has no GPU to build for here, so this compiler makes a program that prints its command line.
  const nvcc = path.join(home, "nvcc");
  writeFileSync(
    nvcc,
    `#!/bin/sh\nprintf '#!/bin/sh\\necho built from %s\\n' "$(basename "$1") $2 $3" >"$6" && chmod +x "$6"\n`,
    { mode: 0o755 },
  );
  const paths = { "warpscope.warpscopePath": WARPSCOPE, "warpscope.nvccPath": nvcc };
  for (const [scope, settings] of Object.entries({ User: SETTINGS, Machine: paths })) {
    mkdirSync(path.join(data, scope), { recursive: true });
    writeFileSync(path.join(data, scope, "settings.json"), JSON.stringify(settings));
  }
  execFileSync("scripts/package-extension", [vsix]);

  const password = randomUUID();
  // code-server needs the Node that was installed with it.
  const PATH = `${path.dirname(which("code-server"))}:${process.env.PATH}`;
  const env = { ...family.env, PATH, HOME: home, PASSWORD: password, EXTENSIONS_GALLERY: "{}" };
  const flags = ["--user-data-dir", data, "--config", path.join(home, "config.yaml")];
  execFileSync("code-server", [...flags, "--install-extension", vsix], { env });
  const quiet = ["--disable-telemetry", "--disable-update-check", "--disable-workspace-trust"];
  const server = background(t, ["code-server", ...flags, ...quiet, "--bind-addr", "127.0.0.1:0"], env);
  const address = /http:\/\/\S+/.exec(await server.waitFor("HTTP server listening on"))?.[0];

  const browser = await chromium.launch({
    executablePath: which("chromium"),
    args: ["--disable-gpu", "--disable-quic"],
  });
  t.after(async () => {
    await browser.close();
    family.kill();
    rmSync(home, { recursive: true, force: true, maxRetries: 3 });
  });
  const page = await browser.newPage({ viewport: { width: 1280, height: 900 } });
  page.setDefaultTimeout(60_000);
  await page.request.post(`${address}login`, { form: { password } });
  await page.goto(`${address}?folder=${workspace}`);
  // The file's language is known once the extensions are.
  await page.getByRole("treeitem", { name: "partition.cu" }).dblclick();
  await page.locator(".statusbar-item", { hasText: "CUDA C++" }).waitFor();
  return { page, workspace };
}

async function run(page: Page, command: string): Promise<void> {
  await page.keyboard.press("F1");
  await page.locator(".quick-input-box input").fill(`>${command}`);
  await page.locator(".quick-input-list .monaco-list-row", { hasText: command }).first().click();
}

async function reply(page: Page, title: string, text: string): Promise<void> {
  await page.locator(".quick-input-title", { hasText: title }).waitFor();
  await page.locator(".quick-input-box input").fill(text);
  await page.keyboard.press("Enter");
}

async function demo(page: Page): Promise<void> {
  const variable = (name: string, value: number) =>
    page.getByRole("treeitem", { name: `${name}, value ${value}`, exact: true }).waitFor();
  const focus = (thread: number) =>
    page.locator(".statusbar-item", { hasText: `block (0,0,0) thread (${thread},0,0)` });
  const frameAt = (line: number) => page.getByLabel(`Stack Frame partition, line ${line}`).first().waitFor();
  const line = lineOf(DEMO.source, "int slot = last_even");

  await run(page, "warpscope: Start the Demo");
  await focus(0).waitFor();
  await page.locator(".view-line", { hasText: "int slot = last_even" }).click();
  await page.keyboard.press("F9");
  await page.locator(".codicon-debug-breakpoint").first().waitFor();
  await page.keyboard.press("F5");
  await frameAt(line);
  await focus(1).waitFor();
  await variable("value", 31);

  for (const pane of ["Watch", "Breakpoints"]) {
    await page.getByRole("button", { name: `${pane} Section` }).click();
  }
  await page.getByRole("treeitem", { name: "thread (5,0,0)" }).filter({ hasText: "lane 5" }).click();
  await focus(5).waitFor();
  await variable("value", 45);

  await page.keyboard.press("F10");
  await variable("slot", 5);
  await page.getByRole("button", { name: "Step Back" }).click();
  await frameAt(line);

  await focus(5).click();
  await reply(page, "Go to Block and Thread", "thread 3");
  await variable("value", 73);
  await run(page, "warpscope: Show Across the Warp");
  await reply(page, "Show Across the Warp", "numbers[threadIdx.x]");
  await page.locator(".panel .view-line", { hasText: "87" }).waitFor();
  if (process.env.WARPSCOPE_TEST_SCREENSHOT) {
    await page.screenshot({ path: process.env.WARPSCOPE_TEST_SCREENSHOT });
  }
  await run(page, "Debug: Stop");
  await focus(3).waitFor({ state: "hidden" });
}

test("the extension works in VS Code", { timeout: 300_000, skip }, async (t) => {
  const family = new Family();
  const { page, workspace } = await openEditor(t, family);
  const ours = /\/adapter\.js|--interpreter=mi|warpscope (serve|__worker)|exe __worker/;
  const step = (name: string, work: () => Promise<void>) =>
    work().then(
      () => t.diagnostic(name),
      async (error: unknown) => {
        await page.screenshot({ path: path.join(SCRATCH, "failure.png") });
        throw error;
      },
    );

  await step("the demo", async () => {
    await demo(page);
    await family.allEnd(ours);
  });

  await step("F5 in a .cu file", async () => {
    await run(page, "Focus on Debug Console View");
    await page.locator(".view-line", { hasText: "int slot = last_even" }).click();
    await page.keyboard.press("F5");
    await page.locator(".repl", { hasText: "built from partition.cu -g -G" }).waitFor();
    await family.allEnd(ours);
  });

  await step("a dump", async () => {
    await run(page, "warpscope: Open a GPU Core Dump or a Recording");
    await page.locator(".quick-input-title", { hasText: "Open a GPU Core Dump" }).waitFor();
    await page.locator(".quick-input-list .monaco-list-row", { hasText: "fault-wild.nvcudmp.gz" }).click();
    await page.getByRole("treeitem", { name: "culprit, value true" }).waitFor();
    // On a busy machine VS Code can fetch the stack twice, and then shows the exception only after a click.
    await page.getByLabel("Stack Frame put [faulting instruction], line 11").click();
    await page.locator(".exception-widget", { hasText: "store of 4 bytes" }).waitFor();
    await run(page, "Debug: Stop");
    await family.allEnd(ours);
  });

  await step("a job outlives the editor", async () => {
    const job = background(t, [hostProgram("driver_user"), emptyDriver(), "load", "wait", "wait"]);
    await job.waitFor("waiting");
    const entry = { type: "warpscope", request: "attach", name: "The job", hostOnly: true };
    mkdirSync(path.join(workspace, ".vscode"));
    writeFileSync(path.join(workspace, ".vscode/launch.json"), JSON.stringify({ configurations: [entry] }));
    await page.locator("option", { hasText: entry.name }).first().waitFor({ state: "attached" });
    await page.keyboard.press("F5");
    await reply(page, "Attach to a CUDA Process", String(job.child.pid));
    await page.getByLabel("Stack Frame main").waitFor();
    await page.goto("about:blank");
    await family.allEnd(ours);
    assert.match(readFileSync(`/proc/${job.child.pid}/status`, "utf8"), /TracerPid:\s0/);
    job.child.stdin.write("end\n");
    await job.waitFor("waiting");
  });
});
