export { freePort, freePorts, mantou, mantouBin, startBroker } from "./broker.mjs";
export { launchBrowser } from "./browser.mjs";
export { certificate } from "./certificate.mjs";
export { browse, connect, open, StompError } from "./client.mjs";
export { encodeFrame, FrameParser } from "./frames.mjs";
export { serveStatic } from "./static.mjs";
export { repoRoot, run, sleep, tempDir, until } from "./system.mjs";
