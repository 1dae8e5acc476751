// Removes dukpy's globals, runs the script, and reports in text. It must all be one evaluation,
// since dukpy puts its globals back before each.
"use strict";
(({ code, input, maxResult, maxLogs, maxLogChars }) => {
  delete globalThis.dukpy;
  delete globalThis.call_python;

  // dukpy reads this after pending promise jobs have run, so their logs are in it too.
  const outcome = { __proto__: null, logs: Object.setPrototypeOf([], null), dropped: 0 };
  const { stringify, parse } = JSON, globalEval = eval;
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
      kind === "Promise" ? "Write synchronous code."
      : kind === "Map" ? "Use Object.fromEntries()."
      : typeof value === "function" ? "Call it."
      : value[Symbol.iterator] ? "Use Array.from()."
      : "Use String().");
  }

  // QuickJS has no Intl, and would ignore a locale or a time zone in silence.
  for (const [type, ownArguments, advice, ...names] of [
    [Date, 0, "Dates are in UTC: add the zone's offset yourself.",
      "toLocaleString", "toLocaleDateString", "toLocaleTimeString"],
    [Number, 0, "Use toFixed(), and group digits yourself.", "toLocaleString"],
    [BigInt, 0, "Group digits yourself.", "toLocaleString"],
    [Array, 0, "Format each item yourself.", "toLocaleString"],
    [String, 0, "Leave the locale out.", "toLocaleUpperCase", "toLocaleLowerCase"],
    [String, 1, "Without them, it compares code points.", "localeCompare"],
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

  // As in a console, a script that is one object literal is not read as a block.
  const trimmed = code.trimEnd().replace(/;$/, "");
  if (/^\s*\{/.test(trimmed) && trimmed.endsWith("}")) {
    try {
      Function(`return (${trimmed})`);
      code = `(${trimmed})`;
    } catch {}
  }
  globalThis.console = { log, info: log, warn: log, error: log, debug: log, table: log, dir: log };
  globalThis.input = input === null ? undefined : parse(input);
  let value;
  try {
    value = globalEval(code);
  } catch (error) {
    outcome.error = truncate(format(error), 1000);
    const line = /<input>:(\d+)/.exec(error?.stack);
    if (line) outcome.line = +line[1];
    return outcome;
  }
  try {
    outcome.result = stringify(value, resultReplacer);
  } catch (error) {
    outcome.error = error === null ? "null" : `JSON cannot hold the result: ${truncate(format(error), 1000)}`;
  }
  return outcome;
})(dukpy);
