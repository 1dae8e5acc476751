// Sets up a context for `run_code`. A tool is a stub that queues its call and returns a promise.
// The host reads the queue after each step, and settles promises in the next.
(({ code, names, signatures, seed, ...limits }) => {
  const { parse } = JSON, { setPrototypeOf } = Object, globalEval = eval;
  const list = () => setPrototypeOf([], null);
  const outcome = { __proto__: null, logs: list(), dropped: 0 };
  const { toJson, describe, fail, succeed } = prepare(limits, outcome, "Await it.");

  // A replay must take the same path, so the host gives the time and seeds the random numbers.
  let now;
  const RealDate = Date;
  globalThis.Date = RealDate.prototype.constructor = new Proxy(RealDate, {
    apply: () => new RealDate(now).toString(),
    construct: (target, given, type) => Reflect.construct(target, given.length ? given : [now], type),
  });
  RealDate.now = () => now;
  let [a, b, c, count] = seed;
  const next32 = () => {  // The generator is SFC32.
    const sum = (a + b + count++) | 0;
    [a, b, c] = [b ^ (b >>> 9), (c + (c << 3)) | 0, (((c << 21) | (c >>> 11)) + sum) | 0];
    return sum >>> 0;
  };
  Math.random = () => ((next32() >>> 5) * 2 ** 26 + (next32() >>> 6)) / 2 ** 53;
  for (const name of ["performance", "WeakRef", "FinalizationRegistry", "Atomics"]) delete globalThis[name];

  // `await` calls `then` on any promise but a plain one, which shows that the call was awaited.
  const plainThen = Function.prototype.call.bind(Promise.prototype.then), numbers = new WeakMap();
  class Call extends Promise {
    static get [Symbol.species]() { return Promise; }
    then(...handlers) {
      if (numbers.has(this)) outcome.awaited[outcome.awaited.length] = numbers.get(this);
      numbers.delete(this);
      return super.then(...handlers);
    }
  }
  const waiting = new Map();
  let made = 0;
  const stub = (name) => (given = {}, ...extra) => {
    const error = new Error();  // Made here, so that its stack has the script's line.
    if (extra.length || given === null || typeof given !== "object" || Array.isArray(given))
      throw new TypeError(`${name} takes one object of named arguments.`);
    let text;
    try {
      text = toJson(withoutUndefined(given));
    } catch (problem) {
      const why = problem === true ? "they are too large" : describe(problem);
      delete outcome.too_large;
      throw new TypeError(`The arguments of ${name} cannot be sent: ${why}`);
    }
    const number = made++;
    const call = new Call((resolve, reject) => waiting.set(number, { resolve, reject, error }));
    plainThen(call, undefined, () => {});  // The host reports a failure that nobody awaits.
    numbers.set(call, number);
    if (number <= limits.maxCalls) outcome.calls[outcome.calls.length] = setPrototypeOf([name, text], null);
    return call;
  };
  // An argument that is undefined is left out, so that the tool's default applies.
  const withoutUndefined = (value) =>
    Array.isArray(value) ? value.map(withoutUndefined)
    : value?.constructor !== Object ? value
    : Object.fromEntries(Object.entries(value)
        .filter(([, item]) => item !== undefined).map(([key, item]) => [key, withoutUndefined(item)]));

  const stubs = { __proto__: null };
  for (const name of names) stubs[name] = stub(name);
  for (const name of names) {
    const alias = name.replace(/[^\w$]/g, "_");
    if (!(alias in stubs)) Object.defineProperty(stubs, alias, { value: stubs[name] });
  }
  globalThis.tools = new Proxy(stubs, {
    get(target, name) {
      if (name in target || typeof name !== "string" || name === "then" || name === "toJSON") return target[name];
      throw new ReferenceError(`There is no tool named ${name}. findTools("words") searches them.`);
    },
  });
  globalThis.findTools = (words = "") => {
    const wanted = String(words).toLowerCase().split(/[^\p{L}\p{N}]+/u).filter(Boolean)
      .map((word) => word.replace(/(?<=...)s$/, ""));
    const scored = signatures.map((text, at) => {
      const name = names[at].toLowerCase(), all = text.toLowerCase();
      const score = wanted.reduce((sum, word) => sum + 2 * name.includes(word) + all.includes(word), 0);
      return { text, score: score + 100 * (name === String(words).toLowerCase()) };
    });
    return scored.filter(({ score }) => score || !wanted.length)
      .sort((x, y) => y.score - x.score).slice(0, 10).map(({ text }) => text);
  };

  function begin() {
    try {
      // On the code's first line, so that line numbers stay the model's own.
      plainThen(globalEval(`(async () => {${code}\n})`)(), succeed, fail);
    } catch (error) {
      fail(error);
    }
  }
  function step(request) {
    delete globalThis.dukpy;
    delete globalThis.call_python;
    if (request.time === undefined) return outcome;  // The last step's report was lost.
    [outcome.calls, outcome.awaited, outcome.logs] = [list(), list(), list()];
    outcome.dropped = 0;
    now = request.time;
    if (!request.results.length) begin();
    for (const [number, isError, text] of request.results) {
      const { resolve, reject, error } = waiting.get(number);
      waiting.delete(number);
      if (isError) reject(Object.assign(error, { message: text }));
      else resolve(parse(text));
    }
    return outcome;
  }
  Object.defineProperty(globalThis, "__step", { value: step });
})(dukpy);
