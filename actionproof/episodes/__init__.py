"""The episode loop, the policy protocol, episode files, and checking a replay."""
