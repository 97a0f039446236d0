/** One table of a config file. Strings, numbers and lists of them are the same in JSON and TOML. */
export function table(header, entries) {
  const lines = Object.entries(entries).map(([key, value]) => `${key} = ${JSON.stringify(value)}\n`);
  return `${header}\n${lines.join("")}`;
}
