"""The FastAPI app in invoices_app.py, on PostgreSQL. INVOICES_DB is the URL of its database."""

import os

import httpx

import actionproof as ap

invoices = ap.Domain("invoices", database=os.environ["INVOICES_DB"], ignore=["access_tokens"])
command = ["uvicorn", "invoices_app:app", "--port", "{port}", "--app-dir", os.path.dirname(__file__)]
invoices.add_process(command, env={"DATABASE_URL": "{database_url:postgresql+asyncpg}"})
client = httpx.AsyncClient(base_url=invoices.base_url)


async def send_request(method, path, **options):
    """Log in on every call, because the token is a row, and a restore removes it."""
    login = await client.post("/login", json={"name": "clerk", "password": "example-password"})
    headers = {"Authorization": f"Bearer {login.json()['token']}"}
    return (await client.request(method, path, headers=headers, **options)).json()


@invoices.read
async def list_invoices(db, customer: str):
    """List a customer's invoices."""
    return await send_request("GET", "/invoices", params={"customer": customer})


@invoices.write
async def create_invoice(db, customer: str, line_cents: list[int]):
    """Create an invoice with one line for each amount."""
    return await send_request("POST", "/invoices", json={"customer": customer, "line_cents": line_cents})


@invoices.task
def bill_customer(db, rng):
    customer, amounts = {"customer": rng.choice(["Acme", "Globex"])}, rng.sample(range(100, 999), 2)
    instruction = f"Send {customer['customer']} one invoice, with lines of {amounts[0]} and {amounts[1]} cents."
    plan = [ap.Call("create_invoice", customer | {"line_cents": amounts})]
    return ap.Task(instruction, plan, checks=[ap.Call("list_invoices", customer)])
