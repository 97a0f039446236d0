// A STOMP client for millions of frames: it writes text, and only counts what comes back.
import { once } from "node:events";
import { createConnection } from "node:net";

const FRAMES_A_WRITE = 2000;

/**
 * @param {string} command
 * @param {Record<string, unknown>} headers
 * @param {string} [body]
 */
export function frame(command, headers, body = "") {
  let head = command;
  for (const name in headers) head += `\n${name}:${headers[name]}`;
  return `${head}\n\n${body}\0`;
}

export class BulkClient {
  #frames = 0;
  #wake = () => {};
  /** @type {Error | undefined} */
  #failure;

  /**
   * @param {{ stompPort: number }} broker
   * @param {Record<string, unknown>} [headers]
   */
  static async connect(broker, headers) {
    const client = new BulkClient(createConnection(broker.stompPort, "127.0.0.1").setNoDelay());
    client.socket.write(frame("CONNECT", { "accept-version": "1.2", ...headers }));
    await client.receive(1);
    return client;
  }

  /** @param {import("node:net").Socket} socket */
  constructor(socket) {
    this.socket = socket;
    let last = Buffer.alloc(0);
    socket.on("data", (bytes) => {
      for (let at = bytes.indexOf(0); at >= 0; at = bytes.indexOf(0, at + 1)) this.#frames++;
      last = bytes;
      this.#wake();
    });
    socket.on("error", () => {});
    socket.on("close", () => {
      this.#failure = new Error(`the broker closed the connection after: ${last.subarray(-300)}`);
      this.#wake();
    });
  }

  /** Waits for so many more frames. @param {number} count */
  async receive(count) {
    while (this.#frames < count) {
      if (this.#failure) throw this.#failure;
      await new Promise((resolve) => (this.#wake = () => resolve(undefined)));
    }
    this.#frames -= count;
  }

  /**
   * Writes a frame for each index.
   * @param {number} count
   * @param {(index: number) => string} frameOf
   */
  async write(count, frameOf) {
    for (let index = 0; index < count; ) {
      let text = "";
      for (const end = Math.min(count, index + FRAMES_A_WRITE); index < end; index++) text += frameOf(index);
      if (this.#failure) throw this.#failure;
      if (!this.socket.write(text, "latin1")) await once(this.socket, "drain");
    }
  }

  /**
   * As `write`, and waits until the broker has taken them all.
   * @param {number} count
   * @param {(index: number) => string} frameOf
   */
  async request(count, frameOf) {
    await this.write(count, (index) => (index < count - 1 ? frameOf(index) : frameOf(index).replace("\n", "\nreceipt:r\n")));
    await this.receive(1);
  }
}
