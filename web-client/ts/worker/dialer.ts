// Opens the link's WebSocket when the core asks for it.
import type { Core } from "#core";
import { defer, describe, encoder, toSocketData, type Deferred } from "../platform.js";
import type { Passcodes } from "./passcodes.js";
import type { Wires } from "./wires.js";

/** For opening the socket, once the passcode is there. */
const OPEN_TIMEOUT_MS = 10_000;

export class Dialer {
  readonly #core: Core;
  readonly #wires: Wires;
  readonly #passcodes: Passcodes;
  /** Rejected to end the dial that is under way. */
  #current?: Deferred<never>;

  constructor(core: Core, wires: Wires, passcodes: Passcodes) {
    this.#core = core;
    this.#wires = wires;
    this.#passcodes = passcodes;
  }

  async dial(url: string): Promise<void> {
    const givenUp = (this.#current = defer<never>());
    let socket: WebSocket | undefined;
    let timer: ReturnType<typeof setTimeout> | undefined;
    try {
      const passcode = await Promise.race([this.#passcodes.get(), givenUp.promise]);
      socket = new WebSocket(url, ["v12.stomp", "v11.stomp"]);
      socket.onerror = () => givenUp.reject(`cannot connect to ${url}`);
      timer = setTimeout(() => givenUp.reject(`${url} does not answer`), OPEN_TIMEOUT_MS);
      await Promise.race([new Promise((resolve) => (socket!.onopen = resolve)), givenUp.promise]);
      this.#serve(socket, this.#core.linkConnected(passcode));
    } catch (reason) {
      socket?.close();
      if (this.#current !== givenUp) return;
      this.#core.linkFailed(describe(reason));
    } finally {
      clearTimeout(timer);
    }
    this.#core.turn();
  }

  /** Drops a dial that is under way, without a word to the core. */
  stop(): void {
    this.#current?.reject("stopped");
    this.#current = undefined;
  }

  #serve(socket: WebSocket, connection: bigint): void {
    socket.binaryType = "arraybuffer";
    this.#wires.add(connection, {
      provenAlive: false,
      // The link's own window bounds what the socket buffers.
      write(pieces) {
        for (const piece of pieces) socket.send(toSocketData(piece));
        return true;
      },
      close() {
        socket.onmessage = socket.onclose = null;
        socket.close();
      },
    });
    socket.onmessage = ({ data }: MessageEvent<string | ArrayBuffer>) => {
      this.#wires.input(connection, typeof data === "string" ? encoder.encode(data) : new Uint8Array(data));
      this.#core.turn();
    };
    socket.onclose = () => {
      this.#wires.end(connection);
      this.#core.turn();
    };
  }
}
