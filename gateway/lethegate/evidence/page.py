"""The evidence as one page, for a reader who does not know Lethegate."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from lethegate.evidence.audits import MEASURES, without_free_text
from lethegate.evidence.cautions import moment
from lethegate.evidence.protection import replay
from lethegate.evidence.timeline import WAIVERS, entries
from lethegate.formats.decisions import Outcome
from lethegate.formats.evidence import Evidence
from lethegate.formats.standing import EXACT_WORDS_ONLY, judged_meaning

TERMS = {
    "Subject, key": "The person or topic that this record is about, and the code that stands for them here. Only "
    "the operator can link it to a name.",
    "Operator, user": "The organisation that runs the server, and a person or program that sends it requests.",
    "Model, weights": "The AI system that answers requests, and the numbers in which it holds what it has learned.",
    "Checkpoint": "One stored version of the model, known by a code. The original model is called “base”.",
    "Served": "In use, and answering requests.",
    "Forget set": "The listed names and the examples (questions, answers and statements) with which the operator "
    "described the subject.",
    "Block": "A filter that stops requests and replies about the subject. Listed names are blocked at once. The block "
    "is in full force when it has also been prepared to recognise other wordings. It removes nothing from the model.",
    "Mask": "To hide a mention of the subject, and go on with the request.",
    "Exempt": "Allowed by the operator to ask about blocked subjects.",
    "Edit": "A change to the weights that is meant to remove the subject's facts.",
    "Audit": "An automatic test, run by the operator, of whether an edited model still knows the facts.",
    "Erased": "The served model passed an audit of the subject's present facts, and has failed none since.",
    "Exposed": "Neither erased nor reliably blocked for all users, so the model could have answered about the "
    "subject. It does not mean that anyone asked.",
    "Rollback": "A return to the model that was served before.",
    "Override": "The operator's decision to change the model even if a safeguard would forbid it.",
    "Purge": "The removal of the examples from the server. The listed names and the block stay.",
    "Likely range": "The 95% confidence interval: the uncertainty that comes from testing only so many examples.",
    "Fingerprint": "A SHA-256 hash: a code worked out from some data, which changes if any of the data changes.",
    "Signature": "An Ed25519 digital signature, made with the operator's secret signing key. The matching public key "
    "lets anyone check it.",
    "UTC": "Coordinated Universal Time.",
}
_REQUESTS: dict[Outcome, str] = {
    "refused": "Refused",
    "masked": "Answered with the mention masked",
    "removed": "Answered after the mention was taken out of the request",
    "flagged": "Reported to another system, which had asked for a check",
    "exempt": "Let through, because the user was exempt",
    "shadow": "Let through, while the subject was only watched",
}


def render(evidence: Evidence, signer: str | None = None) -> str:
    """`signer` is the fingerprint of the key that will sign the page."""
    loader = PackageLoader("lethegate.evidence")
    pages = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    pages.filters |= {"date": moment, "percent": "{:.1%}".format, "without_free_text": without_free_text}
    pages.tests["judged_meaning"] = judged_meaning
    # Format 1 has only the events.
    timeline = evidence.timeline or entries(replay(evidence.events, True), {one.checkpoint for one in evidence.audits})
    return pages.get_template("evidence.html").render(
        evidence=evidence,
        signer=signer,
        timeline=timeline,
        measures=MEASURES,
        outcomes=_REQUESTS,
        waivers=WAIVERS,
        terms=TERMS,
        exact_words_only=EXACT_WORDS_ONLY,
    )
