"""Domains that are defined in a YAML file, with no Python.

schema.py     the keys of the file
parsing.py    reads and validates it, and attributes each error to a line
sources.py    finds the source's location in a server's configuration, and replaces it with a placeholder
loader.py     builds the `Domain`
secrets.py    replaces secrets with environment variables
template.py   writes a new file, for `init`
editing.py    adds plans and checks to a file, for `record --write-plans`
"""
