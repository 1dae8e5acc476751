// What both harnesses need: the console, values as JSON, and errors. It writes into `outcome`.
function prepare({ maxResult, maxLogs, maxLogChars }, outcome, promiseAdvice) {
  const { stringify } = JSON;
  const tagOf = Function.prototype.call.bind(Object.prototype.toString);
  const kindOf = (value) => tagOf(value).slice(8, -1);
  const truncate = (text, size) =>
    (text.length > size ? text.slice(0, size - 1) + "…" : text).toWellFormed();

  const logReplacer = (key, value) =>
    typeof value === "bigint" ? `${value}n`
    : value instanceof Map || value instanceof Set ? [...value]
    : value;
  const format = (value) => {
    if (typeof value !== "object" || value instanceof Error || value instanceof RegExp)
      return String(value);
    try {
      return stringify(value, logReplacer) ?? "undefined";
    } catch {
      return tagOf(value);
    }
  };
  const log = (...values) => {
    if (outcome.logs.length >= maxLogs) outcome.dropped++;
    else outcome.logs[outcome.logs.length] = truncate(values.map(format).join(" "), maxLogChars);
  };

  let size = 0;
  // JSON.stringify would turn most of these into null or {} without a word.
  function resultReplacer(key, value) {
    const refuse = (what, advice) => {
      throw `${what}${key ? ` at key "${truncate(key, 80)}"` : ""}. ${advice}`;
    };
    size += typeof value === "string" ? value.length + 1 : 1;
    if (size > maxResult) throw (outcome.too_large = true);
    if (value === null && this[key] instanceof Date) refuse("an invalid Date", "Check its text.");
    if (value === undefined || value === null) return null;
    if (typeof value === "string") return value.toWellFormed();
    if (typeof value === "number")
      return isFinite(value) ? value : refuse(value, "Check the arithmetic, or use String().");
    const kind = kindOf(value);
    if (kind === "Object" || kind === "Array" || kind === "Boolean") return value;
    refuse(`a value of type ${kind}`,
      kind === "Promise" ? promiseAdvice
      : kind === "Map" ? "Use Object.fromEntries()."
      : typeof value === "function" ? "Call it."
      : value[Symbol.iterator] ? "Use Array.from()."
      : "Use String().");
  }

  // QuickJS compares code points, which would sort "Zebra" before "apple".
  const order = (a, b) => (a > b) - (a < b);
  const sortKeys = new Map();  // A sort compares each text many times.
  function sortKey(text) {
    let key = sortKeys.get(text);
    if (key) return key;
    if (sortKeys.size >= 30000) sortKeys.clear();
    const apart = text.normalize("NFD"), lower = apart.toLowerCase();
    sortKeys.set(text, (key = [lower.replace(/[\u0300-\u036f]/g, ""), lower, apart]));
    return key;
  }
  String.prototype.localeCompare = function (other) {
    const a = sortKey(`${this}`), b = sortKey(`${other}`);
    return order(a[0], b[0]) || order(a[1], b[1]) || order(b[2], a[2]);
  };

  // QuickJS has no Intl, and would ignore a locale or a time zone in silence.
  for (const [type, ownArguments, advice, ...names] of [
    [Date, 0, "Dates are in UTC: add the zone's offset yourself.",
      "toLocaleString", "toLocaleDateString", "toLocaleTimeString"],
    [Number, 0, "Use toFixed(), and group digits yourself.", "toLocaleString"],
    [BigInt, 0, "Group digits yourself.", "toLocaleString"],
    [Array, 0, "Format each item yourself.", "toLocaleString"],
    [String, 0, "Leave the locale out.", "toLocaleUpperCase", "toLocaleLowerCase"],
    [String, 1, "Without them, it orders by letter, then accent, then case.", "localeCompare"],
  ]) for (const name of names) {
    const original = type.prototype[name];
    const value = function (...given) {
      const [locale, options] = given.slice(ownArguments);
      const isBuiltInLocale = type === Date && locale === "en-US";
      if (options !== undefined || (locale !== undefined && !isBuiltInLocale))
        throw new RangeError(`${name} takes no locale or options such as timeZone here. ${advice}`);
      return original.apply(this, given);
    };
    Object.defineProperty(type.prototype, name, { value, writable: true, configurable: true });
  }

  globalThis.console = { log, info: log, warn: log, error: log, debug: log, table: log, dir: log };

  const toJson = (value) => ((size = 0), stringify(value, resultReplacer));
  const describe = (error) => truncate(format(error), 1000);
  function fail(error) {
    outcome.error = describe(error);
    const line = /<input>:(\d+)/.exec(error?.stack);
    if (line) outcome.line = +line[1];
  }
  function succeed(value) {
    try {
      outcome.result = toJson(value);
    } catch (error) {
      outcome.error = error === null ? "null" : `JSON cannot hold the result: ${describe(error)}`;
    }
  }
  return { toJson, describe, fail, succeed };
}
