"""Time ActionProof's share of a call through postgres-mcp, on the domain of examples/stacks/rentals.py.

It needs postgres-mcp on PATH, and Pagila in PAGILA_DB. Each call is a new one, so none is cached. The server's own time
runs from sending a request to receiving its response, and the rest of `World.call` is our share.
"""

import os
import shutil
import statistics
import sys
import time
from collections import defaultdict
from pathlib import Path
from unittest.mock import patch

import actionproof as ap
from actionproof.tools.servers.mcp_transport import StdioTransport

DOMAIN = f"{Path(__file__).parents[1]}/examples/stacks/rentals.py:rentals"
EPISODE_COUNT = 100
MAX_SHARE = 0.2


def main() -> None:
    """Print the median times of a read and of a write, and exit 1 if our share of either exceeds its limit."""
    if not (shutil.which("postgres-mcp") and os.environ.get("PAGILA_DB")):
        print("skipped: it needs postgres-mcp on PATH, and PAGILA_DB")
        return
    domain = ap.load_domain(DOMAIN)
    request_seconds: list[float] = []
    send_message = StdioTransport.send_message

    def send_timed_message(*arguments):
        start = time.perf_counter()
        response = send_message(*arguments)
        request_seconds.append(time.perf_counter() - start)
        return response

    samples = defaultdict(list)
    with patch.object(StdioTransport, "send_message", send_timed_message):
        for index in range(1, EPISODE_COUNT + 1):
            world = domain.open(seed=0)  # so the first call restores what the previous episode wrote
            statements = {
                "write": f"UPDATE customer SET email = 'new@example.com' WHERE customer_id = {index}",
                "read": f"SELECT email FROM customer WHERE customer_id = {index}",
            }
            for kind, sql in statements.items():
                request_seconds.clear()
                start = time.perf_counter()
                world.call("execute_sql", {"sql": sql})
                total_seconds = time.perf_counter() - start
                samples[kind].append((total_seconds - sum(request_seconds), sum(request_seconds), len(request_seconds)))

    shares = []
    for kind, rows in samples.items():
        our_seconds, server_seconds, request_count = map(statistics.median, zip(*rows, strict=True))
        shares.append(our_seconds / server_seconds)
        print(
            f"{kind}: {request_count:g} requests, {server_seconds * 1000:.1f} ms in postgres-mcp, "
            f"{our_seconds * 1000:.1f} ms in ActionProof, ratio {shares[-1]:.2f} (limit {MAX_SHARE})"
        )
    sys.exit(0 if max(shares) < MAX_SHARE else 1)


if __name__ == "__main__":
    main()
