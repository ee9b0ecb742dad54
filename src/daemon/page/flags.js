// @ts-check
// Reads settings as they are typed on the command line, so that a flag from `status` or the manual can be pasted.

const WORD = /(?:[^\s'"]+|'[^']*'|"[^"]*")+/g;

/**
 * The same as the keys of a request. The daemon checks their names and values.
 * @param {string} text @returns {Record<string, string | string[]>}
 */
export function settingsOf(text) {
  const words = (text.match(WORD) ?? []).map((word) => word.replace(/'([^']*)'|"([^"]*)"/g, "$1$2"));
  /** @type {Map<string, string | string[]>} */
  const settings = new Map();
  for (let word = words.shift(); word !== undefined; word = words.shift()) {
    const [, name, attached] = word.match(/^--([a-z][a-z-]*)(?:=(.*))?$/s) ?? [];
    if (!name) throw new Error(`"${word}" is no flag; write them as on the command line, such as --max-surge 2`);
    const value = attached ?? (words[0]?.startsWith("--") === false ? words.shift() : undefined) ?? "true";
    const key = name.replace(/-(.)/g, (_, letter) => letter.toUpperCase());
    settings.set(key, settings.has(key) ? [settings.get(key) ?? [], value].flat() : value);
  }
  return Object.fromEntries(settings);
}
