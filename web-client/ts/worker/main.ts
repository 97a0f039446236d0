// The entry of mantou-worker.js, which a browser runs as a worker. Where none can be started, mantou.js calls it.
import { initSync } from "#core";
import { brokerKey, type Hello, type Port, type ToHost, type ToTab } from "../protocol.js";
import { Candidate } from "./election.js";
import { Host } from "./host.js";

const hostsInThisThread = new Map<string, Host>();
const candidatesInThisThread = new Map<string, Candidate>();

/** Does for a service worker what a tab's own worker does for the tab. */
export function standInThisThread(name: string, port: MessagePort): void {
  const candidate = candidatesInThisThread.get(name) ?? new Candidate();
  candidatesInThisThread.set(name, candidate);
  candidate.listen(port);
}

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

// An app's own worker may import this too, and has another name.
if ("WorkerGlobalScope" in globalThis && self.name?.startsWith(brokerKey(""))) {
  const candidate = new Candidate();
  addEventListener("error", ({ error }) => candidate.crash(error));
  addEventListener("unhandledrejection", ({ reason }) => candidate.crash(reason));
  if ("onconnect" in globalThis)
    addEventListener("connect", (event) => candidate.listen((event as MessageEvent).ports[0]));
  else candidate.listen(globalThis);
}
