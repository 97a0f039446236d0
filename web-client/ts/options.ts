// Checks the options of `Broker.open`, and puts them in the one form by which tabs compare them.
import { MantouError } from "./errors.js";
import type { PluginSettings, Settings } from "./protocol.js";
import { requireText } from "./publisher.js";
import type { OpenOptions, Plugin, Upstream } from "./types.js";

function requireKnownKeys(options: object, known: string[], what: string): void {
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

function toSocketUrl(url: string): string {
  const address = resolveUrl(url, "upstream.url").href.replace(/^http/, "ws");
  if (!/^wss?:/.test(address))
    throw new MantouError("invalid", `upstream.url must start with ws:// or wss://: "${url}"`);
  return address;
}

function toUpstream(upstream: Upstream): Settings["upstream"] {
  const { url, login, passcode, share = [], virtualHost = "/" } = upstream;
  const urls = requireTexts([url].flat(), "upstream.url").map(toSocketUrl);
  requireText(urls[0], "upstream.url");
  requireKnownKeys(upstream, ["url", "login", "passcode", "share", "virtualHost"], "upstream");
  if (login !== undefined) requireText(login, "upstream.login");
  requireText(virtualHost, "upstream.virtualHost");
  if (!["undefined", "string", "function"].includes(typeof passcode)) {
    throw new MantouError("invalid", "upstream.passcode must be a string or a function");
  }
  return { urls, login, virtualHost, share: [...requireTexts(share, "upstream.share")].sort() };
}

function toPlugin(plugin: Plugin): PluginSettings {
  requireKnownKeys(plugin, ["url", "destinations", "settings"], "a plugin");
  const { url, destinations, settings } = plugin;
  const patterns = requireTexts(destinations, "a plugin's destinations");
  if (patterns.length === 0) throw new MantouError("invalid", "a plugin needs at least one destination");
  return { url: resolveUrl(url, "a plugin's url").href, destinations: patterns, settings };
}

export function toSettings(options: OpenOptions, defaultStore: OpenOptions["store"]): Settings {
  if (typeof options !== "object" || options === null)
    throw new MantouError("invalid", "the options must be an object");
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
