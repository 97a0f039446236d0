// Gets a plugin's file. The tab does it, so that the page's cookies, service worker and blob URLs all apply.
import { MantouError } from "./errors.js";
import { isNode, readFile } from "./node-seat.js";
import { describe } from "./platform.js";
import type { PluginSettings } from "./protocol.js";

export async function downloadPlugin(plugin: PluginSettings): Promise<PluginSettings> {
  const { url } = plugin;
  try {
    const response = isNode() && url.startsWith("file:") ? new Response(readFile(url)) : await fetch(url);
    if (!response.ok) throw new Error(`status ${response.status}`);
    return { ...plugin, wasm: await response.arrayBuffer() };
  } catch (cause) {
    throw new MantouError("invalid", `cannot load the plugin ${url}: ${describe(cause)}`, { cause });
  }
}
