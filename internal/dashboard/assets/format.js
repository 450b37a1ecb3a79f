export const formatNumber = (value) => value.toLocaleString("en", { maximumFractionDigits: value < 10 ? 1 : 0 });
export const formatCount = (count, noun) => `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;
export const formatPercent = (fraction) => `${formatNumber(fraction * 100)}%`;
export const sumBy = (items, getValue) => items.reduce((total, item) => total + getValue(item), 0);

export function formatUSD(amount) {
  const isSmall = amount > 0 && amount < 0.1;
  const precision = isSmall ? { maximumSignificantDigits: 2 } : { minimumFractionDigits: 2, maximumFractionDigits: 2 };
  return "$" + amount.toLocaleString("en", precision);
}

/** Formats timestamp as a local time, with the date unless it is today. */
export function formatTime(timestamp) {
  const date = new Date(timestamp);
  const dateOptions = date.toDateString() === new Date().toDateString() ? {} : { month: "short", day: "numeric" };
  return date.toLocaleTimeString([], { ...dateOptions, hourCycle: "h23" });
}

/** Formats the time from start to end. For the current time pass the server's, because the browser's clock may differ. */
export function formatInterval(start, end) {
  const seconds = Math.max(0, Math.round((new Date(end) - new Date(start)) / 1000));
  if (seconds < 60) return `${seconds}s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)}m ${seconds % 60}s`;
  if (seconds < 86400) return `${Math.floor(seconds / 3600)}h ${Math.floor(seconds / 60) % 60}m`;
  return `${Math.floor(seconds / 86400)}d ${Math.floor(seconds / 3600) % 24}h`;
}

export const truncateText = (text, maxLength) => (text.length > maxLength ? text.slice(0, maxLength) + "…" : text);

/** Formats a job's input or output, truncated to a length that the browser can lay out quickly. */
export function formatPayload(value, maxLength = 20000) {
  return truncateText(typeof value === "string" ? value : (JSON.stringify(value, null, 2) ?? ""), maxLength);
}
