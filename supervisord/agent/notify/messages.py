"""What each alert says, and putting it in the outbox."""

import base64
import socket
import time
import urllib.parse
from collections.abc import Sequence

from sqlalchemy.orm import Session

from ....alerts.message import AboutJob, AlertEvent, Message, Point
from ....exporters.protocol.records import Adjustment
from ...diagnosis.catalog import categories
from ...model.attempt import Outcome
from ...model.cause import Cause
from ...model.decision import Decision
from ...model.finding import Finding
from ...model.rule import Action
from ...model.verdict import Diagnosis
from ...store.tables import Job, Outgoing
from ...text.formats import Text, duration, join, printable
from ...text.masking import mask
from ..context import Context


def of_ending(
    context: Context,
    session: Session,
    job: Job,
    diagnosis: Diagnosis,
    decision: Decision,
    outcome: Outcome,
    curve: Sequence[Point],
) -> None:
    attempt = job.attempts[-1]
    if diagnosis.category == Cause.SUCCESS:
        previous = job.attempts[-2].outcome if attempt.number > 1 else None
        if previous and previous.is_failure and not attempt.recovered:
            of_recovery(context, session, job, previous, outcome)
        took, restarts = duration(time.time() - (job.attempts[0].started or job.submitted)), attempt.number - 1
        how = (
            Text(f" after {restarts} restart{'s' * (restarts > 1)}", f"，期间重启 {restarts} 次")
            if restarts
            else Text()
        )
        what = Text(f"finished in {took}{how.en}.", f"已完成，用时 {took}{how.zh}。")
        _send(
            context, session, job, "finished", join([what, *decision.caveats[:1]]), outcome, more=decision.caveats[1:4]
        )
        return
    title = categories()[diagnosis.category].title
    rank = Text() if diagnosis.rank is None else Text(f" on rank {diagnosis.rank}", f"，rank {diagnosis.rank}")
    cause = Text(f"{title.en}{rank.en} ({diagnosis.category})", f"{title.zh}{rank.zh}（{diagnosis.category}）")
    event: AlertEvent
    if decision.action == Action.RESTART:
        event, what = "restarting", Text(f"{cause.en}.", f"{cause.zh}。")
    elif decision.gave_up:
        event, what = "gave_up", Text(f"gave up: {cause.en}.", f"已放弃：{cause.zh}。")
    else:
        event, what = "failed", Text(f"failed: {cause.en}.", f"失败：{cause.zh}。")
    details = []
    start = decision.plan.checkpoint if decision.plan else None
    if decision.plan and outcome.last_step is not None and (start is None or start.step is not None):
        lost = outcome.last_step - ((start.step or 0) if start else 0)
        details.append(Text(f"{lost} steps lost", f"丢失 {lost} 步进度"))
    picture = None
    if diagnosis.category == Cause.DIVERGENCE and curve and any(c.takes_plots for c in context.config.channels):
        from ....alerts import plot  # Pillow is too large to load for nothing

        rollback = (start.step if start else 0) if decision.plan else None
        picture = base64.b64encode(plot.divergence(curve, rollback)).decode()
    _send(context, session, job, event, join([what, decision.reason]), outcome, diagnosis, details, plot=picture)


def of_recovery(context: Context, session: Session, job: Job, previous: Outcome, outcome: Outcome) -> None:
    attempt = job.attempts[-1]
    attempt.recovered = True
    category = previous.category
    step = (
        Text() if outcome.last_step is None else Text(f" at step {outcome.last_step}", f"到第 {outcome.last_step} 步")
    )
    rate = Text()
    if Adjustment.LR_SCALE in outcome.applied and outcome.learning_rate:
        rate = Text(f", with learning rate {outcome.learning_rate:.4g}", f"，学习率 {outcome.learning_rate:.4g}")
    what = Text(
        f"recovered from {category}. The restart worked, and attempt {attempt.number} is sound{step.en}{rate.en}.",
        f"已从 {category} 中恢复。重启成功，第 {attempt.number} 次尝试已正常运行{step.zh}{rate.zh}。",
    )
    _send(context, session, job, "recovered", what, outcome)


def of_no_start(context: Context, session: Session, job: Job, why: Text) -> None:
    _send(context, session, job, "failed", why, Outcome())


def of_finding(context: Context, session: Session, job: Job, finding: Finding, outcome: Outcome) -> None:
    what = join([finding.summary, Text("The job is still running.", "任务仍在运行。")])
    _send(context, session, job, "warning", what, outcome, finding=finding)


def _send(
    context: Context,
    session: Session,
    job: Job,
    event: AlertEvent,
    what: Text,
    outcome: Outcome,
    diagnosis: Diagnosis | None = None,
    more: Sequence[Text] = (),
    finding: Finding | None = None,
    plot: str | None = None,
) -> None:
    if (job.muted_until or 0) > time.time():
        return
    config, number, step = context.config, job.attempts[-1].number, outcome.last_step
    host = (diagnosis and diagnosis.host) or socket.gethostname()
    title = join([Text(f"{job.name} (job {job.id}):", f"{job.name}（任务 {job.id}）："), what])
    details = [Text(f"host {host}", f"主机 {host}"), Text(f"attempt {number}", f"第 {number} 次尝试")]
    details += [Text(f"step {step}", f"第 {step} 步")] * (step is not None)
    advice = list(diagnosis.advice) if diagnosis and event != "restarting" else []
    advice += [Text(f"trainmedic show {job.id}")] * (diagnosis is not None)
    about = AboutJob(id=str(job.id), name=job.name, host=socket.gethostname(), attempt=number, step=step)
    about["category"], about["rank"] = (diagnosis.category, diagnosis.rank) if diagnosis else (None, None)
    if finding:
        about["finding"], about["rank"] = finding.kind, finding.rank
    secrets = context.home.secrets(job.id)
    quoted = [line.text for line in diagnosis.evidence[:5]] if diagnosis else finding.evidence if finding else ()

    def shown(text: Text, language: str) -> str:
        return printable(mask(secrets.mask(text.get(language))))

    for channel in config.channels:
        language = channel.language
        message = Message(
            "-".join(filter(None, [job.key[:12], str(number), event, finding and finding.key.replace(" ", "-")])),
            event,
            time.time(),
            shown(title, language),
            language,
            shown(diagnosis.summary, language) if diagnosis else "",
            [shown(detail, language) for detail in (*details, *more)],
            secrets.mask_within(list(quoted)),
            [shown(text, language) for text in advice],
            _dashboard_url(config.grafana_url, job),
            about,
            mentions=[who] if (who := channel.owners.get(job.spec.owner)) and event in ("gave_up", "failed") else [],
            plot=plot if channel.takes_plots else None,
        )
        if channel.wants(message):
            session.add(Outgoing(channel=channel.name, message=message, job_id=job.id))


def _dashboard_url(grafana_url: str | None, job: Job) -> str | None:
    if not grafana_url:
        return None
    now = time.time()
    span = {"from": int(max(job.submitted, now - 6 * 3600) * 1000), "to": int((now + 600) * 1000)}
    return f"{grafana_url.rstrip('/')}/d/trainmedic-job?{urllib.parse.urlencode({'var-job_id': job.id, **span})}"
