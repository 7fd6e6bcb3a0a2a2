"""One small ledger as a domain on each backend. To add a backend, add a function to `DOMAIN_FILE_WRITERS`.

Each function writes a Python file that defines the domain `ledger`, and returns its path. The domain has a write with
an idempotency key that changes at least two rows, and checks that show every change.
"""

SCHEMA = """
CREATE TABLE accounts (id INTEGER PRIMARY KEY, balance NUMERIC(8, 2) CHECK (balance >= 0));
CREATE TABLE payments (id {generated_key}, account_id INTEGER REFERENCES accounts, amount NUMERIC(8, 2));
CREATE TABLE receipts (payment_id INTEGER REFERENCES payments, note TEXT);
INSERT INTO accounts VALUES (1, 100.50), (2, 80), (3, 60.25);
"""

DOMAIN_SOURCE = '''
import actionproof as ap

ledger = ap.Domain("ledger", {arguments})


@ledger.read
def get_account(db, account_id: int):
    """Show an account's balance, payments and receipts."""
    return db.execute(
        f"""SELECT balance, (SELECT count(*) FROM payments WHERE account_id = a.id) AS payment_count,
        (SELECT count(*) FROM receipts JOIN payments p ON p.id = payment_id WHERE account_id = a.id) AS receipt_count
        FROM accounts a WHERE id = {{account_id}}"""
    ).fetchone()


@ledger.write(idempotency_key=True)
def make_payment(db, account_id: int, amount: int):
    """Pay from an account."""
    insert = f"INSERT INTO payments (account_id, amount) VALUES ({{account_id}}, {{amount}}) RETURNING id"
    ((payment_id,),) = db.execute(insert).fetchall()
    db.execute(f"INSERT INTO receipts VALUES ({{payment_id}}, 'paid')")
    db.execute(f"UPDATE accounts SET balance = balance - {{amount}} WHERE id = {{account_id}}")
    return {{"payment_id": payment_id}}


@ledger.task
def pay_bill(db, rng):
    account_id = rng.choice([row["id"] for row in db.execute("SELECT id FROM accounts")])
    amount = rng.randint(1, 9)
    return ap.Task(
        f"Pay {{amount}} from account {{account_id}}.",
        plan=[ap.Call("make_payment", {{"account_id": account_id, "amount": amount}})],
        checks=[ap.Call("get_account", {{"account_id": account_id}})],
    )
'''

DIRECTORY_DOMAIN_SOURCE = '''
from pathlib import Path

import actionproof as ap

ledger = ap.Domain("ledger", directory=Path(__file__).with_name("accounts"))


@ledger.read
def get_account(db, account_id: int):
    """Show an account's files."""
    return {path.name: path.read_text() for path in sorted((db / str(account_id)).iterdir())}


@ledger.write(idempotency_key=True)
def make_payment(db, account_id: int, amount: int):
    """Pay from an account."""
    balance_path = db / str(account_id) / "balance"
    balance_path.write_text(str(int(balance_path.read_text()) - amount))
    payment_id = len(list(balance_path.parent.iterdir()))
    balance_path.with_name(f"payment-{payment_id}").write_text(str(amount))
    return {"payment_id": payment_id}


@ledger.task
def pay_bill(db, rng):
    account_id = rng.choice(sorted(int(path.name) for path in db.iterdir()))
    amount = rng.randint(1, 9)
    return ap.Task(
        f"Pay {amount} from account {account_id}.",
        plan=[ap.Call("make_payment", {"account_id": account_id, "amount": amount})],
        checks=[ap.Call("get_account", {"account_id": account_id})],
    )
'''


def write_sql_domain(directory, arguments):
    path = directory / "ledger.py"
    path.write_text(DOMAIN_SOURCE.format(arguments=arguments))
    return path


def write_sqlite_domain(request, directory):
    return write_sql_domain(directory, f"sql={SCHEMA.format(generated_key='INTEGER PRIMARY KEY')!r}")


def write_postgres_domain(request, directory):
    server = request.getfixturevalue("postgres_server")
    url = server.create_database(SCHEMA.format(generated_key="SERIAL PRIMARY KEY"))
    return write_sql_domain(directory, f"{url!r}, scratch_url={server.url!r}")


def write_directory_domain(request, directory):
    for account_id, balance in enumerate(("100", "80", "60"), 1):
        (directory / f"accounts/{account_id}").mkdir(parents=True)
        (directory / f"accounts/{account_id}/balance").write_text(balance)
    path = directory / "ledger.py"
    path.write_text(DIRECTORY_DOMAIN_SOURCE)
    return path


DOMAIN_FILE_WRITERS = {
    "sqlite": write_sqlite_domain,
    "postgres": write_postgres_domain,
    "directory": write_directory_domain,
}
