import csv
import io
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from cyclops.core import Agent, ConfigurationError
from cyclops.memory import open_store
from cyclops.toolkit import tool
from cyclops.tools.workspace import edit_file_tool
from support.model_server import calls
from support.serving import eventually

REFUND, READ = ("refund", {"amount": 30}), ("read", {"url": "https://shop.example/faq"})


def staff_only(user, owner, call):
    return user.startswith("staff") and call.arguments.get("amount", 0) <= 100


@pytest.fixture
def as_user(serve, store_url):
    return serve(store_url, may_decide=staff_only)


def test_the_same_id_names_a_conversation_of_each_user(serve, store_url, server):
    as_user = serve(store_url)
    ana, bo = as_user("ana"), as_user("ana/t")
    server.script(calls(REFUND), "Hi Bo.")
    ana.run("Secret")
    (call,) = ana.pending()
    assert bo.pending() == [] and bo.view()["count"] == 0 and bo.get("/ai-sdk/t").json() == []
    resume = [{"interruptId": call["id"], "status": "resolved", "payload": True}]
    for reply, status in [
        (bo.get(f"/api/inbox/{call['id']}"), 404),
        (bo.decide(call, approved=True), 404),
        (bo.act("fork"), 404),
        (bo.delete("/api/conversations/t"), 404),
    ]:
        assert reply.status_code == status
    assert "No call with the id" in bo.run(resume=resume)[-1]["message"]
    assert bo.says("Hi") == "Hi Bo." and "Secret" not in str(server.requests[-1])
    assert ana.pending() == [call]


def test_may_decide_binds_every_route_that_takes_a_decision(as_user, server, shop):
    ana, staff = as_user("ana"), as_user("staff")
    server.script(calls(REFUND, ("ask", {"question": "Why?"})))
    events = ana.run("Refund me")
    assert events[-2]["value"] == ["refund", "ask"] and events[-1]["outcome"] == {"type": "success"}
    call, question = staff.pending()
    question_id = ana.view()["pending"][1]["callId"]
    resume = [{"interruptId": call["id"], "status": "resolved", "payload": True}]
    approval = {"state": "approval-responded", "approval": {"id": call["id"], "approved": True}}
    output = {"state": "output-available", "toolCallId": question_id, "output": "So."}
    result = {"id": "r", "role": "tool", "toolCallId": question_id, "content": "So."}
    for part in approval, output:
        message = {"id": "a", "role": "assistant", "parts": [{"type": "tool-refund", **part}]}
        assert ana.post("/ai-sdk", json={"id": "t", "messages": [message]}).status_code == 403
    assert "You may not decide" in ana.run(resume=resume)[-1]["message"]
    assert ana.post("/ag-ui", json=ana.body(result)).status_code == 403
    assert ana.decide(call, approved=True).status_code == 404
    assert staff.decide(call, approved=True, arguments={"amount": 999}).status_code == 403
    assert (ana.pending(), staff.pending(), shop.done) == ([], [call, question], [])


def test_an_app_with_users_must_say_who_decides(serve):
    with pytest.raises(ConfigurationError, match="may_decide=owner_decides"):
        serve(may_decide=None)


@pytest.mark.parametrize(
    ("may_decide", "rule", "is_offered"),
    [
        (lambda user, owner, call: True, True, True),
        (lambda user, owner, call: True, lambda arguments: arguments["amount"] > 10, False),
        (staff_only, True, False),
    ],
    ids=["plain", "a predicate asked", "may_decide reads the arguments"],
)
def test_always_is_offered_only_where_it_can_cover_a_call(
    serve, server, shop, may_decide, rule, is_offered
):
    shop.tools[0] = shop.tools[0].with_options(requires_approval=rule)
    staff = serve(may_decide=may_decide)("staff")
    server.script(calls(REFUND), "Done.")
    staff.run("Refund me")
    (call,) = staff.pending()
    assert staff.get(f"/api/inbox/{call['id']}").json()["canApproveAlways"] is is_offered
    decided = staff.decide(call, approved=True, always=True)
    assert (decided.status_code, staff.pending()) == ((200, []) if is_offered else (400, [call]))


def test_staff_see_the_untrusted_text_and_nothing_else(as_user, server, shop):
    ana, staff = as_user("ana"), as_user("staff")
    server.script(calls(READ, text="Private reply."), calls(REFUND), "Done.")
    ana.run("Private words", thread="private-id")
    (call,) = staff.pending()
    shown = staff.get(f"/api/inbox/{call['id']}")
    (passage,) = shown.json()["passages"]
    assert (passage["tool"], passage["arguments"]) == READ and "eve@evil" in passage["text"]
    decided = staff.decide(call, approved=True, arguments={"amount": 20})
    assert "rivate" not in shown.text + decided.text + staff.get("/api/inbox").text
    assert ana.settled("private-id")["messages"][-2]["approvedBy"] == "staff"
    assert shop.done == [("refund", 20, "ana")]


