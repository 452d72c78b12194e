// Numbers and times, as a person reads them.

const significant = new Intl.NumberFormat("en", { style: "percent", maximumSignificantDigits: 3 });

export const number = (value) => value.toLocaleString("en");
export const count = (amount, noun) => `${number(amount)} ${noun}${amount === 1 ? "" : "s"}`;
export const percent = (share) => (share == null ? "–" : significant.format(share));
export const fixed = (value) => (value == null ? "–" : value.toFixed(2));
export const moment = (text) => new Date(text).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
export const clipped = (text, most) => (text.length > most ? `${[...text].slice(0, most).join("")}…` : text);
