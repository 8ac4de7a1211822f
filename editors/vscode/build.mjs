// Bundles the extension, the adapter and the tests, each into one file that needs only Node.

import { copyFileSync, readdirSync, readFileSync, writeFileSync } from "node:fs";

import { build } from "esbuild";

const options = { bundle: true, platform: "node", target: "node20", external: ["vscode", "playwright-core"] };

const { metafile } = await build({
  ...options,
  entryPoints: { extension: "src/extension/main.ts", adapter: "src/adapter/main.ts" },
  outdir: "dist",
  metafile: true,
});
await build({ ...options, entryPoints: ["test/*.test.ts"], outdir: "dist" });
copyFileSync("../../demo/partition.warps", "dist/partition.warps");
copyFileSync("../../LICENSE", "dist/LICENSE.txt");

const bundled = Object.keys(metafile.inputs).flatMap(
  (file) => /^node_modules\/(@[^/]+\/)?[^/]+/.exec(file)?.[0] ?? [],
);
const notices = [...new Set(bundled)].flatMap((folder) => {
  const { name, version } = JSON.parse(readFileSync(`${folder}/package.json`, "utf8"));
  const files = readdirSync(folder).filter((file) => /^(licen[cs]e|notice)/i.test(file));
  return [
    `===== ${name} ${version} =====`,
    ...files.map((file) => readFileSync(`${folder}/${file}`, "utf8")),
  ];
});
writeFileSync("dist/THIRD-PARTY.txt", notices.join("\n\n"));