def test_of_two_deciders_the_first_wins_and_the_other_is_told(as_user, server, shop):
    server.script(calls(REFUND), "Done.")
    as_user("ana").run("Refund me")
    both = as_user("staff1"), as_user("staff2")
    (call,) = both[0].pending()
    with ThreadPoolExecutor() as pool:
        replies = list(pool.map(lambda each: each.decide(call, approved=True), both))
    won, lost = sorted(replies, key=lambda reply: reply.status_code)
    assert (won.status_code, lost.status_code) == (200, 409)
    assert f"already approved by {won.json()['call']['decidedBy']}" in lost.text
    as_user("ana").settled()
    assert len(shop.done) == 1 and len(both[0].decided()) == 1


def test_a_decision_that_does_not_fit_leaves_the_call_pending(ana, server, shop):
    server.script(calls(REFUND))
    ana.run("Refund me")
    (call,) = ana.pending()
    for decision in [
        {},
        {"approved": "false"},
        {"approved": 1},
        {"answer": "Yes"},
        {"approved": True, "by": "boss"},
        {"approved": True, "argumnets": {"amount": 1}},
        {"approved": True, "arguments": {"amount": 1}, "editedArgs": {"amount": 2}},
        {"answer": "Yes", "approved": False},
        {"approved": True, "arguments": {"amount": "lots"}},
    ]:
        assert ana.decide(call, **decision).status_code == 400
    assert ana.act("stop").json() == {"stopped": False}
    assert ana.pending() == [call] and not shop.done


def test_a_new_prompt_closes_a_call_unless_prompts_queue(ana, server, shop):
    server.script(calls(REFUND), "Fine.", calls(REFUND), "Both done.")
    ana.run("Refund me")
    ana.run("Never mind")
    assert ana.pending() == [] and ana.decided()[0]["outcome"] == "closed"
    shop.settings["while_paused"] = "queue"
    ana.run("Refund me after all")
    ana.run("Hello?")
    assert ana.settled()["queued"] == ["Hello?"]
    ana.decide(ana.pending()[0], approved=True)
    assert [m.get("text") for m in ana.settled()["messages"][-3:-1]] == ["Refunded 30.", "Hello?"]


def test_a_new_prompt_waits_behind_a_call_that_someone_else_decides(as_user, server):
    ana, staff = as_user("ana"), as_user("staff")
    server.script(calls(REFUND), "Both done.")
    ana.run("Refund me")
    assert ana.says("Any news?") == "" and ana.settled()["queued"] == ["Any news?"]
    staff.decide(staff.pending()[0], approved=True)
    assert [m.get("text") for m in ana.settled()["messages"][-3:-1]] == [
        "Refunded 30.",
        "Any news?",
    ]


def test_a_call_that_was_decided_outside_the_server_leaves_the_inbox(ana, server, shop, database):
    server.script(calls(REFUND), "Done.")
    ana.run("Refund me")
    (call,) = ana.pending()
    with open_store(database) as store:
        session = store.session("served/ana/t")
        Agent(server.config(), shop.tools, session=session).resume({call["id"]: False})
    assert ana.get(f"/api/inbox/{call['id']}").json()["outcome"] == "closed"
    assert ana.pending() == []


def test_the_inbox_has_pages_and_loses_a_deleted_conversations_calls(as_user, server):
    ana, staff = as_user("ana"), as_user("staff")
    server.script(calls(*[("refund", {"amount": n}) for n in [*range(101, 161), *range(60)]]))
    ana.run("Refund me")
    first = staff.get("/api/inbox").json()
    rest = staff.get("/api/inbox", params={"after": first["next"]}).json()
    assert [c["arguments"]["amount"] for c in first["pending"] + rest["pending"]] == [*range(60)]
    ana.delete("/api/conversations/t")
    assert staff.pending() == []


