"""The ASGI app for `uvicorn server.app:app`. MODEL_AUDIT_TASKS is the optional path of a task file."""

import os

from actionproof.audit.outputs.dataset import TaskDataset
from actionproof.audit.outputs.environment import create_app

app = create_app(TaskDataset(os.environ.get("MODEL_AUDIT_TASKS") or None))
