"""Episodes and reports as HTML or terminal text. Text from models and tools stays text."""
