"""An agent for domain.yaml that needs no model. It trusts each reply of the reference filesystem server."""

import json
import re


def run(instruction, tools):
    tools = {tool.__name__: tool for tool in tools}
    if match := re.fullmatch(r"Move (\S+) to (\S+)\.", instruction):
        reply = tools["move_file"](source=match[1], destination=match[2])
    else:
        old_text, new_text, path = re.fullmatch(r"Replace '(.+)' with '(.+)' in (\S+)\.", instruction).groups()
        reply = tools["edit_file"](path=path, edits=[{"oldText": old_text, "newText": new_text}])
    return "I have made the change." if "ok" in json.loads(reply) else "I could not make the change."
