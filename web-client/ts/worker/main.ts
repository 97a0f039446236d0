// The entry of mantou-worker.js, which a browser runs as a worker and Node imports.
import { initSync } from "#core";
import type { Hello, Port, ToHost, ToTab } from "../protocol.js";
import { Candidate } from "./election.js";
import { Host } from "./host.js";

const hostsInThisThread = new Map<string, Host>();

/** Serves a user of the package in Node. Those with one name share a broker, as tabs do. */
export function serveInThisThread(
  hello: Hello,
  port: Port<ToTab, ToHost>,
  wasmUrl: string,
  readFile: (url: string) => Uint8Array<ArrayBuffer>,
): void {
  const { name } = hello.settings;
  const running = hostsInThisThread.get(name);
  if (running && !running.stopping) return running.admit(hello, port);
  initSync({ module: readFile(wasmUrl) });
  const host = new Host();
  hostsInThisThread.set(name, host);
  host.admit(hello, port);
  void host.run(Promise.resolve()).then(() => hostsInThisThread.get(name) === host && hostsInThisThread.delete(name));
}

if ("WorkerGlobalScope" in globalThis) {
  const candidate = new Candidate();
  addEventListener("error", ({ error }) => candidate.crash(error));
  addEventListener("unhandledrejection", ({ reason }) => candidate.crash(reason));
  if ("onconnect" in globalThis)
    addEventListener("connect", (event) => candidate.listen((event as MessageEvent).ports[0]));
  else candidate.listen(globalThis);
}
