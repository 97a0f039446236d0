// Gets Chromium to give back the room of deleted records, which it otherwise does only as more is written.
//
// Deleting a database makes it compact the log that all databases of an origin share. Any database will do.
import { ignore, sleep } from "../../platform.js";
import { resultOf } from "./records.js";

/** Each round moves the garbage one step closer to its end. */
const ROUNDS = 3;
const PAUSE_MS = 300;

export class Sweeper {
  readonly #scratchName: string;
  #roundsLeft = 0;

  constructor(databaseName: string) {
    this.#scratchName = `${databaseName} (Mantou's scratch)`;
  }

  /** Sweeps in the background, soon. */
  async request(): Promise<void> {
    const isUnderWay = this.#roundsLeft > 0;
    this.#roundsLeft = ROUNDS;
    if (isUnderWay) return;
    for (await sleep(PAUSE_MS); this.#roundsLeft > 0; this.#roundsLeft--) {
      // A round that fails only leaves the room taken for longer.
      await this.#sweep().catch(ignore);
      await sleep(PAUSE_MS);
    }
  }

  cancel(): void {
    this.#roundsLeft = 0;
  }

  async #sweep(): Promise<void> {
    (await resultOf(indexedDB.open(this.#scratchName))).close();
    await resultOf(indexedDB.deleteDatabase(this.#scratchName));
  }
}
