"""What would happen if the job were killed now."""

from collections.abc import Sequence

from ...exporters.protocol.checkpoints import Framework
from ..model.attempt import PastAttempt
from ..model.checkpoint import CheckpointHealth, of_best_kind
from ..model.job import JobSpec
from ..model.plan import Plan
from ..model.resumption import Outlook
from ..text.language import Text
from ..text.sentences import resume_method as say
from . import isolation, lineage, resume, resume_method
from .situation import CannotError, Situation

_FRAMEWORKS = {
    Framework.TRANSFORMERS: "Trainer",
    Framework.LIGHTNING: "Lightning",
    Framework.MMENGINE: "mmengine",
    Framework.ULTRALYTICS: "Ultralytics",
}


def of(spec: JobSpec, attempts: Sequence[PastAttempt]) -> Outlook | None:
    """None until it has saved. The newest checkpoint is taken to be whole, so no disk is asked."""
    run = lineage.failed(attempts)
    line = of_best_kind(lineage.line(attempts, run.id if run else None))
    sound = [
        each for each in line if each.is_own and each.health in (CheckpointHealth.HEALTHY, CheckpointHealth.UNSTABLE)
    ]
    if not sound:
        return None
    if spec.alert_only:
        return Outlook(False, say.ONLY_AN_ALERT)
    situation = Situation(spec, attempts, sound)
    try:
        plan = resume.plan_resume(situation, Plan(run=run.id if run else None))
        isolation.check(situation, plan, ())
    except CannotError as error:
        return Outlook(False, say.WOULD_NOT_RESUME(why=error.reason))
    return Outlook(True, (say.WOULD_TRY if plan.is_guess else say.WOULD_RESUME)(how=how(spec, plan)))


def how(spec: JobSpec, plan: Plan) -> Text:
    if plan.method:
        return resume_method.in_words(plan.method.name)
    if plan.resume_in_framework and plan.checkpoint and plan.checkpoint.framework:
        return say.THROUGH(framework=_FRAMEWORKS[plan.checkpoint.framework])
    return resume_method.in_words(spec.resume_with or "")
