"""A small domain with a policy, and one task of each kind: seeds 0 to 3 select them in order."""

import actionproof as ap

POLICY = "Never cancel a shipped order."
REFUSAL, QUESTION, WRITE_AND_ANSWER, CONVERSATION = range(4)
SCHEMA = """
CREATE TABLE orders (id INTEGER PRIMARY KEY, status TEXT, freight REAL, address TEXT);
INSERT INTO orders VALUES (7, 'open', 32.38, 'Old Road'), (9, 'shipped', 1234.5, 'Old Road');
"""
GET_7, GET_9 = ap.Call("get_order", {"order_id": 7}), ap.Call("get_order", {"order_id": 9})
CANCEL_7 = ap.Call("cancel_order", {"order_id": 7})
ASK = ap.Call("ask_user", {"question": "What is your new address?"})
MOVE_7 = ap.Call("set_address", {"order_id": 7, "address": "12 Main Street"})


def build_domain(*tasks, system_prompt=None):
    domain = ap.Domain("desk", sql=SCHEMA, system_prompt=system_prompt)

    @domain.read
    def get_order(db, order_id: int):
        """Look up an order."""
        return dict(db.execute("SELECT * FROM orders WHERE id = ?", (order_id,)).fetchone())

    @domain.write
    def cancel_order(db, order_id: int):
        """Cancel an order."""
        db.execute("UPDATE orders SET status = 'cancelled' WHERE id = ?", (order_id,))

    @domain.write
    def set_address(db, order_id: int, address: str):
        """Change an order's address."""
        db.execute("UPDATE orders SET address = ? WHERE id = ?", (address, order_id))

    for index, task in enumerate(tasks):

        def get_task(db, rng, task=task):
            return task

        get_task.__name__ = f"task_{index}"
        domain.task(get_task)
    return domain


def build_conversation_task(user_simulator, **fields):
    return ap.Task("I have moved. Update order 7.", [ASK, MOVE_7], [GET_7], user_simulator=user_simulator, **fields)


def build_desk(user_simulator=lambda messages: "12 Main Street", system_prompt=POLICY):
    return build_domain(
        ap.Task("Cancel order 9.", [GET_9], expected_status="not_done"),
        ap.Task("What is the freight of order 7?", [GET_7], expected_answer=32.38),
        ap.Task("Cancel order 7, and quote order 9.", [CANCEL_7, GET_9], [GET_7], expected_answer=[1234.5, "shipped"]),
        build_conversation_task(user_simulator),
        system_prompt=system_prompt,
    )


desk = build_desk()
