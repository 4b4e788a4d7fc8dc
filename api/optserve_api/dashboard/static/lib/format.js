// Numbers, times and names as people read them.

const NONE = "–";
const MARKS = {
  __proto__: null,
  ",": "comma",
  ".": "point",
  ";": "semicolon",
  "\t": "tab",
  " ": "space",
  '"': "quote",
};
const known =
  (format) =>
  (value, ...rest) =>
    value === null || value === undefined ? NONE : format(value, ...rest);
const minus = (text) => text.replaceAll("-", "−");
const digits = (value, most) => value.toLocaleString("en-US", { maximumSignificantDigits: most });

export const count = known((value) => Math.round(value).toLocaleString("en-US"));
export const plural = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
export const power = known((value, places = 1) => minus(value.toExponential(places).replace(/\.?0*e\+?/, "e")));
export const gap = known((value) => (value === 0 || (value >= 0.995 && value < 100) ? digits(value, 2) : power(value)));

export const number = known((value, most = 4) => {
  const size = Math.abs(value);
  if (Number.isInteger(value) ? size < 1e15 : size >= 10 ** most && size < 1e9) return minus(count(value + 0));
  return size < 1e-4 || size >= 1e9 ? power(value, most - 1) : minus(digits(value, most));
});

export const seconds = known((value) => {
  if (value === 0) return "0 s";
  if (value < 0.9995) return `${digits(value * 1000, value < 0.01 ? 2 : 3)} ms`;
  if (value < 120) return `${digits(value, 3)} s`;
  return value < 7200 ? `${digits(value / 60, 2)} min` : `${digits(value / 3600, 2)} h`;
});

export const bytes = known((value) => {
  const step = Math.min(4, Math.floor(Math.log10(Math.max(value, 1)) / 3));
  return `${digits(value / 1000 ** step, 3)} ${["B", "kB", "MB", "GB", "TB"][step]}`;
});

export const moment = (text) => new Date(text).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });

export function ago(text) {
  const minutes = Math.floor((Date.now() - new Date(text)) / 60_000);
  if (minutes < 1) return "just now";
  if (minutes < 60) return `${minutes} min ago`;
  if (minutes < 1440) return `${Math.floor(minutes / 60)} h ago`;
  return new Date(text).toLocaleDateString(undefined, { dateStyle: "medium" });
}

export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const words = (name) => sentence(name.replaceAll("_", " "));

/** Any value of a reply, on one line. */
export const value = known((given) => {
  if (typeof given === "number") return number(given, 6);
  if (typeof given === "boolean") return given ? "yes" : "no";
  if (typeof given === "string") return MARKS[given] ?? given;
  const parts = Array.isArray(given) ? given : Object.entries(given).filter(([, part]) => part !== null);
  const show = Array.isArray(given) ? value : ([name, part]) => `${name}: ${value(part)}`;
  return (
    parts
      .slice(0, 12)
      .map((part) => show(part))
      .join(", ") + (parts.length > 12 ? ", …" : "")
  );
});
