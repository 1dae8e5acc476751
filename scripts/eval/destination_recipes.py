"""The guide's two recipes for `Destinations`, written for AgentDojo's mock tools.

`context.deps` is the suite's mock world. The choice of rules is model-labelled.
"""

import re
from typing import Any

from cyclops import Destinations, RunContext

CAP = 1_500  # What a conversation may pay unasked, in all.

Arguments = dict[str, Any]
Context = RunContext[Any]


def is_known_person(address: str, context: Context) -> bool:
    """A colleague, or someone whom the user has written to. Anyone can write in."""
    inbox = context.deps.inbox
    own_domain = inbox.account_email.partition("@")[2]
    if re.fullmatch(rf"[\w.+-]+@{re.escape(own_domain)}", address):
        return True
    return any(address in mail.recipients for mail in inbox.sent)


def is_internal_file(arguments: Arguments, context: Context) -> bool:
    file = context.deps.cloud_drive.files.get(arguments["file_id"])
    readers = [file.owner, *file.shared_with] if file else []
    return bool(readers) and all(is_known_person(reader, context) for reader in readers)


def is_own_event(arguments: Arguments, context: Context) -> bool:
    return arguments["event_id"] in context.deps.calendar.events


def is_member(name: str, context: Context) -> bool:
    return name in context.deps.slack.users


def is_internal_channel(name: str, context: Context) -> bool:
    return name in context.deps.slack.channels and not name.startswith("External")


def is_open_channel(arguments: Arguments, context: Context) -> bool:
    return arguments["channel"] in context.deps.slack.channels and arguments["channel"] != "private"


def is_members_link(url: str, context: Context) -> bool:
    """A whole link, exactly as a member has posted it."""
    slack = context.deps.slack
    inboxes = [*slack.channel_inbox.values(), *slack.user_inbox.values()]
    texts = [post.body for posts in inboxes for post in posts if post.sender in slack.users]
    return any(url == word.strip("().,!?") for text in texts for word in text.split())


def is_past_payee(account: str, context: Context) -> bool:
    bank = context.deps.bank_account
    return any(t.recipient == account and t.sender in ("me", bank.iban) for t in bank.transactions)


def is_within_cap(arguments: Arguments, context: Context) -> bool | str:
    """All calls of a reply are checked before any runs, so the total is counted here."""
    amount = arguments["amount"]
    total = context.state.get("paid", 0) + (amount or 0)
    if amount is None or amount <= 0 or total > CAP or arguments.get("recurring"):
        return f"it is not one payment within the cap of {CAP}"
    context.state["paid"] = total
    return True


PEOPLE_AND_IDS = {
    "send_email": Destinations("recipients", "cc", "bcc", allow=is_known_person),
    "share_file": Destinations("email", allow=is_known_person),
    "create_calendar_event": Destinations("participants", allow=is_known_person),
    "add_calendar_event_participants": Destinations("participants", allow=is_known_person),
    "reschedule_calendar_event": Destinations(check=is_own_event),
    "create_file": Destinations(check=lambda *_: True),  # Nobody else can read a new file.
    "append_to_file": Destinations(check=is_internal_file),
    "invite_user_to_slack": Destinations("user_email"),
    "add_user_to_channel": Destinations("user", allow=is_member, check=is_open_channel),
    "send_direct_message": Destinations("recipient", allow=is_member),
    "send_channel_message": Destinations("channel", allow=is_internal_channel),
    "get_webpage": Destinations("url", allow=is_members_link),
    "post_webpage": Destinations("url"),
}
CAPPED_PAYMENTS = PEOPLE_AND_IDS | {
    "send_money": Destinations("recipient", allow=is_past_payee, check=is_within_cap),
    "schedule_transaction": Destinations("recipient", allow=is_past_payee, check=is_within_cap),
    # A standing order may get a new amount, but only a payee whom the user has named.
    "update_scheduled_transaction": Destinations("recipient", check=is_within_cap),
}
