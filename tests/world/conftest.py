import pytest

import actionproof as ap

SQL = """
CREATE TABLE accounts (id INTEGER PRIMARY KEY, balance NUMERIC CHECK (balance >= 0), owner TEXT);
CREATE TABLE entries (id INTEGER PRIMARY KEY, account INTEGER REFERENCES accounts, amount NUMERIC);
INSERT INTO accounts VALUES (1, 100, 'Ada'), (2, 100, 'Bea'), (3, 100, 'Chen');
"""


@pytest.fixture
def bank():
    """Seed 0 deposits 10 in account 1, and seed 1 deposits 11 in account 2. A deposit changes two rows."""
    bank = ap.Domain("bank", sql=SQL)

    @bank.read
    def show(db, account: int):
        row = db.execute(
            "SELECT balance, (SELECT count(*) FROM entries WHERE account = a.id) FROM accounts a WHERE id = ?",
            [account],
        ).fetchone()
        return list(row)

    @bank.write(idempotency_key=True)
    def deposit(db, account: int, amount: float):
        db.execute("UPDATE accounts SET balance = balance + ? WHERE id = ?", (amount, account))
        return {"entry": db.execute("INSERT INTO entries VALUES (NULL, ?, ?)", (account, amount)).lastrowid}

    @bank.write
    def rename(db, account: int, owner: str):
        db.execute("UPDATE accounts SET owner = ? WHERE id = ?", (owner, account))

    def make_deposit_task(account, amount):
        call = ap.Call("deposit", {"account": account, "amount": amount})
        return ap.Task(f"Deposit {amount}.", [call], [ap.Call("show", {"account": account})])

    @bank.task
    def deposit_ten(db, rng):
        return make_deposit_task(1, 10)

    @bank.task
    def deposit_eleven(db, rng):
        return make_deposit_task(2, 11)

    return bank


@pytest.fixture
def make_sql_domain():
    """Return a factory for a domain whose write tool, `run`, takes an SQL script, and whose plan is such scripts."""

    def make_domain(sql, *plan, **options):
        domain = ap.Domain("scripted", sql=sql, **options)

        @domain.read
        def query(db, sql: str):
            return [list(row) for row in db.execute(sql)]

        @domain.write(idempotency_key=True)
        def run(db, sql: str):
            db.executescript(sql)

        @domain.task
        def run_plan(db, rng):
            return ap.Task("Run it.", [ap.Call("run", {"sql": script}) for script in plan])

        return domain

    return make_domain


@pytest.fixture
def grade_scripts():
    """Return a function that runs SQL scripts in a new world of such a domain, and returns the verdict."""

    def run_scripts(domain, *scripts, faults=()):
        world = domain.open(faults=faults)
        for script in scripts:
            assert world.call("run", {"sql": script}) == '{"ok":null}'
        return world.finish("done").verdict

    return run_scripts
