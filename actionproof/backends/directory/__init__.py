"""The backend for a directory, in which each file, subdirectory and symbolic link is a row.

backend.py   converts between states and entries, and implements `SharedBackend`
tree.py      reads the source, and scans and rewrites the copy
content.py   converts a file to an entry and back
links.py     keeps symbolic links from leaving the copy
paths.py     the constant path under which agents and records see the copy
"""
