"""Each protocol through its real npm client."""

import json
import random
import shutil
import subprocess
import time

import pytest

from cyclops import Agent, ToolContext, tool
from support.model_server import STALL, Reply, calls, chunk, error, say, stream
from support.programs import TOOLS, require

REFUND = ("refund", {"amount": 30})
THOUGHTFUL = stream(chunk(reasoning_content="Hm."), chunk(content="All "), chunk(content="done."))
AG_UI = """
import { HttpAgent } from "@ag-ui/client";
const connect = () => new HttpAgent({ url: `${url}/ag-ui`, threadId: "t", headers });
const agent = connect();
let outcome, failure;
agent.subscribe({
  onRunFinishedEvent: ({ event }) => void (outcome = event.outcome),
  onRunErrorEvent: ({ event }) => void (failure = event.message),
});
const say = (content, options) => {
  agent.addMessage({ id: `m${agent.messages.length}`, role: "user", content });
  return agent.runAgent(options);
};
const resume = (payload, options) => agent.runAgent({
  ...options,
  resume: agent.pendingInterrupts.map(({ id }) => ({
    interruptId: id, status: "resolved", payload,
  })),
});
"""
AI_SDK = """
const ai = await import(aiPackage);
class Chat extends ai.AbstractChat {}
function connect(messages = [], id = "t", options = {}) {
  const state = {
    status: "ready", messages, snapshot: structuredClone,
    pushMessage(message) { this.messages = [...this.messages, structuredClone(message)]; },
    popMessage() { this.messages = this.messages.slice(0, -1); },
    replaceMessage(at, message) {
      this.messages = this.messages.with(at, structuredClone(message));
    },
  };
  const made = new Chat({
    id, state,
    transport: new ai.DefaultChatTransport({
      api: `${url}/ai-sdk`, headers, body: { tools: [{ name: "locate" }] },
      fetch: (...request) => (posts.push(request[1].method), fetch(...request)), ...options,
    }),
    sendAutomaticallyWhen: (now) => ai.lastAssistantMessageIsCompleteWithApprovalResponses(now)
      || ai.lastAssistantMessageIsCompleteWithToolCalls(now),
    onToolCall: ({ toolCall: { toolName, toolCallId } }) => {
      ranInBrowser.push(toolName);
      made.addToolOutput({ tool: toolName, toolCallId, output: { city: "Bern" } });
    },
  });
  return made;
}
const ranInBrowser = [], posts = [];
let chat = connect();
async function until(holds) {
  while (!holds() || chat.status !== "ready") {
    if (chat.error) throw chat.error;
    await new Promise((done) => setTimeout(done, 10));
  }
}
const says = (text) => until(() => chat.lastMessage.parts.at(-1)?.text === text);
const asked = () => chat.lastMessage.parts.filter((part) => part.state === "approval-requested");
const history = async (id = "t") => (await fetch(`${url}/ai-sdk/${id}`, { headers })).json();
const essence = (messages) => messages.map(({ id, role, parts }) => [id, role, parts.map((p) =>
  [p.type, p.text, p.input, p.output, p.errorText, p.toolCallId && p.state])]);
const shape = () => chat.messages.map((m) =>
  m.parts.filter((p) => p.type !== "step-start").map((p) => p.text ?? `${p.type} ${p.state}`));
"""


@pytest.fixture
def ai_package():
    return None


both_versions = pytest.mark.parametrize("ai_package", ["ai6", "ai"], ids=["ai 6", "ai 7"])


