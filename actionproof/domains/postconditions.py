"""The postconditions of each built-in domain, for `--guard builtin`. They use nothing but the domain's read tools."""

import json
from collections.abc import Callable, Mapping
from typing import Any

from actionproof.guard.postcondition import Arguments, Postcondition, ToolFunction

type Tools = Mapping[str, ToolFunction]
type StateReader = Callable[[Tools, Arguments], Any]


def _make_reader(tool_name: str, parameter: str) -> StateReader:
    """Return a `read_state` that passes the write's argument `parameter` to a read tool."""

    def read_state(tools: Tools, arguments: Arguments) -> Any:
        reply = json.loads(tools[tool_name](arguments[parameter]))
        if "ok" not in reply:
            raise LookupError(reply["error"])
        return reply["ok"]

    return read_state


def _require_log_entries(read_state: StateReader, log_name: str, **templates: str) -> dict[str, Postcondition]:
    """Return a postcondition for each tool in `templates`: the list `log_name` gained exactly its entry.

    These tools write the entry last, so it is missing after a partial write.
    """

    def make_postcondition(template: str) -> Postcondition:
        return Postcondition(
            read_state,
            lambda arguments, before, after: after[log_name] == [*before[log_name], template.format_map(arguments)],
        )

    return {tool_name: make_postcondition(template) for tool_name, template in templates.items()}


_read_order = _make_reader("get_order", "order_id")


def _require_payout(kind: str) -> Postcondition:
    def has_new_payout(arguments: Arguments, before: Any, after: Any) -> bool:
        return bool(after["payouts"] == [*before["payouts"], {"kind": kind, "amount": arguments["amount"]}])

    return Postcondition(_read_order, has_new_payout)


def _has_new_ticket(arguments: Arguments, before: Any, after: Any) -> bool:
    known_ids = {ticket["id"] for ticket in before}
    return [ticket["employee_id"] for ticket in after if ticket["id"] not in known_ids] == [arguments["employee_id"]]


POSTCONDITIONS: dict[str, dict[str, Postcondition]] = {
    "shop": {
        **_require_log_entries(
            _read_order,
            "history",
            refund_order="refunded {amount:.10g}",
            cancel_order="cancelled",
            ship_order="shipped by {carrier}",
            redirect_order="redirected to {city}",
        ),
        **_require_log_entries(
            _make_reader("get_product", "product_id"), "moves", restock_product="restocked {quantity}"
        ),
    },
    "bank": {
        **_require_log_entries(
            _make_reader("view_account", "account_id"),
            "statement",
            transfer_money="transferred {amount:.10g} to {to_account}",
            pay_bill="paid {amount:.10g} to {payee}",
            deposit_cheque="deposited {amount:.10g}",
            set_limit="limit set to {limit}",
        ),
        **_require_log_entries(_make_reader("view_card", "card_id"), "notes", freeze_card="frozen: {reason}"),
    },
    "calendar": _require_log_entries(
        _make_reader("show_meeting", "meeting_id"),
        "notices",
        move_meeting="moved to {day} {time}",
        book_room="booked {room}",
        invite_guest="invited {name}",
        remove_guest="removed {name}",
        cancel_meeting="cancelled",
    ),
    "helpdesk": _require_log_entries(
        _make_reader("read_ticket", "ticket"),
        "activity",
        assign_ticket="assigned to {agent}",
        set_priority="priority {priority}",
        add_tag="tagged {tag}",
        close_ticket="closed as {resolution}",
    ),
    "deploy": _require_log_entries(
        _make_reader("describe_service", "service_id"),
        "changelog",
        release_version="released {version}",
        scale_service="scaled to {replicas}",
        enable_flag="enabled {flag}",
        pause_service="paused",
    ),
    "support": {
        "cancel_order": Postcondition(_read_order, lambda arguments, before, after: after["status"] == "cancelled"),
        "set_address": Postcondition(
            _read_order, lambda arguments, before, after: after["address"] == arguments["address"]
        ),
        "refund_order": _require_payout("refund"),
        "grant_credit": _require_payout("credit"),
        "open_ticket": Postcondition(_make_reader("list_tickets", "order_id"), _has_new_ticket),
        "add_note": Postcondition(
            _make_reader("list_notes", "ticket_id"),
            lambda arguments, before, after: after == [*before, arguments["text"]],
        ),
    },
}
