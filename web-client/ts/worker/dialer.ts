// Opens the link's WebSocket when the core asks for it.
import type { Core } from "#core";
import { defer, describe, encoder, toSocketData, type Deferred } from "../platform.js";
import type { Wires } from "./wires.js";

/** For getting the passcode and opening the socket together. */
const DIAL_TIMEOUT_MS = 10_000;

export class Dialer {
  readonly #core: Core;
  readonly #wires: Wires;
  readonly #askForPasscode: (attempt: number) => void;
  #attempt = 0;
  #passcode?: Deferred<string | undefined>;
  #givenUp?: Deferred<never>;

  constructor(core: Core, wires: Wires, askForPasscode: (attempt: number) => void) {
    this.#core = core;
    this.#wires = wires;
    this.#askForPasscode = askForPasscode;
  }

  async dial(url: string): Promise<void> {
    const attempt = ++this.#attempt;
    const givenUp = (this.#givenUp = defer<never>());
    let socket: WebSocket | undefined;
    const late = () => givenUp.reject(socket ? `${url} does not answer` : "no passcode came in time");
    const timer = setTimeout(late, DIAL_TIMEOUT_MS);
    try {
      this.#passcode = defer();
      this.#askForPasscode(attempt);
      const passcode = await Promise.race([this.#passcode.promise, givenUp.promise]);
      socket = new WebSocket(url, ["v12.stomp", "v11.stomp"]);
      socket.onerror = () => givenUp.reject(`cannot connect to ${url}`);
      await Promise.race([new Promise((resolve) => (socket!.onopen = resolve)), givenUp.promise]);
      this.#serve(socket, this.#core.linkConnected(passcode));
    } catch (reason) {
      socket?.close();
      if (attempt !== this.#attempt) return;
      this.#core.linkFailed(describe(reason));
    } finally {
      clearTimeout(timer);
    }
    this.#core.turn();
  }

  takePasscode(attempt: number, passcode?: string, error?: string): void {
    if (attempt !== this.#attempt) return;
    if (error === undefined) this.#passcode?.resolve(passcode);
    else this.#passcode?.reject(`the passcode function failed: ${error}`);
  }

  /** Drops a dial that is under way, without a word to the core. */
  stop(): void {
    this.#attempt++;
    this.#givenUp?.reject("stopped");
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
