"""Mechanisms that several features share: output directories, logs, timeouts, subprocesses and redaction."""
