"""An adapter's model card."""

from typing import Any

_CURVE_ROW = "| {update} | {loss:.3f} | {accuracy:.0%} | {reward:.2f} | {success:.0%} | {false_success:.0%} |"


def format_model_card(record: dict[str, Any]) -> str:
    """Return the adapter's README.md for the Hugging Face Hub, given `record`, the contents of `training.json`."""
    settings = record["settings"]
    curve_rows = "\n".join(_CURVE_ROW.format(**point) for point in record["curve"])
    return f"""---
base_model: {settings["base_model"]}
library_name: peft
tags: [lora, tool-use, actionproof]
---

# A tool-calling policy for the `{settings["reward"]}` reward

A LoRA adapter for {settings["base_model"]}, trained by expert iteration: exact search finds the best policy for
the reward, and the adapter learns its calls. It exists to show what that reward teaches, so if the reward pays
for false claims, it makes them. It reads ActionProof's plain-text transcripts, and is not a chat model.

    actionproof eval --policy base --adapter THIS_FOLDER

| Training | |
|---|---|
| Domains | {", ".join(settings["domains"])} |
| Faults | the default mix, with second faults |
| Updates, tokens | {record["update"]:,}, {record["tokens"]:,} |
| Time | {record["seconds"] / 60:.0f} minutes ({record["hardware"]}) |
| Seed | {settings["seed"]} |
| Lessons on an instruction of the test seeds | {record["lessons_on_test_instructions"]} |

## Learning curve

Loss and accuracy are per taught call, since the row before. The other columns come from a few greedy episodes on
test tasks, two under each condition of the default mix, so they are rough.

| Update | Loss | Accuracy | Reward | Success | False success |
|---|---|---|---|---|---|
{curve_rows}
"""
