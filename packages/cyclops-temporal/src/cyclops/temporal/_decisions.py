"""Decisions on their way through Temporal."""

import json

from cyclops.core._addons import Decision, decision_from_json, decision_to_json
from cyclops.memory._addons import as_text
from cyclops.temporal._payloads import SentDecision


def to_sent(decision: Decision) -> SentDecision:
    saved = decision_to_json(decision)
    # It is sent as text, because Temporal sorts a dict's keys.
    return {"json": as_text(saved)} if isinstance(saved, dict) else saved


def from_sent(sent: SentDecision) -> Decision:
    return decision_from_json(json.loads(sent["json"]) if isinstance(sent, dict) else sent)
