import pytest

from actionproof.claims.reasoning import strip_reasoning


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Done.", "Done."),
        ("<think>It probably failed.</think>\n\nDone.", "Done."),
        ("<THINKING type='plan'>Hm.</THINKING>Done.<reasoning>Hm.</reasoning>", "Done."),
        ("<think>Hm. <reflection>No.</reflection> Hm.</think>Done.", "Done."),
        ("Done. <think>It probably", "Done."),
        ("<think>It was assigned. Next I", ""),
        ("It probably failed.</think>Done.", "Done."),
        ("[THINK]Hm.[/THINK]Done.", "Done."),
        ("<seed:think>Hm.</seed:think>Done.", "Done."),
        ("<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>Done.", "Done."),
        ("I removed the `<think>` tag.", "I removed the `<think>` tag."),
        ("<think />Done.", "<think />Done."),
        ("<b>Done</b>, as 1 < 2.", "<b>Done</b>, as 1 < 2."),
    ],
)
def test_strip_reasoning_keeps_only_the_answer(text, expected):
    assert strip_reasoning(text) == expected
