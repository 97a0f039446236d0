import { rmSync } from "node:fs";
import { startBroker } from "../../tests/support/index.mjs";

/** Runs `work` with a new broker, whose data is removed as soon as it is over. */
export async function withBroker(options, work) {
  const broker = await startBroker(options);
  try {
    return await work(broker);
  } finally {
    await broker.kill9();
    rmSync(broker.dataDir, { recursive: true });
  }
}
