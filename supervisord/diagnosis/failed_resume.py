"""Verdicts on a script that did not go on from its checkpoint."""

import dataclasses

from ...exporters.protocol.runs import Proof
from ..model.cause import Cause, Confidence
from ..model.verdict import Diagnosis
from ..text.sentences import failed_resume as say
from .explanations import plain


def of_refusal(proof: Proof, path: str) -> Diagnosis:
    if proof == Proof.COUNTER_RESET:
        summary = say.COUNTER_RESET(path=path)
        advice = say.RESTORE_THE_COUNTER
    elif proof == Proof.RETRAINED:
        summary = say.RETRAINED
        advice = say.SKIP_FINISHED_RUNS
    elif proof == Proof.HANDED_ON:
        summary = say.HANDED_ON(path=path)
        advice = say.LET_EACH_RUN_RESUME
    else:
        summary = say.NOT_RESUMED(path=path)
        advice = say.GIVE_RESUME_ARGUMENTS
        return plain(Cause.LAUNCH_CONFIG, Confidence.HIGH, summary, advice=(advice,))
    return plain(Cause.LAUNCH_CONFIG, Confidence.HIGH, summary, advice=(advice, say.THEN_RESTART))


def of_failed_load(found: Diagnosis, error: str, path: str) -> Diagnosis:
    """For an exception between reading the checkpoint and the first step, in a script that trained before."""
    summary = say.CANNOT_LOAD(path=path)
    advice = say.MATCH_LOADING_TO_SAVING
    if "weights_only" in error or "Weights only" in error:
        advice = say.WEIGHTS_ONLY
    return dataclasses.replace(found, category=Cause.LAUNCH_CONFIG, summary=summary, advice=(advice, say.THEN_RESTART))
