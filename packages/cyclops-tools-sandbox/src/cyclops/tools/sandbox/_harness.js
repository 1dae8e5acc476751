// Removes dukpy's globals, runs the script, and reports in text. It must all be one evaluation,
// since dukpy puts its globals back before each.
(({ code, input, ...limits }) => {
  delete globalThis.dukpy;
  delete globalThis.call_python;

  // dukpy reads this after pending promise jobs have run, so their logs are in it too.
  const outcome = { __proto__: null, logs: Object.setPrototypeOf([], null), dropped: 0 };
  const { fail, succeed } = prepare(limits, outcome, "Write synchronous code.");

  // As in a console, a script that is one object literal is not read as a block.
  const trimmed = code.trimEnd().replace(/;$/, "");
  if (/^\s*\{/.test(trimmed) && trimmed.endsWith("}")) {
    try {
      Function(`return (${trimmed})`);
      code = `(${trimmed})`;
    } catch {}
  }
  globalThis.input = input === null ? undefined : JSON.parse(input);
  try {
    succeed((0, eval)(code));
  } catch (error) {
    fail(error);
  }
  return outcome;
})(dukpy);
