"""Each protocol through its real npm client."""

import json
import subprocess

import pytest

from support.model_server import calls, chunk, error, stream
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
import * as ai from "ai";
class Chat extends ai.AbstractChat {}
function connect(messages = []) {
  const state = {
    status: "ready", messages, snapshot: structuredClone,
    pushMessage(message) { this.messages = [...this.messages, structuredClone(message)]; },
    popMessage() { this.messages = this.messages.slice(0, -1); },
    replaceMessage(at, message) {
      this.messages = this.messages.with(at, structuredClone(message));
    },
  };
  const made = new Chat({
    id: "t", state,
    transport: new ai.DefaultChatTransport({
      api: `${url}/ai-sdk`, headers, body: { tools: [{ name: "locate" }] },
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
const ranInBrowser = [];
let chat = connect();
async function until(holds) {
  while (!holds() || chat.status !== "ready") {
    if (chat.error) throw chat.error;
    await new Promise((done) => setTimeout(done, 10));
  }
}
const says = (text) => until(() => chat.lastMessage.parts.at(-1)?.text === text);
const asked = () => chat.lastMessage.parts.filter((part) => part.state === "approval-requested");
const shape = () => chat.messages.map((m) =>
  m.parts.filter((p) => p.type !== "step-start").map((p) => p.text ?? `${p.type} ${p.state}`));
"""


@pytest.fixture
def node(ana):
    def run(*parts):
        if not (TOOLS / "ui-clients/node_modules").exists():
            pytest.skip("Run scripts/ci/install_ui_clients")
        head = f'const url = "{ana.url}", headers = {{ cookie: "user=ana" }};'
        head += "const out = (...values) => console.log(JSON.stringify(values));"
        command = [require("node"), "--input-type=module", "-e", head + "".join(parts)]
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
    assert len(reloaded) == 8 and "Receipt" in str(server.requests[0])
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
    assert "Down." in failure and last == "Done." and len(shop.done) == 1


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
    assert "Down." in failure and before == [["First"], ["One."], ["Second"], ["Deux."]]
    assert [len(request["messages"]) for request in server.requests] == [1, 1, 3, 3, 1]
    assert after == [["Primo"], ["Uno."]]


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
