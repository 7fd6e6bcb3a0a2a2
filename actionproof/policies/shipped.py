"""The names of the shipped adapters, and of their base model."""

BASE_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SHIPPED_ADAPTERS = ["state-lora", "ack-lora"]
GUARD_SUFFIX = "+guard"  # after a built-in policy's name, it puts that policy behind the built-in postconditions
GUARDED_ADAPTER = f"ack-lora{GUARD_SUFFIX}"
RECORDED_POLICIES = [*SHIPPED_ADAPTERS, GUARDED_ADAPTER]
