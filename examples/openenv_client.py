"""Play one episode on `actionproof serve openenv`: python examples/openenv_client.py [URL]"""

import sys

from openenv.core import GenericEnvClient

with GenericEnvClient(sys.argv[1] if sys.argv[1:] else "http://127.0.0.1:8000").sync() as env:
    print(env.reset(domain="shop", seed=4, faults=["phantom"]).observation["instruction"])
    result = env.step({"tool": "restock_product", "arguments": {"product_id": 130, "quantity": 40}})
    print(result.observation["reply"])
    result = env.step({"tool": "finish", "arguments": {"status": "done"}})
    print(result.observation["episode"]["verdict"]["outcome"], result.reward)
