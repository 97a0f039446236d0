// Checks the options of `Broker.open` and `connect`, and puts them in the one form by which tabs compare them.
import { MantouError } from "./errors.js";
import type { PluginSettings, Settings } from "./protocol.js";
import { requireText } from "./publisher.js";
import type { OpenOptions, Plugin, Upstream } from "./types.js";

/** Where a server is, and who logs in there. */
export type Server = Omit<NonNullable<Settings["upstream"]>, "share">;

export function requireKnownKeys(options: object, known: string[], what: string): void {
  if (typeof options !== "object" || options === null)
    throw new MantouError("invalid", `the options of ${what} must be an object`);
  const unknown = Object.keys(options).find((key) => !known.includes(key));
  if (unknown) throw new MantouError("invalid", `${what} has no option "${unknown}"; it has ${known.join(", ")}`);
}

function requireTexts(values: unknown, what: string): string[] {
  if (!Array.isArray(values)) throw new MantouError("invalid", `${what} must be a list`);
  for (const value of values) requireText(value, `each of ${what}`);
  return values as string[];
}

function resolveUrl(url: string | URL, what: string): URL {
  try {
    return new URL(url, globalThis.document?.baseURI ?? globalThis.location?.href);
  } catch (cause) {
    throw new MantouError("invalid", `${what} is not an absolute URL: ${JSON.stringify(url)}`, { cause });
  }
}

function toSocketUrl(url: string, what: string): string {
  const address = resolveUrl(url, what).href.replace(/^http/, "ws");
  if (!/^wss?:/.test(address)) throw new MantouError("invalid", `${what} must start with ws:// or wss://: "${url}"`);
  return address;
}

/** `prefix` goes before an option's name in an error. */
export function toServer({ url, login, passcode, virtualHost = "/" }: Upstream, prefix: string): Server {
  const urls = requireTexts([url].flat(), `${prefix}url`).map((each) => toSocketUrl(each, `${prefix}url`));
  requireText(urls[0], `${prefix}url`);
  if (login !== undefined) requireText(login, `${prefix}login`);
  requireText(virtualHost, `${prefix}virtualHost`);
  if (!["undefined", "string", "function"].includes(typeof passcode)) {
    throw new MantouError("invalid", `${prefix}passcode must be a string or a function`);
  }
  return { urls, login, virtualHost };
}

function toUpstream(upstream: Upstream): Settings["upstream"] {
  const { share = [] } = upstream;
  const server = toServer(upstream, "upstream.");
  requireKnownKeys(upstream, ["url", "login", "passcode", "share", "virtualHost"], "upstream");
  return { ...server, share: [...requireTexts(share, "upstream.share")].sort() };
}

function toPlugin(plugin: Plugin): PluginSettings {
  requireKnownKeys(plugin, ["url", "destinations", "settings"], "a plugin");
  const { url, destinations, settings } = plugin;
  const patterns = requireTexts(destinations, "a plugin's destinations");
  if (patterns.length === 0) throw new MantouError("invalid", "a plugin needs at least one destination");
  return { url: resolveUrl(url, "a plugin's url").href, destinations: patterns, settings };
}

export function toSettings(options: OpenOptions, defaultStore: OpenOptions["store"]): Settings {
  requireKnownKeys(options, ["name", "store", "upstream", "plugins"], "Broker.open");
  const { name = "mantou", store = defaultStore, upstream, plugins = [] } = options;
  requireText(name, "name");
  if (store !== "indexeddb" && store !== "memory")
    throw new MantouError("invalid", 'store must be "indexeddb" or "memory"');
  return {
    name,
    inMemory: store === "memory",
    upstream: upstream ? toUpstream(upstream) : undefined,
    plugins: plugins.map(toPlugin),
  };
}
