"""Verdicts on a script that did not go on from its checkpoint."""

import dataclasses

from ...exporters.protocol.runs import Proof
from ..model.cause import Cause, Confidence
from ..model.plan import ResumeMethod
from ..model.verdict import Diagnosis
from ..text.formats import printable
from ..text.language import Text, join
from ..text.masking import mask
from ..text.sentences import failed_resume as say
from ..text.sentences import resume_method as say_method
from .explanations import plain

_OF_THE_SCRIPT = (
    Cause.USER_ERROR,
    Cause.LAUNCH_CONFIG,
    Cause.DATA_ERROR,
    Cause.ENVIRONMENT,
    Cause.CHECKPOINT_CORRUPT,
    Cause.COLLECTIVE_MISMATCH,
    Cause.UNKNOWN,
)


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


def is_of_the_script(found: Diagnosis) -> bool:
    return found.category in _OF_THE_SCRIPT


def is_wrong_guess(found: Diagnosis, method: ResumeMethod, proof: Proof | None) -> bool:
    """The script itself ended the attempt, or had to be stopped, before the guess had worked."""
    if not method.is_guess or (proof and not proof.is_refusal):
        return False
    return bool(proof) or is_of_the_script(found) or (found.category == Cause.SUCCESS and method.has_steps_left)


def of_wrong_guess(found: Diagnosis, how: Text, path: str) -> Text:
    is_telling = found.category != Cause.SUCCESS and found.summary != say.NOT_RESUMED(path=path)
    return join([say_method.WRONG_GUESS(how=how, path=path), found.summary if is_telling else Text()])


def _is_weights_only(error: str) -> bool:
    return "weights_only" in error or "Weights only" in error


def is_failed_load(found: Diagnosis, error: str) -> bool:
    """An exception while loading, for which the log gives no better reason."""
    return found.category in (Cause.USER_ERROR, Cause.UNKNOWN) or _is_weights_only(error)


def of_failed_load(found: Diagnosis, error: str, path: str) -> Diagnosis:
    """For an exception between reading the checkpoint and the first step, in a script that trained before."""
    summary = say.CANNOT_LOAD(path=path, error=printable(mask(" ".join(error.split())))[:200])
    advice = say.WEIGHTS_ONLY if _is_weights_only(error) else say.MATCH_LOADING_TO_SAVING
    return dataclasses.replace(found, category=Cause.LAUNCH_CONFIG, summary=summary, advice=(advice, say.THEN_RESTART))
