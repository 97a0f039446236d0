// One tab, as the host sees it.
import type { Deferred } from "../platform.js";
import type { Hello, Port, ToHost, ToTab, Traffic } from "../protocol.js";
import type { Runner } from "./runner.js";
import type { Endpoint, Wires } from "./wires.js";

/** How far a port, which has no flow control of its own, may run ahead of its tab. */
const UNCONFIRMED_BYTES = 1 << 20;

export class Guest {
  readonly hello: Hello;
  readonly port: Port<ToTab, ToHost>;
  /** The core's connections, by the tab's numbers for them. */
  readonly connections = new Map<number, bigint>();
  welcomed = false;
  awake = true;
  /** Set once the tab has closed or crashed, while its last words may still be on their way. */
  departed = false;
  /** Resolved when the tab connects again, during a restart of the broker. */
  reconnected?: Deferred<void>;

  constructor(hello: Hello, port: Port<ToTab, ToHost>) {
    this.hello = hello;
    this.port = port;
  }

  tell(message: ToTab): void {
    this.port.postMessage(message);
  }

  relay(message: Traffic, { core, wires }: Runner): void {
    const connection = this.connections.get(message.connection);
    switch (message.type) {
      case "connect": {
        const made = core.connect();
        this.connections.set(message.connection, made);
        return wires.add(made, this.#endpoint(message.connection, message.socket));
      }
      case "input":
        return void (connection && wires.input(connection, message.bytes));
      case "taken":
        return void (connection && wires.written(connection));
      case "disconnect":
        this.connections.delete(message.connection);
        return void (connection && wires.end(connection));
    }
  }

  disconnect(wires: Wires | undefined): void {
    for (const connection of this.connections.values()) wires?.end(connection);
    this.connections.clear();
  }

  /** A socket's client may ack automatically, so its output counts as written only once the tab has it. */
  #endpoint(connection: number, socket: boolean): Endpoint {
    let unconfirmedBytes = 0;
    return {
      provenAlive: true,
      write: (pieces) => {
        for (const piece of pieces) unconfirmedBytes += piece.length;
        const confirm = socket || unconfirmedBytes > UNCONFIRMED_BYTES;
        if (confirm) unconfirmedBytes = 0;
        this.port.postMessage({ type: "output", connection, pieces, confirm }, { transfer: [pieces[0].buffer] });
        return !confirm;
      },
      close: () => {
        this.connections.delete(connection);
        this.tell({ type: "closed", connection });
      },
    };
  }
}
