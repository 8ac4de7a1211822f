// Real VS Code with the packaged extension: code-server, in headless Chromium. The tests share one.

import { execFileSync, spawn, spawnSync } from "node:child_process";
import { randomUUID } from "node:crypto";
import { mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import path from "node:path";
import { createInterface } from "node:readline";
import { after, test, type TestContext } from "node:test";

import { type Browser, chromium, type Locator, type Page } from "playwright-core";

import { quoteForShell } from "../../src/programs";
import { Family, SCRATCH, WARPSCOPE } from "../client";

export const which = (name: string) =>
  spawnSync("sh", ["-c", `command -v ${name}`], { encoding: "utf8" }).stdout.trim();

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
/** The processes of a session. */
export const SESSION = /\/adapter\.js|--interpreter=mi|warpscope (serve|__worker)|exe __worker/;

const family = new Family();
let home: string | undefined;
let started: Promise<{ browser: Browser; address: string; password: string }> | undefined;

function write(file: string, content: string | Buffer): string {
  mkdirSync(path.dirname(file), { recursive: true });
  writeFileSync(file, content);
  return file;
}

async function start(home: string): Promise<{ browser: Browser; address: string; password: string }> {
  const [data, vsix, password] = [path.join(home, "data"), path.join(home, "warpscope.vsix"), randomUUID()];
  write(path.join(data, "User/settings.json"), JSON.stringify(SETTINGS));
  write(path.join(data, "Machine/settings.json"), JSON.stringify({ "warpscope.warpscopePath": WARPSCOPE }));
  // The extensions get the PATH of a login shell.
  write(path.join(home, ".profile"), `PATH=${quoteForShell(process.env.PATH ?? "")}`);
  execFileSync("scripts/package-extension", [vsix]);

  // code-server needs the Node that was installed with it. The programs see no GPU, also where there is one.
  const PATH = `${path.dirname(which("code-server"))}:${process.env.PATH}`;
  const own = {
    HOME: home,
    XDG_CACHE_HOME: path.join(home, ".cache"),
    PASSWORD: password,
    EXTENSIONS_GALLERY: "{}",
  };
  const env = { ...family.env, ...own, PATH, CUDA_VISIBLE_DEVICES: "" };
  const folders = ["--user-data-dir", data, "--extensions-dir", path.join(home, "extensions")];
  const flags = [...folders, "--config", path.join(home, "config.yaml")];
  execFileSync("code-server", [...flags, "--install-extension", vsix], { env });
  const quiet = ["--disable-telemetry", "--disable-update-check", "--disable-workspace-trust"];
  const server = spawn("code-server", [...flags, ...quiet, "--bind-addr", "127.0.0.1:0"], {
    env,
    stdio: ["ignore", "pipe", "ignore"],
  });
  for await (const line of createInterface(server.stdout)) {
    const address = /HTTP server listening on (\S+)/.exec(line)?.[1];
    if (address) {
      server.stdout.resume();
      const options = { executablePath: which("chromium"), args: ["--disable-gpu", "--disable-quic"] };
      return { browser: await chromium.launch(options), address, password };
    }
  }
  throw new Error("code-server has ended");
}

after(async () => {
  await (await started?.catch(() => undefined))?.browser.close();
  family.kill();
  if (home) {
    rmSync(home, { recursive: true, force: true, maxRetries: 3 });
  }
});

export class Editor {
  readonly family = family;

  constructor(
    readonly page: Page,
    readonly workspace: string,
  ) {}

  /** Writes a file of the workspace. */
  write(file: string, content: string | Buffer): string {
    return write(path.join(this.workspace, file), content);
  }

  /** What appears under it would be covered by tooltips and buttons. */
  private async putPointerAway(): Promise<void> {
    await this.page.mouse.move(20, 600);
  }

  async run(command: string): Promise<void> {
    await this.putPointerAway();
    await this.page.keyboard.press("F1");
    await this.page.locator(".quick-input-box input").fill(`>${command}`);
    await this.page.locator(".quick-input-list .monaco-list-row", { hasText: command }).first().click();
  }

  async reply(title: string, text: string): Promise<void> {
    await this.page.locator(".quick-input-title", { hasText: title }).waitFor();
    await this.page.locator(".quick-input-box input").fill(text);
    await this.page.keyboard.press("Enter");
  }

  /** Opens a file by its path in the workspace. */
  async edit(file: string): Promise<void> {
    await this.run("Go to File...");
    await this.page.locator(".quick-input-box input").fill(file);
    await this.page
      .locator(".quick-input-list .monaco-list-row", { hasText: path.basename(file) })
      .first()
      .click();
    await this.shows(file);
  }

  /** Debugs a dump or a recording at the top of the workspace. */
  async open(file: string): Promise<void> {
    await this.run("warpscope: Open a GPU Core Dump or a Recording");
    await this.page.locator(".quick-input-title", { hasText: "Open a GPU Core Dump" }).waitFor();
    await this.page.locator(".quick-input-list .monaco-list-row").first().waitFor();
    await this.page.locator(".quick-input-box input").fill(`${this.workspace}/`);
    await this.page.locator(".quick-input-list .monaco-list-row", { hasText: file }).click();
  }

  /** Waits until the path of the file in front ends like this. */
  async shows(file: string): Promise<void> {
    await this.page.locator(`.editor-instance .monaco-editor[data-uri*="${file}"]`).first().waitFor();
  }

  async stop(): Promise<void> {
    await this.run("Debug: Stop");
    await this.debuggingEnds();
  }

  /** The editor keeps a session for up to a second after its processes have gone. Until then, F5 means Continue. */
  async debuggingEnds(): Promise<void> {
    await this.button("Stop").waitFor({ state: "hidden" });
    await family.allEnd(SESSION);
  }

  button(name: string): Locator {
    return this.page.getByRole("button", { name: new RegExp(`^${name}( \\(.*)?$`) }).first();
  }

  async press(button: string): Promise<void> {
    await this.button(button).click();
    await this.putPointerAway();
  }

  /** Folds the other sections of the side bar, since a list has only the rows that are in sight. */
  async unfoldOnly(...wanted: string[]): Promise<void> {
    for (const section of ["Variables", "Watch", "Call Stack", "Breakpoints", "GPU"]) {
      const header = this.page.getByRole("button", { name: `${section} Section` });
      if (
        (await header.count()) &&
        (await header.getAttribute("aria-expanded")) !== String(wanted.includes(section))
      ) {
        await header.locator(".twisty-container").click();
      }
    }
  }

  /** For the next test in this window. Most sections are there only during a session. */
  async unfoldAsUsual(): Promise<void> {
    await this.unfoldOnly("Variables", "Call Stack", "Breakpoints", "GPU");
  }

  /** Types into the Debug Console. */
  async evaluate(text: string): Promise<void> {
    await this.run("Focus on Debug Console View");
    await this.page.keyboard.type(text);
    await this.page.keyboard.press("Enter");
  }

  /** Opens the menu of a row, and returns its entries. */
  async menuOf(row: Locator): Promise<string[]> {
    await row.click({ button: "right" });
    const entries = this.page.locator(".monaco-menu .action-item:not(.disabled) .action-label");
    await entries.first().waitFor();
    return (await entries.allTextContents()).filter(Boolean);
  }

  /** A menu ignores a click that comes at once, so this takes the keyboard. */
  async choose(row: Locator, entry: string): Promise<void> {
    await this.menuOf(row);
    await this.page.getByRole("menuitem", { name: entry }).hover();
    await this.page.keyboard.press("Enter");
    await this.putPointerAway();
  }

  async toggle(row: Locator): Promise<void> {
    await row.locator(".monaco-tl-twistie").click();
  }

  line(text: string): Locator {
    return this.page.locator(".editor-instance .view-line", { hasText: text }).first();
  }

  variable(name: string, value?: string | number): Locator {
    const label = `${name}, value ${value ?? ""}`;
    return this.page
      .locator(`.debug-variables [aria-label${value === undefined ? "^" : ""}="${label}"]`)
      .first();
  }

  frame(name: string, line: number): Locator {
    return this.page.getByLabel(`Stack Frame ${name}, line ${line},`).first();
  }

  /** In the Call Stack. */
  reason(text: string): Locator {
    return this.page.locator(".pane:has(.debug-call-stack)").getByText(text).locator("visible=true").first();
  }

  focus(block: number, thread: number): Locator {
    return this.page.locator(".statusbar-item", { hasText: `block (${block},0,0) thread (${thread},0,0)` });
  }

  /** Of the GPU view. */
  row(text: string | RegExp): Locator {
    return this.page.locator(".customview-tree .monaco-list-row", { hasText: text }).first();
  }

  breakpoints(): Locator {
    return this.page.locator(".debug-breakpoints .monaco-list-row");
  }

  console(text: string): Locator {
    return this.page.locator(".repl", { hasText: text });
  }

  exception(text: string): Locator {
    return this.page.locator(".exception-widget", { hasText: text });
  }

  message(text: string): Locator {
    return this.page.locator(".notification-toast", { hasText: text });
  }
}

/** A window takes long to open, so the next test has it too, unless this one has failed or has left it. */
let spare: Editor | undefined;

async function newWindow(): Promise<Editor> {
  home ??= mkdtempSync(path.join(tmpdir(), "warpscope-browser-"));
  const { browser, address, password } = await (started ??= start(home));
  const page = await browser.newPage({ viewport: { width: 1280, height: 900 } });
  const editor = new Editor(page, path.join(mkdtempSync(path.join(home, "window-")), "kernels"));
  editor.write("src/empty.cu", "");
  await page.request.post(`${address}login`, { form: { password } });
  await page.goto(`${address}?folder=${editor.workspace}`);
  await page
    .getByRole("treeitem", { name: "empty.cu" })
    .or(page.getByRole("treeitem", { name: "src" }))
    .first()
    .waitFor();
  page.setDefaultTimeout(Number(process.env.WARPSCOPE_TEST_TIME_LIMIT ?? 60) * 1000);
  // The file's language is known once the extensions are.
  await editor.edit("src/empty.cu");
  await page.locator(".statusbar-item", { hasText: "CUDA C++" }).waitFor();
  return editor;
}

async function tidyUp(editor: Editor): Promise<void> {
  await editor.page.keyboard.press("Escape");
  if (await editor.button("Stop").count()) {
    await editor.unfoldAsUsual();
    await editor.stop();
  }
  for (const command of ["Remove All Breakpoints", "Close All Editors", "Clear All Notifications"]) {
    await editor.run(command);
  }
  for (const entry of readdirSync(editor.workspace)) {
    rmSync(path.join(editor.workspace, entry), { recursive: true });
  }
}

/** A test whose workspace has `files`, each from a path in the repository. Its last screen is saved. */
export function scene(
  name: string,
  files: Record<string, string>,
  play: (editor: Editor, t: TestContext) => Promise<void>,
  needs = ["chromium", "code-server"],
): void {
  const missing = needs.find((tool) => !which(tool));
  test(
    name,
    { timeout: 300_000, skip: missing && `needs ${missing}, from scripts/install-tools` },
    async (t) => {
      const editor = spare ?? (await newWindow());
      const { page } = editor;
      spare = undefined;
      for (const [file, source] of Object.entries(files)) {
        editor.write(file, source.endsWith(".xz") ? unpack(source) : readFileSync(source));
      }
      try {
        await play(editor, t).finally(() =>
          page.screenshot({ path: path.join(SCRATCH, `${name.replace(/\W+/g, "-")}.png`) }),
        );
        if (page.url() !== "about:blank") {
          await tidyUp(editor);
          spare = editor;
        }
      } finally {
        if (!spare) {
          // Unlike a closed page, this tells the server that the window has gone.
          await page.goto("about:blank");
          await page.close();
        }
      }
    },
  );
}

function unpack(file: string): Buffer {
  return execFileSync("xz", ["-dc", file], { maxBuffer: 1 << 28 });
}
