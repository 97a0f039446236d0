// One tab, as the host sees it.
import type { Hello, Port, ToHost, ToTab } from "../protocol.js";
import type { Endpoint } from "./wires.js";

/** How far a port, which has no flow control of its own, may run ahead of its tab. */
const UNCONFIRMED_BYTES = 1 << 20;

export class Guest {
  readonly hello: Hello;
  readonly port: Port<ToTab, ToHost>;
  /** The core's connections, by the tab's numbers for them. */
  readonly connections = new Map<number, bigint>();
  awake = true;
  /** Set once the tab has closed or crashed, while its last words may still be on their way. */
  departed = false;

  constructor(hello: Hello, port: Port<ToTab, ToHost>) {
    this.hello = hello;
    this.port = port;
  }

  tell(message: ToTab): void {
    this.port.postMessage(message);
  }

  /** A socket's client may ack automatically, so its output counts as written only once the tab has it. */
  endpoint(connection: number, socket: boolean): Endpoint {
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
