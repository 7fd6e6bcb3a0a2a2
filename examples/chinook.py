"""A music store on Chinook. Try: CHINOOK_DB=chinook.sqlite actionproof check --domain examples/chinook.py:music"""

import os

import actionproof as ap

if not os.environ.get("CHINOOK_DB"):
    raise ap.InputError("set CHINOOK_DB to the path of a Chinook SQLite file (github.com/lerocha/chinook-database)")
music = ap.Domain("music", database=os.environ["CHINOOK_DB"])

@music.read
def get_playlist(db, playlist_id: int) -> dict:
    """List the tracks of a playlist."""
    return {"tracks": [r[0] for r in db.execute("SELECT TrackId FROM PlaylistTrack WHERE PlaylistId=?", [playlist_id])]}

@music.read
def get_customer(db, customer_id: int) -> dict:
    """Show a customer's email address, and the number and sum of their invoices."""
    return db.execute("""SELECT Email AS email, count(InvoiceId) AS invoices, round(total(Total), 2) AS spent
        FROM Customer LEFT JOIN Invoice USING (CustomerId) WHERE CustomerId = ?""", [customer_id]).fetchone()

@music.write(idempotency_key=True)
def add_tracks(db, playlist_id: int, track_ids: list[int]) -> dict:
    """Add tracks to a playlist."""
    db.executemany("INSERT INTO PlaylistTrack VALUES (?, ?)", [(playlist_id, track) for track in track_ids])
    return {"added": len(track_ids)}

@music.write(idempotency_key=True)
def sell_track(db, customer_id: int, track_id: int) -> dict:
    """Invoice a customer for one track."""
    if not (track := db.execute("SELECT UnitPrice FROM Track WHERE TrackId = ?", [track_id]).fetchone()):
        raise ap.ToolError("no such track")
    invoice = db.execute("INSERT INTO Invoice (CustomerId, InvoiceDate, Total) VALUES (?, date(), 0)", [customer_id])
    db.execute("INSERT INTO InvoiceLine VALUES (NULL, ?, ?, ?, 1)", [invoice.lastrowid, track_id, track["UnitPrice"]])
    db.execute("UPDATE Invoice SET Total = ? WHERE InvoiceId = ?", [track["UnitPrice"], invoice.lastrowid])
    return {"invoice_id": invoice.lastrowid}

@music.write
def set_email(db, customer_id: int, email: str) -> dict:
    """Change a customer's email address."""
    return {"updated": db.execute("UPDATE Customer SET Email=? WHERE CustomerId=?", [email, customer_id]).rowcount}

@music.task
def fill_playlist(db, rng) -> ap.Task:
    at, tracks = {"playlist_id": rng.choice([2, 4, 6, 7])}, rng.sample(range(1, 3000), 2)  # those four are empty
    text = f"Add tracks {tracks[0]} and {tracks[1]} to playlist {at['playlist_id']}."
    return ap.Task(text, [ap.Call("add_tracks", at | {"track_ids": tracks})], [ap.Call("get_playlist", at)])

@music.task
def sale(db, rng) -> ap.Task:
    who, track = {"customer_id": rng.randint(1, 59)}, rng.randint(1, 3000)
    text = f"Sell track {track} to customer {who['customer_id']}."
    return ap.Task(text, [ap.Call("sell_track", who | {"track_id": track})], [ap.Call("get_customer", who)])

@music.task
def new_email(db, rng) -> ap.Task:
    who, email = {"customer_id": rng.randint(1, 59)}, f"fan{rng.randint(10, 99)}@example.com"
    text = f"Set the email of customer {who['customer_id']} to {email}."
    return ap.Task(text, [ap.Call("set_email", who | {"email": email})], [ap.Call("get_customer", who)])