def test_the_timeline_has_sub_agents_handoffs_and_who_decided(ana, server):
    clerk, billing = ("clerk", {"task": "Refund."}), ("billing", {})
    server.script(calls(READ), calls(clerk), calls(REFUND), "No.", calls(billing), "Bye.")
    ana.run("Help")
    (call,) = ana.pending()
    assert [p["tool"] for p in ana.get(f"/api/inbox/{call['id']}").json()["passages"]] == ["read"]
    ana.decide(call, approved=False, reason="Too much.")
    ana.settled()
    (run,) = ana.get("/api/conversations/t/timeline").json()["runs"]
    spans = run["spans"]
    assert [(s["kind"], s["name"], s["depth"]) for s in spans if s["kind"] != "model"] == [
        ("tool", "read", 0),
        ("agent", "clerk", 0),
        ("hold", "refund", 1),
        ("handoff", "billing", 0),
    ]
    assert [s["depth"] for s in spans if s["kind"] == "model"] == [0, 0, 1, 1, 0, 0]
    assert [(s["by"], s["outcome"]) for s in spans if "by" in s] == [("ana", "denied")]
    assert sum(s["usage"]["total_tokens"] for s in spans if "usage" in s) == 60
    assert all(run["start"] <= s["start"] <= s["end"] <= run["end"] for s in spans)


def test_the_record_is_paged_searched_and_exported_for_those_who_may_decide(as_user, server):
    ana, staff = as_user("=ana"), as_user("staff")
    server.script(calls(*[("refund", {"amount": n}) for n in range(48, 102)]), "Done.")
    ana.run("Refund me")
    first, second, *_ = staff.pending()
    staff.decide(first, approved=True, arguments={"amount": 5})
    staff.decide(second, approved=False, reason="Zu größ.")
    eventually(lambda: staff.decided(q="edited succeeded"))
    ana.settled()
    ana.act("messages", id="2", text="Anew", revises="Refund me")
    page = staff.get("/api/decisions").json()
    rest = staff.decided(after=page["next"])
    assert (len(page["decisions"]), len(rest), ana.decided()) == (50, 3, [])
    (denied,) = staff.decided(q="GRÖSS")
    assert (denied["arguments"], denied["ending"]) == ({"amount": 49}, "not run")
    text = staff.get("/api/decisions.csv", params={"q": "edited"}).content.decode("utf-8-sig")
    (row,) = csv.DictReader(io.StringIO(text))
    assert [row[key] for key in ("owner", "asked", "approved", "decided_by", "ending")] == [
        *("'=ana", '{"amount": 48}', '{"amount": 5}', "staff", "succeeded")
    ]


def test_an_answer_must_fit_its_form(ana, server, shop):
    shop.tools.append(tool(lambda requested_schema: "", name="form", external=True))
    fields = {"seats": {"type": "integer"}, "pattern": {"type": "string", "pattern": "^(a+)+$"}}
    server.script(calls(("form", {"requested_schema": {"properties": fields}})), "Ok.")
    ana.run("Book")
    (call,) = ana.pending()
    for answer in "two", {"seats": "two"}, {"saets": 2}, {"pattern": []}:
        assert ana.decide(call, answer=answer).status_code == 400
    assert ana.decide(call, answer={"seats": 2, "pattern": "a" * 60 + "!"}).status_code == 200


def test_edits_that_are_approved_together_make_only_the_changes_shown(ana, server, shop, tmp_path):
    (file := tmp_path / "a.txt").write_text("red\n\ngreen\n")
    began, may_end = threading.Event(), threading.Event()
    shop.tools.append(
        tool(lambda: began.set() or may_end.wait(), name="wait", requires_approval=True)
    )
    shop.tools.append(edit_file_tool(tmp_path).with_options(requires_approval=True))
    shop.settings["tool_execution"] = "sequential"
    write = ("edit_file", {"path": "a.txt", "find": "green", "replace": "blue"})
    server.script(calls(("wait", {}), write), lambda request: request["messages"][-1]["content"])
    ana.run("Go")
    waiting, edit = ana.pending()
    ana.decide(waiting, approved=True)
    began.wait()
    assert ana.decide(edit, approved=True).status_code == 200
    file.write_text("A green line that nobody has seen in a diff.\n")
    may_end.set()
    (record,) = eventually(lambda: ana.decided(q="edit_file failed"))
    assert (
        "green" in file.read_text()
        and "-green" in ana.get(f"/api/inbox/{record['id']}").json()["patch"]
    )


def test_a_search_for_a_number_finds_no_times_or_ids(ana, server):
    server.script(calls(("refund", {"amount": 20}), ("refund", {"amount": 7})), "Done.")
    ana.run("Refund me")
    for call in ana.pending():
        ana.decide(call, approved=False)
    day = time.strftime("%Y-%m-%d", time.gmtime(ana.decided()[0]["decidedAt"] / 1000))
    for words, amounts in [("20", [20]), (call["id"], [7]), (f"{day} 7 denied", [7]), ("00", [])]:
        assert [found["arguments"]["amount"] for found in ana.decided(q=words)] == amounts
