// Builds, and fails if that changed the built files, which are committed so that installing needs no Node.
import { execSync } from "node:child_process";
import { readFileSync, readdirSync } from "node:fs";
import { join } from "node:path";

const FOLDERS = ["prebuilt", "../ipython_pickleviz/render/static"];

function contents() {
  const entries = FOLDERS.flatMap((folder) => readdirSync(folder, { recursive: true, withFileTypes: true }));
  const paths = entries.filter((entry) => entry.isFile()).map((entry) => join(entry.parentPath, entry.name));
  return new Map(paths.map((path) => [path, readFileSync(path, "utf8")]));
}

const before = contents();
execSync("npm run build", { stdio: "inherit" });
const after = contents();
const stale = [...new Set([...before.keys(), ...after.keys()])].filter((path) => before.get(path) !== after.get(path));
if (stale.length) throw new Error(`These built files were out of date. Commit them:\n${stale.join("\n")}`);
