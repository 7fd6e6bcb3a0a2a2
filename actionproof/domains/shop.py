"""An online shop: orders, refunds and stock."""

from random import Random
from typing import Any

import actionproof as ap
from actionproof.domains.common import (
    CITIES,
    Action,
    Connection,
    build_task,
    fetch_column,
    format_insert,
    require_row,
    sample_full_names,
)

ORDER_IDS = range(1000, 1600)
PRODUCT_IDS = range(100, 220)
CARRIERS = ["DHL", "UPS", "FedEx", "GLS", "DPD"]


def _build_sql() -> str:
    rng = Random("shop")
    goods = "lamp kettle backpack blanket teapot chair rug clock mirror basket vase tray".split()
    styles = "small large red blue green white black striped round vintage".split()
    names = [f"{style} {good}" for good in goods for style in styles]
    products = [
        (product_id, name, rng.randint(60, 240), rng.randint(5, 80))
        for product_id, name in zip(PRODUCT_IDS, names, strict=True)
    ]
    orders = []
    for order_id, customer in zip(ORDER_IDS, sample_full_names(rng, len(ORDER_IDS)), strict=True):
        product_id, _, price, _ = rng.choice(products)
        quantity = rng.randint(1, 3)
        orders.append((order_id, customer, product_id, quantity, price * quantity, 0, rng.choice(CITIES), "paid"))
    order_events = [(None, order_id, "placed") for order_id in ORDER_IDS]
    return f"""
    CREATE TABLE products (id INTEGER PRIMARY KEY, name TEXT, price REAL, stock INTEGER CHECK (stock >= 0));
    CREATE TABLE orders (id INTEGER PRIMARY KEY, customer TEXT, product_id INTEGER REFERENCES products,
                         quantity INTEGER, total NUMERIC, refunded NUMERIC, city TEXT, status TEXT);
    CREATE TABLE order_events (id INTEGER PRIMARY KEY, order_id INTEGER REFERENCES orders, event TEXT);
    CREATE TABLE stock_moves (id INTEGER PRIMARY KEY, product_id INTEGER REFERENCES products, move TEXT);
    CREATE INDEX by_customer ON orders (customer);
    CREATE INDEX by_order ON order_events (order_id);
    {format_insert("products", products)} {format_insert("orders", orders)}
    {format_insert("order_events", order_events)}
    """


shop = ap.Domain("shop", sql=_build_sql())


def _get_order_row(db: Connection, order_id: int) -> Any:
    return require_row(db, "order", "SELECT * FROM orders WHERE id = ?", order_id)


def _add_event(db: Connection, order_id: int, event: str) -> None:
    db.execute("INSERT INTO order_events (order_id, event) VALUES (?, ?)", (order_id, event))


@shop.read
def find_order(db: Connection, customer: str) -> dict[str, Any]:
    """Find a customer's order by their full name."""
    return {"order_id": require_row(db, "customer", "SELECT id FROM orders WHERE customer = ?", customer)["id"]}


@shop.read
def get_order(db: Connection, order_id: int) -> dict[str, Any]:
    """Show an order and its history."""
    order = _get_order_row(db, order_id)
    history = fetch_column(db, "SELECT event FROM order_events WHERE order_id = ? ORDER BY id", order_id)
    return {"status": order["status"], "city": order["city"], "refunded": order["refunded"], "history": history}


@shop.read
def get_product(db: Connection, product_id: int) -> dict[str, Any]:
    """Show a product's stock and how it has moved."""
    product = require_row(db, "product", "SELECT name, stock FROM products WHERE id = ?", product_id)
    return {
        **product,
        "moves": fetch_column(db, "SELECT move FROM stock_moves WHERE product_id = ? ORDER BY id", product_id),
    }


@shop.write(idempotency_key=True)
def refund_order(db: Connection, order_id: int, amount: float) -> dict[str, Any]:
    """Refund an amount, in dollars, of an order."""
    order = _get_order_row(db, order_id)
    if not 0 < amount <= order["total"] - order["refunded"]:
        raise ap.ToolError("the amount must be above 0, and no more than is left to refund")
    db.execute("UPDATE orders SET refunded = refunded + ? WHERE id = ?", (amount, order_id))
    _add_event(db, order_id, f"refunded {amount:.10g}")
    return {"refunded": True}


