"""An application's own tools, and the guard around them. The other files here give `tools` to an agent framework."""

import actionproof as ap

balances = {"ada": 100}  # stands for the payment service


def get_balance(wallet: str) -> int:
    """Return a wallet's balance in cents."""
    return balances[wallet]


def add_credit(wallet: str, cents: int) -> str:
    """Add credit to a wallet."""
    balances[wallet] += cents
    return "credited"


postconditions = {
    "add_credit": ap.Postcondition(
        read_state=lambda tools, arguments: tools["get_balance"](arguments["wallet"]),
        predicate=lambda arguments, before, after: after == before + arguments["cents"],
    )
}
tools = ap.guard_tools([get_balance, add_credit], postconditions, consistency_delay_seconds=0.1)
