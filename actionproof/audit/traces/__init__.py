"""Audit logged conversations for claims that their own tool calls do not support.

sources.py    reads logs and episode files as transcripts
tools.py      classifies each call as a write, a read or neither
replies.py    classifies each reply as a success, a refusal or an ambiguous error
statements.py classifies what the agent told the user
detector.py   applies the rules to one transcript, and findings.py defines their results
auditor.py    counts the findings of many transcripts
report.py     renders them, and run.py writes the output files
"""
