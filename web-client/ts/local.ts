// A session's way to a core in this browser, which asks for no login.
import type { Peer } from "./attachment.js";
import { readFrames } from "./frames.js";
import { encoder } from "./platform.js";
import { GREETING, type Connection, type Transport } from "./session.js";

export const localTransport = (open: (peer: Peer) => Connection | undefined): Transport => ({
  connect({ receive, closed }) {
    const connection = open({ receive: (piece) => readFrames(piece, receive), closed });
    connection?.send(encoder.encode(`CONNECT\n${GREETING}host:/\nflow:refuse\n\n\0`));
    return connection;
  },
});