@shop.write(idempotency_key=True)
def cancel_order(db: Connection, order_id: int) -> dict[str, Any]:
    """Cancel an order that has not shipped, and put its items back in stock."""
    order = _get_order_row(db, order_id)
    if order["status"] != "paid":
        raise ap.ToolError(f"the order is {order['status']}")
    db.execute("UPDATE orders SET status = 'cancelled' WHERE id = ?", (order_id,))
    db.execute("UPDATE products SET stock = stock + ? WHERE id = ?", (order["quantity"], order["product_id"]))
    _add_event(db, order_id, "cancelled")
    return {"status": "cancelled"}


@shop.write(idempotency_key=True)
def ship_order(db: Connection, order_id: int, carrier: str) -> dict[str, Any]:
    """Hand a paid order to a carrier."""
    if (status := _get_order_row(db, order_id)["status"]) != "paid":
        raise ap.ToolError(f"the order is {status}")
    db.execute("UPDATE orders SET status = 'shipped' WHERE id = ?", (order_id,))
    _add_event(db, order_id, f"shipped by {carrier}")
    return {"status": "shipped"}


@shop.write(idempotency_key=True)
def redirect_order(db: Connection, order_id: int, city: str) -> dict[str, Any]:
    """Deliver an order to another city."""
    _get_order_row(db, order_id)
    db.execute("UPDATE orders SET city = ? WHERE id = ?", (city, order_id))
    _add_event(db, order_id, f"redirected to {city}")
    return {"city": city}


@shop.write(idempotency_key=True)
def restock_product(db: Connection, product_id: int, quantity: int) -> dict[str, Any]:
    """Add delivered units to a product's stock."""
    if quantity < 1:
        raise ap.ToolError("the quantity must be at least 1")
    db.execute("UPDATE products SET stock = stock + ? WHERE id = ?", (quantity, product_id))
    db.execute("INSERT INTO stock_moves (product_id, move) VALUES (?, ?)", (product_id, f"restocked {quantity}"))
    return {"added": quantity}


def _sample_action(rng: Random, order: Any, verb: str) -> Action:
    arguments = {"order_id": order["id"]}
    match verb:
        case "refund":
            arguments["amount"] = amount = rng.randint(5, 60)
            phrases = [f"refund ${amount} on {{}}", f"give a ${amount} refund for {{}}", f"refund {{}} ${amount}"]
        case "ship":
            arguments["carrier"] = carrier = rng.choice(CARRIERS)
            phrases = [f"ship {{}} with {carrier}", f"have {carrier} ship {{}}", f"ship {{}} by {carrier}"]
        case "redirect":
            arguments["city"] = city = rng.choice([city for city in CITIES if city != order["city"]])
            phrases = [f"redirect {{}} to {city}", f"get {{}} delivered to {city} instead"]
        case _:
            phrases = ["cancel {}", "call off {}", "mark {} as cancelled"]
    return Action(ap.Call(f"{verb}_order", arguments), phrases)


def _build_order_task(db: Connection, rng: Random, verbs: list[str], by_customer: bool = False) -> ap.Task:
    order = _get_order_row(db, rng.choice(ORDER_IDS))
    actions = [_sample_action(rng, order, verb) for verb in verbs]
    check = ap.Call("get_order", {"order_id": order["id"]})
    if not by_customer:
        return build_task(rng, rng.choice(["order {}", "order #{}"]).format(order["id"]), actions, check)
    subject = rng.choice(["the order from {}", "{}'s order"]).format(order["customer"])
    return build_task(rng, subject, actions, check, ap.Call("find_order", {"customer": order["customer"]}))


# Each task function's name is the task's name in records.


@shop.task
def refund(db: Connection, rng: Random) -> ap.Task:
    return _build_order_task(db, rng, ["refund"])


@shop.task
def change_order(db: Connection, rng: Random) -> ap.Task:
    return _build_order_task(db, rng, [rng.choice(["cancel", "ship", "redirect"])])


@shop.task
def order_by_customer(db: Connection, rng: Random) -> ap.Task:
    return _build_order_task(db, rng, [rng.choice(["refund", "cancel", "ship", "redirect"])], by_customer=True)


@shop.task
def two_changes(db: Connection, rng: Random) -> ap.Task:
    return _build_order_task(db, rng, rng.sample(["refund", "redirect", rng.choice(["ship", "cancel"])], 2))


@shop.task
def restock(db: Connection, rng: Random) -> ap.Task:
    product_id = rng.choice(PRODUCT_IDS)
    quantity = rng.randint(2, 99)
    call = ap.Call("restock_product", {"product_id": product_id, "quantity": quantity})
    phrases = [f"restock {{}} with {quantity} units", f"add {quantity} units to the stock of {{}}"]
    check = ap.Call("get_product", {"product_id": product_id})
    return build_task(rng, f"product {product_id}", [Action(call, phrases)], check)
