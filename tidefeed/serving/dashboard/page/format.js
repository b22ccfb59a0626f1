// Figures in words. One that does not exist is a dash, never a zero.

const writer = (options) => {
  const format = new Intl.NumberFormat("en", options);
  return (value) => (value == null ? "–" : format.format(value));
};

export const count = writer({ maximumFractionDigits: 0 });
export const figure = writer({ maximumSignificantDigits: 3 });
export const signed = writer({ maximumSignificantDigits: 3, signDisplay: "exceptZero" });
export const percent = writer({ style: "percent", maximumFractionDigits: 1 });
export const lift = writer({ style: "percent", maximumFractionDigits: 1, signDisplay: "exceptZero" });
const rough = writer({ maximumSignificantDigits: 2 });

export function duration(seconds) {
  if (seconds == null) return "–";
  return seconds < 1 ? `${rough(seconds * 1000)} ms` : `${rough(seconds)} s`;
}

export const moment = (seconds) =>
  new Date(seconds * 1000).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
export const clock = (seconds) => new Date(seconds * 1000).toLocaleTimeString();
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
