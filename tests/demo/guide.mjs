// The examples of docs/browser-guide.md.
import { appendFileSync, mkdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { repoRoot, tempDir } from "../support/index.mjs";

const guide = readFileSync(join(repoRoot, "docs/browser-guide.md"), "utf8");
const examples = [...guide.matchAll(/^```(\w+)\n(.*?)^```$/gms)].map(([, language, code]) => ({ language, code }));
const commands = examples.filter(({ language }) => language === "sh").flatMap(({ code }) => code.trim().split("\n"));

/** The first command that has these words. */
export const command = (words) => commands.find((line) => line.includes(words));

/** A folder with each example in the file that its first line names, as `edit` leaves it, and these packages. */
export function writeApp(packages, edit = (code) => code) {
  const folder = tempDir();
  for (const { code } of examples.filter(({ language }) => language !== "sh")) {
    const [, name, continued] = code.match(/^(?:\/\/|#|<!--) ([\w./-]+)(, continued)?/);
    (continued ? appendFileSync : writeFileSync)(join(folder, name), edit(code));
  }
  // What `npm install` does with a folder, short of building it again.
  mkdirSync(join(folder, "node_modules/.bin"), { recursive: true });
  symlinkSync(repoRoot, join(folder, "node_modules/mantou"));
  for (const name of packages) symlinkSync(join(repoRoot, "node_modules", name), join(folder, "node_modules", name));
  return folder;
}
