// Moves bytes between the core's connections and whatever is at their other ends.
import type { Core, Taken } from "#core";
import { Queue } from "../platform.js";

export interface Endpoint {
  /** The pieces share a buffer, which it may keep. Returns whether that counts as written. If not, `Wires.written` follows. */
  write(pieces: Uint8Array[]): boolean;
  close(): void;
  /** Whether its life is known without heart-beats. A hidden tab's timers are too slow for those. */
  provenAlive: boolean;
}

interface Wire {
  /** Absent once the peer has gone. What it sent still takes effect. */
  endpoint?: Endpoint;
  /** What the core has no room for yet. `undefined` stands for the end. */
  input: Queue<Uint8Array | undefined>;
  unconfirmed?: Taken;
}

function piecesOf(output: Taken): Uint8Array[] {
  const bytes = output.bytes();
  let end = 0;
  return Array.from(output.pieceLengths(), (length) => bytes.subarray(end, (end += length)));
}

export class Wires {
  readonly #core: Core;
  readonly #wires = new Map<bigint, Wire>();

  constructor(core: Core) {
    this.#core = core;
  }

  add(connection: bigint, endpoint: Endpoint): void {
    this.#wires.set(connection, { endpoint, input: new Queue() });
  }

  input(connection: bigint, bytes: Uint8Array | undefined): void {
    const wire = this.#wires.get(connection);
    if (!wire) return;
    wire.input.push(bytes);
    this.#feed(connection, wire);
  }

  /** The peer has gone. */
  end(connection: bigint): void {
    const wire = this.#wires.get(connection);
    if (!wire?.endpoint) return;
    wire.endpoint = undefined;
    this.input(connection, undefined);
  }

  written(connection: bigint): void {
    const wire = this.#wires.get(connection);
    if (!wire?.unconfirmed) return;
    this.#core.outputWritten(connection, wire.unconfirmed);
    wire.unconfirmed = undefined;
    this.wake(connection);
  }

  wake(connection: bigint): void {
    const wire = this.#wires.get(connection);
    if (!wire) return;
    this.#feed(connection, wire);
    const output = wire.endpoint && this.#core.takeOutput(connection);
    if (!output) return;
    if (wire.endpoint!.write(piecesOf(output))) this.#core.outputWritten(connection, output);
    else wire.unconfirmed = output;
  }

  probe(connection: bigint): void {
    if (this.#wires.get(connection)?.endpoint?.provenAlive) this.#core.handleAlive(connection);
  }

  close(connection: bigint): void {
    const wire = this.#wires.get(connection);
    if (wire?.endpoint) {
      // The last frames, such as an ERROR, can only be taken once the output before them counts as written.
      this.wake(connection);
      this.written(connection);
      wire.endpoint.close();
    }
    wire?.unconfirmed?.free();
    this.#wires.delete(connection);
    this.#core.disconnected(connection);
  }

  closeAll(): void {
    for (const connection of this.#wires.keys()) this.close(connection);
  }

  #feed(connection: bigint, { input }: Wire): void {
    while (input.length > 0 && (!input.first || this.#core.wantsInput(connection))) {
      const bytes = input.shift();
      if (bytes) this.#core.handleInput(connection, bytes);
      else this.#core.handleEndOfInput(connection);
    }
  }
}
