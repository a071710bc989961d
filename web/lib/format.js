// Values for people. A field's unit follows from its name.

const decimal = new Intl.NumberFormat("en", { maximumFractionDigits: 2 });

/** @param {number} count @param {string} noun */
export const counted = (count, noun) => `${decimal.format(count)} ${noun}${count === 1 ? "" : "s"}`;

/** @param {number} value */
export function bytes(value) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
  let power = 0;
  while (Math.abs(value) / 1024 ** power >= 1023.95 && power < units.length - 1) power++;
  return `${(value / 1024 ** power).toFixed(power ? 1 : 0)} ${units[power]}`;
}

/** @param {number} value @returns {string} */
export function seconds(value) {
  if (value < 0) return `-${seconds(-value)}`;
  if (value === 0) return "0 s";
  if (value < 0.9995) return `${Number((value * 1000).toPrecision(3))} ms`;
  if (value < 59.95) return `${Number(value.toPrecision(3))} s`;
  const whole = Math.round(value);
  if (whole < 3600) return `${Math.floor(whole / 60)} min ${whole % 60} s`;
  if (whole < 86400) return `${Math.floor(whole / 3600)} h ${Math.floor(whole / 60) % 60} min`;
  return `${Math.floor(whole / 86400)} d ${Math.floor(whole / 3600) % 24} h`;
}

/** @param {number} value */
export const percent = (value) => `${Number(value.toFixed(1))}%`;

/** @param {number} moment by this browser's clock */
export function ago(moment) {
  const age = Math.max(0, Math.floor((Date.now() - moment) / 1000));
  if (age < 60) return `${age} s ago`;
  if (age < 3600) return `${Math.floor(age / 60)} min ago`;
  return age < 172800 ? `${Math.floor(age / 3600)} h ago` : `${Math.floor(age / 86400)} d ago`;
}

/** Controls, line separators and direction overrides, with which a name could pass for another. */
const UNPRINTABLE = /(?![\n\t])[\p{Cc}\u2028-\u202e\u2066-\u2069]/gu;

/** @param {unknown} text */
export const printable = (text) =>
  String(text).replace(UNPRINTABLE, (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`);

/** @param {string} name such as `rss_bytes` or `sum(rss_bytes)` @param {number} value */
function quantity(name, value) {
  const field = name.replace(/^\w+\((.*)\)$/, "$1");
  if (/(^|_)bytes_per_second$/.test(field)) return `${bytes(value)}/s`;
  if (/(^|_)bytes$|^meminfo\.(?!HugePages_)/.test(field)) return bytes(value);
  if (/(^|_)seconds$/.test(field)) return seconds(value);
  if (/(^|_)percent$|^pressure\..*avg\d+$/.test(field)) return percent(value);
  if (field.endsWith("_ns")) return seconds(value / 1e9);
  // A whole number may be a pid or a port, which takes no separators.
  return Number.isInteger(value) ? String(value) : String(Number(value.toFixed(3)));
}

/** @param {string} name @param {unknown} value @returns {string} */
export function human(name, value) {
  if (value === undefined || value === null) return "–";
  if (typeof value === "number") return quantity(name, value);
  if (typeof value === "boolean") return value ? "yes" : "no";
  if (typeof value === "string") return printable(value.replace(/^(\d{4}-\d\d-\d\d)T([\d:]{8})(\.\d+)?Z$/, "$1 $2Z"));
  if (Array.isArray(value)) return value.length ? value.map((item) => human(name, item)).join(", ") : "none";
  const pairs = Object.entries(value).map(([key, inner]) => `${printable(key)}: ${human(key, inner)}`);
  return pairs.join(", ");
}
