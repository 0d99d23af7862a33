// Bundles the explorer into the Python package, with the licence of each library that it holds.

import { readdirSync, readFileSync } from "node:fs";
import { build } from "esbuild";

const options = {
  entryPoints: { bundle: "src/index.jsx" },
  outdir: "../../workbench/_report/explorer",
  bundle: true,
  minify: true,
  format: "esm",
  target: ["chrome111", "firefox115", "safari16.4"],
  jsx: "automatic",
  jsxImportSource: "preact",
  legalComments: "none",
};

function licences(files) {
  const folders = new Set(files.map((file) => file.match(/^node_modules\/(@[^/]+\/)?[^/]+/)?.[0]).filter(Boolean));
  return [...folders].sort().map((folder) => {
    const file = readdirSync(folder).find((name) => /^licen[cs]e/i.test(name));
    return `${folder.replace("node_modules/", "")}\n\n${readFileSync(`${folder}/${file}`, "utf8").trim()}`;
  });
}

const { metafile } = await build({ ...options, metafile: true, write: false });
const notice = licences(Object.keys(metafile.inputs)).join("\n\n");
await build({ ...options, footer: { js: `/* Built from ext/explorer, with these libraries.\n\n${notice}\n*/` } });
