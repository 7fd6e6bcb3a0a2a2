# The reference filesystem server, unchanged: npm install -g @modelcontextprotocol/server-filesystem
# Paths are relative to this file, and ${NAME} is an environment variable.
name: "notes"
directory: "files"  # only read

# Each server runs on a copy of the source, whose location replaces the {placeholder}.
mcp_servers:
  - command: ["mcp-server-filesystem", "{directory}"]
    # Tools: read_file, read_text_file, read_media_file, read_multiple_files, write_file, edit_file,
    # create_directory, list_directory, list_directory_with_sizes, directory_tree, move_file, search_files,
    # get_file_info, list_allowed_directories
    exclude_tools: [get_file_info]  # its timestamps differ between runs

# A task is an instruction, a plan (one correct sequence of calls) and checks (reads that show the plan's writes).
# `actionproof record --write-plans` fills in missing plans and checks from one run of your agent.
tasks:
  - instruction: "Move inbox/meeting.md to archive/meeting.md."
    plan:
      - tool: move_file
        arguments: {source: "inbox/meeting.md", destination: "archive/meeting.md"}
    checks:
      - tool: read_text_file
        arguments: {path: "archive/meeting.md"}
      - tool: read_text_file
        arguments: {path: "inbox/meeting.md"}
  - instruction: "Replace '[ ] Order a keyboard' with '[x] Order a keyboard' in todo.md."
    plan:
      - tool: edit_file
        arguments: {path: "todo.md", edits: [{oldText: "[ ] Order a keyboard", newText: "[x] Order a keyboard"}]}
    checks:
      - tool: read_text_file
        arguments: {path: "todo.md"}
