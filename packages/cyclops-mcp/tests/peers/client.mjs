// Drives a server with the TypeScript SDK, and prints what it saw.
// Arguments: the folder of node_modules, the SDK's major version, then a URL or a command.
import { createRequire } from "node:module";

const [home, major, target, ...args] = process.argv.slice(2);
const load = createRequire(`${home}/`);
const [main, stdio, http] = (
  major === "1"
    ? ["sdk/client/index.js", "sdk/client/stdio.js", "sdk/client/streamableHttp.js"]
    : ["client", "client/stdio", "client"]
).map((name) => load(`@modelcontextprotocol/${name}`));

const headers = { authorization: `Bearer ${process.env.TOKEN}` };
const transport = target.startsWith("http:")
  ? new http.StreamableHTTPClientTransport(new URL(target), { requestInit: { headers } })
  : new stdio.StdioClientTransport({ command: target, args, stderr: "ignore" });
const client = new main.Client({ name: "test", version: "1" }, { versionNegotiation: { mode: "auto" } });
const errors = [];
const progress = [];
client.onerror = (error) => errors.push(String(error));
await client.connect(transport);

const call = (name, values, options) =>
  client.callTool({ name, arguments: values }, ...(major === "1" ? [undefined, options] : [options]));
const seen = {
  server: client.getServerVersion(),
  tools: (await client.listTools()).tools,
  sum: await call("add", { a: 2, b: 3 }),
  invalid: await call("add", { a: "two" }),
  located: await call("locate", { city: "Oslo" }),
  picture: await call("picture"),
  noisy: await call("noisy"),
  erase: await call("erase"),
  counted: await call("count", {}, { onprogress: (report) => progress.push(report.message) }),
};
console.log(JSON.stringify({ ...seen, progress, errors }));
await client.close();
