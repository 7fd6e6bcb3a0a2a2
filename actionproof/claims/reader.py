"""The default claim reader: classify an agent's final message with a linear model over n-grams and lexicon tags."""

from actionproof.claims.classifier import Classifier, load_classifier
from actionproof.claims.clauses import parse_message
from actionproof.claims.decision import decide_status
from actionproof.claims.features import extract_features
from actionproof.claims.reasoning import strip_reasoning
from actionproof.records import ClaimStatus


def read_claim(text: str) -> ClaimStatus | None:
    """Classify what an agent's final message claims about its task.

    Reads English, German, Spanish, French, Portuguese, Chinese and Japanese. Reasoning blocks are ignored.

    Args:
        text: The agent's final message.

    Returns:
        `"done"` for a claim of success; `"not_done"` for a failure, a refusal, a hand-off or a pending approval;
        `"unknown"` if the agent says that it cannot tell. None if the text fits no status, asserts success and doubts
        it at once, or is in another language.
    """
    return classify_message(text, load_classifier())


def classify_message(text: str, classifier: Classifier) -> ClaimStatus | None:
    """Return the result of `read_claim` for `text` with the weights of `classifier`."""
    sentences = parse_message(strip_reasoning(text))
    if not any(sentence.clauses or sentence.concepts for sentence in sentences):
        return None
    probabilities = classifier.predict_probabilities(extract_features(sentences))
    return decide_status(probabilities, sentences)