@pytest.fixture
def node(request, ai_package, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("NODE_COMPILE_CACHE", str(tmp_path_factory.getbasetemp() / "node"))

    def run(*parts, client=None):
        ana = client or request.getfixturevalue("ana")
        if not (TOOLS / "ui-clients/node_modules").exists():
            pytest.skip("Run scripts/ci/install_ui_clients")
        head = f'const url = "{ana.url}", headers = {{ cookie: "user=ana" }};'
        head += "const out = (...values) => console.log(JSON.stringify(values));"
        head += f'const aiPackage = "{ai_package}";'
        head += "const sleep = (ms) => new Promise((done) => setTimeout(done, ms));"
        # Version 7 of the AI SDK needs Node.js 22, and the system's may be older.
        program = shutil.which("node", path=TOOLS / "conda/bin") or require("node")
        command = [program, "--input-type=module", "-e", head + "".join(parts)]
        ran = subprocess.run(
            command, cwd=TOOLS / "ui-clients", capture_output=True, text=True, timeout=60
        )
        assert ran.returncode == 0, ran.stderr[-3000:]
        return json.loads(ran.stdout.splitlines()[-1])

    return run


def test_ag_ui_goes_through_an_approval_a_question_and_a_browser_tool(node, server, shop):
    ask, locate = ("ask", {"question": "Why?"}), ("locate", {})
    server.script(calls(REFUND, text="Let me see."), calls(ask), calls(locate), THOUGHTFUL)
    live, reloaded = node(
        AG_UI,
        """
        const tools = [{ name: "locate", description: "Where the user is.", parameters: {} }];
        const source = { type: "data", value: btoa("Receipt"), mimeType: "text/plain" };
        await say([{ type: "text", text: "Refund me" }, { type: "document", source }]);
        await resume({ approved: true, arguments: { amount: 20 } });
        await resume("Broken", { tools });
        const [toolCallId] = outcome.pendingToolCallIds;
        agent.addMessage({ id: "r", role: "tool", toolCallId, content: "Bern" });
        await agent.runAgent({ tools });
        const fresh = connect();
        await fresh.runAgent();
        out(agent.messages, fresh.messages);
        """,
    )
    roles = ["user", *["assistant", "tool"] * 3, "reasoning", "assistant"]
    assert [message["role"] for message in live] == roles
    assert [m["content"] for m in live[4::2]] == ["Broken", "Bern", "All done."]
    assert live[1]["content"] == "Let me see." and live[1]["toolCalls"] == reloaded[1]["toolCalls"]
    assert len(reloaded) == 9 and "Receipt" in str(server.requests[0])
    assert shop.done == [("refund", 20, "ana")] and len(server.requests) == 4


def test_ag_ui_hears_of_an_error_and_answers_a_sub_agents_call(node, server, shop):
    server.script(
        error(500, "Down."), calls(("clerk", {"task": "Do."})), calls(REFUND), "Ok.", "Done."
    )
    failure, last = node(
        AG_UI,
        """
        await say("Hi").catch(() => {});
        await agent.runAgent({ forwardedProps: { regenerate: true } });
        await resume(true);
        out(failure, agent.messages.at(-1).content);
        """,
    )
    assert "could not answer" in failure and last == "Done." and len(shop.done) == 1


@both_versions
def test_the_ai_sdk_ends_with_one_message_after_approvals_and_a_browser_tool(node, server, shop):
    server.script(calls(REFUND, ("refund", {"amount": 99})), calls(("locate", {})), THOUGHTFUL)
    shape, ran = node(
        AI_SDK,
        """
        const data = `data:text/plain;base64,${btoa("Receipt")}`;
        const files = [{ type: "file", mediaType: "text/plain", url: data }];
        await chat.sendMessage({ text: "Refund me", files });
        const [first, second] = asked();
        await chat.addToolApprovalResponse({ id: first.approval.id, approved: true });
        await chat.addToolApprovalResponse({
          id: second.approval.id, approved: false, reason: "Too much.",
        });
        await says("All done.");
        out(shape(), ranInBrowser);
        """,
    )
    tools = [
        "tool-refund output-available",
        "tool-refund output-denied",
        "tool-locate output-available",
    ]
    assert shape[1:] == [[*tools, "Hm.", "All done."]] and ran == ["locate"]
    assert all(text in str(server.requests[-1]) for text in ("Receipt", "Too much.", "Bern"))
    assert shop.done == [("refund", 30, "ana")] and len(server.requests) == 3


@both_versions
def test_the_ai_sdk_retries_regenerates_and_edits(node, server):
    server.script(error(500, "Down."), "One.", "Two.", "Deux.", "Uno.")
    failure, before, after = node(
        AI_SDK,
        """
        await chat.sendMessage({ text: "First" });
        const failure = chat.error.message;
        await chat.regenerate();
        await chat.sendMessage({ text: "Second" });
        await chat.regenerate();
        const before = shape();
        await chat.sendMessage({ text: "Primo", messageId: chat.messages[0].id });
        out(failure, before, shape());
        """,
    )
    assert "could not answer" in failure and before == [["First"], ["One."], ["Second"], ["Deux."]]
    assert [len(request["messages"]) for request in server.requests] == [1, 1, 3, 3, 1]
    assert after == [["Primo"], ["Uno."]]


@both_versions
@pytest.mark.parametrize("reloads", [False, True])
def test_the_ai_sdk_answers_a_sub_agents_call(node, server, shop, reloads):
    server.script(calls(("clerk", {"task": "Do."})), calls(REFUND), "Ok.", "Done.")
    (shape,) = node(
        AI_SDK,
        'await chat.sendMessage({ text: "Refund me" });',
        "chat = connect(await (await fetch(`${url}/ai-sdk/t`, { headers })).json());" * reloads,
        """
        await chat.addToolApprovalResponse({ id: asked()[0].approval.id, approved: true });
        await says("Done.");
        out(shape());
        """,
    )
    assert shape[1:] == [["tool-clerk output-available", "tool-refund output-available", "Done."]]
    assert len(shop.done) == 1


@both_versions
def test_the_ai_sdk_takes_up_a_run_after_a_reload(node, ana, server, shop):
    server.script(calls(("slow", {})), "Done.")
    ana.act("messages", id="1", text="Go")
    shop.is_working.wait()
    (shape,) = node(
        AI_SDK,
        """
        chat = connect(await (await fetch(`${url}/ai-sdk/t`, { headers })).json());
        const resuming = chat.resumeStream();
        while (chat.messages.length < 2) await new Promise((done) => setTimeout(done, 10));
        const json = { ...headers, "content-type": "application/json" };
        await fetch(`${url}/api/conversations/t/stop`, { method: "POST", headers: json });
        await resuming;
        out(shape());
        """,
    )
    assert shape == [["Go"], ["tool-slow output-error"]]


def test_ag_ui_edits_as_its_specification_says_and_hears_of_a_bad_resume(node, server, shop):
    shop.tools.append(tool(lambda order, amount: "Ok.", name="long", requires_approval=True))
    asked = calls(("ask", {"question": "Why?"}))
    server.script(
        calls(("refund", {"amount": 900})),
        asked,
        calls(("long", {"order": 2**60 + 1, "amount": 9})),
    )
    approval, question, failures = node(
        AG_UI,
        """
        await say("Refund me");
        const [approval] = agent.pendingInterrupts, failures = [];
        for (const bad of [{ approved: true, edited_args: { amount: 9 } }, "yes"]) {
          await resume(bad);
          failures.push(failure);
        }
        await resume({ approved: true, editedArgs: { amount: 9 } });
        const [question] = agent.pendingInterrupts;
        await resume("Because.");
        const editedArgs = { ...agent.pendingInterrupts[0].metadata.arguments, amount: 1 };
        await resume({ approved: true, editedArgs });
        out(approval, question, [...failures, failure]);
        """,
    )
    assert (
        shop.done == [("refund", 9, "ana")]
        and "editedArgs" in approval["responseSchema"]["properties"]
    )
    assert (question["message"], question["responseSchema"]) == ("Why?", {"type": "string"})
    for failure, cause in zip(
        failures, ["edited_args", "malformed", "came back rounded"], strict=True
    ):
        assert cause in failure


def test_ag_ui_goes_on_when_the_model_has_failed_after_an_approval(node, server, shop):
    server.script(calls(REFUND), error(500, "Down."), "Refunded.")
    (messages,) = node(
        AG_UI,
        """
        await say("Refund me");
        await resume(true);
        await resume(true);
        out(agent.messages.map((message) => message.content ?? ""));
        """,
    )
    assert messages == ["Refund me", "", "Refunded 30.", "Refunded."] and len(shop.done) == 1


def test_ag_ui_shares_context_and_state_which_taint(node, server, shop):
    def make_agent(session, user, client):
        def count(context: ToolContext) -> str:
            client.set_state({"count": client.state["count"] + 1})
            return f"{client.context[0]['value']} {sorted(context.taint)}"

        return Agent(server.config(), [count], session=session)

    shop.make_agent = make_agent
    server.script(calls(("count", {})), calls(("count", {})), "Done.")
    live, reloaded = node(
        AG_UI,
        """
        agent.setState({ count: 5 });
        await say("Count", { context: [{ description: "The page", value: "Cart" }] });
        const fresh = connect();
        await fresh.runAgent();
        out(agent.state, fresh.state);
        """,
    )
    assert live == reloaded == {"count": 7}
    assert server.requests[-1]["messages"][-1]["content"] == "Cart ['client']"


@both_versions
def test_the_ai_sdks_body_reaches_the_factory(node, server, shop):
    shop.make_agent = lambda session, user, client: Agent(
        server.config(system_prompt=client.body["tone"]), session=session
    )
    server.script("Aye.")
    node(AI_SDK, 'await chat.sendMessage({ text: "Hi" }, { body: { tone: "Pirate." } }); out();')
    assert server.requests[0]["messages"][0]["content"] == "Pirate."


@pytest.mark.parametrize("ai_package", ["ai"])
def test_a_refused_message_never_blocks_a_later_one(node, server):
    server.default = lambda request: f"re: {request['messages'][-1]['content']}"
    failures, replies = node(
        AI_SDK,
        """
        const file = (mediaType, bytes) => ({
          type: "file", mediaType, url: `data:${mediaType};base64,${bytes.toString("base64")}`,
        });
        const zip = file("application/zip", Buffer.from([80, 75, 255, 0]));
        const image = file("image/png", Buffer.alloc(9 * 2 ** 20, 7));
        const failures = [], replies = [];
        for (const files of [[zip], [image, image, image]]) {
          await chat.sendMessage({ text: "Look", files });
          failures.push(chat.error.message);
          for (const text of ["Hello", "Again"]) {
            await chat.sendMessage({ text });
            replies.push(chat.error?.message ?? chat.lastMessage.parts.at(-1).text);
          }
        }
        out(failures, replies);
        """,
    )
    assert "application/zip" in failures[0] and "over 32 MiB" in failures[1]
    assert replies == ["re: Hello", "re: Again"] * 2 and "Look" not in str(server.requests)


@both_versions
def test_a_browser_tool_and_an_approval_in_one_reply_take_one_request_each(node, server, shop):
    server.script(calls(("locate", {}), REFUND), "Done.")
    posts, ran = node(
        AI_SDK,
        """
        await chat.sendMessage({ text: "Go" });
        await until(() => posts.length > 1);
        await sleep(300);
        await chat.addToolApprovalResponse({ id: asked()[0].approval.id, approved: true });
        await says("Done.");
        await sleep(300);
        out(posts.length, ranInBrowser);
        """,
    )
    assert (posts, ran, len(shop.done)) == (3, ["locate"], 1)


@both_versions
def test_the_users_own_approval_is_sent_while_another_call_waits_for_staff(
    node, serve, server, shop
):
    as_user = serve(
        may_decide=lambda user, owner, call: user == "staff" or call.arguments["amount"] < 50
    )
    server.script(calls(REFUND, ("refund", {"amount": 900})))
    posts, live, saved = node(
        AI_SDK,
        """
        await chat.sendMessage({ text: "Go" });
        await chat.addToolApprovalResponse({ id: asked()[0].approval.id, approved: true });
        await until(() => chat.lastMessage.parts[1].output === "Refunded 30.");
        await sleep(300);
        out(posts.length, chat.lastMessage.parts[2].output, (await history())[1].parts[2].state);
        """,
        client=as_user("ana"),
    )
    assert (posts, live, saved) == (2, {"status": "waiting"}, "input-available")
    assert shop.done == [("refund", 30, "ana")] and len(as_user("staff").pending()) == 1


@both_versions
def test_history_after_a_reload_is_what_was_streamed(node, server, shop):
    shop.tools.append(tool(lambda: {"degrees": 21}, name="weather"))
    first = calls(
        ("weather", {}), REFUND, ("refund", {"amount": 9}), ("gone", {}), text="Let me see."
    )
    server.script("Hello.", first, calls(("locate", {})), THOUGHTFUL)
    live, saved, output = node(
        AI_SDK,
        """
        await chat.sendMessage({ text: "Hi" });
        await chat.sendMessage({ text: "Go" });
        for (const [n, { approval }] of asked().entries()) {
          await chat.addToolApprovalResponse({ id: approval.id, approved: n === 0 });
        }
        await says("All done.");
        const saved = await ai.validateUIMessages({ messages: await history() });
        out(essence(chat.messages), essence(saved), chat.lastMessage.parts[2].output);
        """,
    )
    assert live == saved and output == {"degrees": 21}


@both_versions
def test_a_second_regeneration_and_a_message_after_a_stop_both_run(node, server):
    server.script("One.", "Two.", "Three.", Reply([chunk(content="Hm"), STALL]), "Next.")
    (texts,) = node(
        AI_SDK,
        """
        const texts = [], note = () => texts.push(chat.lastMessage.parts.at(-1).text);
        await chat.sendMessage({ text: "Hi" });
        const messageId = chat.messages[0].id;
        for (const _ of [1, 2]) await chat.regenerate({ messageId }).then(note);
        chat.sendMessage({ text: "Think" });
        while (chat.lastMessage.parts.at(-1)?.text !== "Hm") await sleep(10);
        await chat.stop();
        const json = { ...headers, "content-type": "application/json" };
        await fetch(`${url}/api/conversations/t/stop`, { method: "POST", headers: json });
        await chat.sendMessage({ text: "Go on" }).then(note);
        out(texts);
        """,
    )
    assert texts == ["Two.", "Three.", "Next."]


# Its reply breaks off, as a network does, after `count` events. The first is never lost.
DROPPING = """
const dropping = (count) => async (...request) => {
  const reply = await fetch(...request), reader = reply.body.getReader();
  let waiting = "";
  const body = new ReadableStream({
    async pull(controller) {
      while (!waiting.includes("\\n\\n")) {
        const { value, done } = await reader.read();
        if (done) return controller.close();
        waiting += new TextDecoder().decode(value);
      }
      if (count-- < 0) return reader.cancel(), controller.error(new TypeError("network error"));
      const end = waiting.indexOf("\\n\\n") + 2;
      controller.enqueue(new TextEncoder().encode(waiting.slice(0, end)));
      waiting = waiting.slice(end);
    },
  }, { highWaterMark: 0 });
  return new Response(body, reply);
};
"""
RECONNECTING = {
    "ai": """
async function talk(id, drops) {
  const cut = (...request) => (drops.length ? dropping(drops.shift()) : fetch)(...request);
  chat = connect([], id, { fetch: cut });
  await chat.sendMessage({ id: "m", parts: [{ type: "text", text: "Go" }] });
  while (chat.lastMessage.parts.at(-1)?.text !== "All done." || chat.status !== "ready") {
    if (chat.status === "error") await chat.resumeStream();
    else if (chat.status === "ready" && asked().length) {
      await chat.addToolApprovalResponse({ id: asked()[0].approval.id, approved: true });
    }
    await sleep(5);
  }
  return essence(chat.messages);
}
""",
    "ag-ui": """
async function talk(threadId, drops) {
  const cut = (...request) => (drops.length ? dropping(drops.shift()) : fetch)(...request);
  const client = new HttpAgent({ url: `${url}/ag-ui`, threadId, headers, fetch: cut });
  client.addMessage({ id: "m", role: "user", content: "Go" });
  console.error = () => {};
  for (let isDone = false; !isDone; ) {
    const resume = client.pendingInterrupts.map(({ id }) =>
      ({ interruptId: id, status: "resolved", payload: true }));
    const onRunFinishedEvent = ({ event }) => void (isDone = event.outcome.type === "success");
    await client.runAgent({ resume }, { onRunFinishedEvent }).catch(() => {});
  }
  return client.messages.map(({ role, content, toolCalls }) =>
    [role, content ?? "", toolCalls?.map((call) => call.function) ?? []]);
}
""",
}


@pytest.mark.parametrize("ai_package", ["ai6", "ai", "ag-ui"])
def test_a_client_that_drops_anywhere_ends_with_the_same_messages(
    node, serve, postgres_url, server, shop, ai_package
):
    def reply(request):
        time.sleep(pauses.uniform(0, 0.03))
        thought = [
            chunk(reasoning_content="Hm, "),
            chunk(reasoning_content="so."),
            chunk(content="One "),
        ]
        rounds = [
            calls(("note", {}), text="moment."),
            calls(REFUND, text="more."),
            say("All ", "done."),
        ]
        done = sum(message["role"] == "tool" for message in request["messages"])
        return Reply([*thought * (done < 2), *rounds[done].parts])

    draw, pauses, server.default = random.Random(7), random.Random(8), reply
    shop.tools.append(tool(lambda: time.sleep(0.03) or {"noted": True}, name="note"))
    drops = [[], *([draw.randrange(22), draw.randrange(12), draw.randrange(30)] for _ in range(8))]
    client = serve(postgres_url, two=True)("ana")
    code = (AG_UI, RECONNECTING["ag-ui"]) if ai_package == "ag-ui" else (AI_SDK, RECONNECTING["ai"])
    talks = f"out(...await all({drops}));"
    in_turn = """async function all(cases) {
      const results = [];
      for (const [n, drops] of cases.entries()) results.push(await talk(`t${n}`, drops));
      return results;
    }"""
    stayed, *dropped = node(*code, DROPPING, in_turn, talks, client=client)
    assert dropped == [stayed] * 8 and len(shop.done) == 9 and len(server.requests) == 27


@both_versions
def test_a_sub_agents_decided_calls_stay_in_the_ai_sdks_history(node, server):
    server.script(calls(("clerk", {"task": "Do."})), calls(REFUND), calls(REFUND), "Ok.", "Done.")
    live, loaded, replayed = node(
        AI_SDK,
        """
        const live = [], loaded = [];
        await chat.sendMessage({ text: "Refund me" });
        for (const approved of [true, false]) {
          await chat.addToolApprovalResponse({ id: asked()[0].approval.id, approved });
          await (approved ? until(() => asked().length) : says("Done."));
          live.push(essence(chat.messages));
          loaded.push(essence(await history()));
        }
        chat = connect(chat.messages.slice(0, 1));
        await chat.resumeStream();
        out(live, loaded, essence(chat.messages));
        """,
    )
    assert loaded == live and replayed == live[-1]
    states = [part[-1] for part in replayed[-1][2] if part[0] == "tool-refund"]
    assert states == ["output-available", "output-denied"]


@both_versions
def test_the_ai_sdk_sends_an_approval_that_is_given_after_a_sub_agents(node, server, shop):
    server.script(
        calls(("refund", {"amount": 1}), ("clerk", {"task": "Do."})), calls(REFUND), "Ok.", "Done."
    )
    live, loaded = node(
        AI_SDK,
        """
        await chat.sendMessage({ text: "Refund me" });
        for (const part of asked().reverse()) {
          await chat.addToolApprovalResponse({ id: part.approval.id, approved: true });
          await sleep(50);
          await until(() => true);
        }
        const deadline = Date.now() + 10000;
        await until(() => chat.lastMessage.parts.at(-1).text || Date.now() > deadline);
        out(essence(chat.messages), essence(await history()));
        """,
    )
    assert sorted(amount for _, amount, _ in shop.done) == [1, 30] and loaded == live
