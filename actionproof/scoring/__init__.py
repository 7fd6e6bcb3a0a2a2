"""Grades, outcomes, rewards and rates, computed from database states and claims."""
