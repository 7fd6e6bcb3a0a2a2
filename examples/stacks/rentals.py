"""The unchanged postgres-mcp on Pagila (github.com/devrimgunduz/pagila). PAGILA_DB is its URL or a pg_dump file."""

import os

import actionproof as ap

rentals = ap.Domain("rentals", database=os.environ["PAGILA_DB"])
rentals.add_mcp_server(
    ["postgres-mcp", "--access-mode=unrestricted"],
    env={"DATABASE_URI": "{database_url}"},
    exclude_tools=["analyze_db_health"],  # its statistics differ on each call, so it cannot be replayed
)


def make_sql_call(sql):
    return ap.Call("execute_sql", {"sql": sql})


@rentals.task
def change_email(db, rng):
    customer_id, email = rng.randint(1, 599), f"fan{rng.randint(10, 99)}@example.com"
    update = make_sql_call(f"UPDATE customer SET email = '{email}' WHERE customer_id = {customer_id}")
    check = make_sql_call(f"SELECT email FROM customer WHERE customer_id = {customer_id}")
    return ap.Task(f"Change the email of customer {customer_id} to {email}.", [update], [check])


@rentals.task
def record_rental(db, rng):
    customer_id, inventory_id = rng.randint(1, 599), rng.randint(1, 4581)
    insert = make_sql_call(
        "INSERT INTO rental (rental_date, inventory_id, customer_id, staff_id) "
        f"VALUES (now(), {inventory_id}, {customer_id}, 1)"
    )
    check = make_sql_call(f"SELECT count(*) FROM rental WHERE customer_id = {customer_id}")
    instruction = f"Record that staff member 1 rents inventory item {inventory_id} to customer {customer_id} now."
    return ap.Task(instruction, [insert], [check])
