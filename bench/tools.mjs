// Times each store tool on a backlog of two sizes, with its peak memory.
//
//   node bench/tools.mjs [MESSAGES...]
import { closeSync, openSync, readdirSync, rmSync, writeSync } from "node:fs";
import { join } from "node:path";
import { peakMemory } from "../tests/server/helpers.mjs";
import { mantouBin, startBroker, tempDir } from "../tests/support/index.mjs";
import { start } from "../tests/support/system.mjs";
import { load } from "./support/load.mjs";

const BODY_BYTES = 200;
const sizes = process.argv.length > 2 ? process.argv.slice(2).map(Number) : [200_000, 2_000_000];

async function time(name, messages, args) {
  const started = performance.now();
  const child = start(mantouBin, args);
  let [peak, errors] = [0, ""];
  child.stdout.resume();
  child.stderr.on("data", (text) => (errors += text));
  const sampler = setInterval(() => {
    try {
      peak = peakMemory(child.pid);
    } catch {
      // It has just ended.
    }
  }, 5);
  const code = await new Promise((resolve) => child.on("close", resolve));
  clearInterval(sampler);
  if (code !== 0) throw new Error(`${name} failed: ${errors}`);
  const seconds = (performance.now() - started) / 1000;
  const figures = [messages, seconds.toFixed(2), Math.round(messages / seconds), Math.round(peak / 2 ** 20)];
  console.log(name.padEnd(8) + figures.map((figure) => String(figure).padStart(12)).join(""));
}

function damage(dataDir) {
  const oldest = readdirSync(dataDir).filter((name) => name.endsWith(".compacted")).sort()[0];
  const file = openSync(join(dataDir, oldest), "r+");
  writeSync(file, Buffer.alloc(4096), 0, 4096, 8192);
  closeSync(file);
}

console.log("tool".padEnd(8) + ["messages", "seconds", "a second", "peak MiB"].map((title) => title.padStart(12)).join(""));
for (const count of sizes) {
  const folder = tempDir();
  const [source, copy, file] = ["source", "copy", "export.jsonl"].map((name) => join(folder, name));
  const broker = await startBroker({ dataDir: source });
  await load(broker.tcpUrl, ["/queue/backlog", "--mode", "fill", "--persistent", "--count", count, "--size", BODY_BYTES]);
  await broker.stop();

  await time("check", count, ["store", "check", "--data-dir", source]);
  await time("export", count, ["store", "export", file, "--data-dir", source]);
  await time("import", count, ["store", "import", file, "--data-dir", copy]);
  damage(copy);
  await time("repair", count, ["store", "repair", "--data-dir", copy]);
  const target = await startBroker({ dataDir: join(folder, "target") });
  await time("replay", count, ["replay", source, "--url", target.tcpUrl]);
  await target.stop();
  rmSync(folder, { recursive: true });
}
