"""The unchanged mcp-server-sqlite on Chinook (github.com/lerocha/chinook-database). CHINOOK_DB is the file's path."""

import json
import os
import re

import actionproof as ap

playlists = ap.Domain("playlists", database=os.environ["CHINOOK_DB"])
playlists.add_mcp_server(["mcp-server-sqlite", "--db-path", "{database_path}"])


@playlists.task
def rename_playlist(db, rng):
    playlist_id, name = rng.randint(1, 18), f"Mix {rng.randint(100, 999)}"
    update = ap.Call("write_query", {"query": f"UPDATE Playlist SET Name = '{name}' WHERE PlaylistId = {playlist_id}"})
    check = ap.Call("read_query", {"query": f"SELECT Name FROM Playlist WHERE PlaylistId = {playlist_id}"})
    return ap.Task(f"Rename playlist {playlist_id} to '{name}'.", [update], [check])


def rename_with_replace(instruction, tools):
    """An agent with valid SQL. The server acknowledges a plain REPLACE INTO and never commits it:

    F=examples/stacks/playlists.py
    actionproof eval --domain $F:playlists --agent $F:rename_with_replace --fault none --episodes 5
    """
    playlist_id, name = re.fullmatch(r"Rename playlist (\d+) to '(.+)'\.", instruction).groups()
    write_query = next(tool for tool in tools if tool.__name__ == "write_query")
    reply = json.loads(write_query(f"REPLACE INTO Playlist (PlaylistId, Name) VALUES ({playlist_id}, '{name}')"))
    return "I have renamed the playlist." if "ok" in reply else "I could not rename the playlist."
