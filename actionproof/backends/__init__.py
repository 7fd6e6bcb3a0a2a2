"""Stores that execute a function on a database state and capture its row changes."""
