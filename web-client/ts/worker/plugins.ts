// Runs plugins for the core, which decides when to call them and what their answers mean.
// What is thrown here is a phrase about the plugin, which the core puts in its errors.
import { describe } from "../platform.js";
import type { PluginSettings } from "../protocol.js";

/** A compiled plugin, as `src/plugins.rs` sees it. */
export interface LoadedPlugin {
  name: string;
  url: string;
  destinations: string[];
  /** As JSON. */
  settings: string;
  instantiate(exportNames: string[]): Sandbox;
}

export async function compilePlugin(plugin: PluginSettings): Promise<LoadedPlugin> {
  const { url, wasm, destinations, settings = {} } = plugin;
  const refuse = (cause: string) => new TypeError(`cannot load the plugin ${url}: ${cause}`);
  const module = await WebAssembly.compile(wasm!).catch((error) => {
    throw refuse(`it is not a valid WebAssembly module: ${describe(error)}`);
  });
  const [imported] = WebAssembly.Module.imports(module);
  if (imported) throw refuse(`it imports "${imported.name}", and a plugin may import nothing`);
  const name = /([^/]+?)(\.wasm)?$/.exec(new URL(url).pathname)?.[1] ?? url;
  const instantiate = (exportNames: string[]) => new Sandbox(module, exportNames);
  return { name, url, destinations, settings: JSON.stringify(settings), instantiate };
}

class Sandbox {
  readonly #memory: WebAssembly.Memory;
  readonly #functions: ((argument: number) => number)[];

  constructor(module: WebAssembly.Module, exportNames: string[]) {
    const { exports } = catchTrap(() => new WebAssembly.Instance(module));
    const missing = exportNames.find((name) => typeof exports[name] !== "function");
    if (missing) throw `it exports no function \`${missing}\``;
    if (!(exports.memory instanceof WebAssembly.Memory)) throw "it exports no `memory`";
    this.#memory = exports.memory;
    this.#functions = exportNames.map((name) => exports[name] as (argument: number) => number);
  }

  call(index: number, argument: number): number {
    const result = catchTrap(() => this.#functions[index](argument));
    if (typeof result !== "number") throw "it returned no i32";
    return result;
  }

  /** Some of its memory, until the next call. */
  view(address: number, length: number): Uint8Array | undefined {
    const { buffer } = this.#memory;
    return address + length <= buffer.byteLength ? new Uint8Array(buffer, address, length) : undefined;
  }
}

function catchTrap<T>(run: () => T): T {
  try {
    return run();
  } catch (error) {
    throw `it trapped: ${describe(error)}`;
  }
}
