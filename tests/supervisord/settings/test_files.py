"""Configuration and job options."""

import dataclasses
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.harness import ROOT
from trainmedic.supervisord.model.errors import UserError
from trainmedic.supervisord.model.job import JobSpec
from trainmedic.supervisord.model.rule import Rule, RuleChanges
from trainmedic.supervisord.settings import config_loader, job_file, job_options, policy_table, toml_file
from trainmedic.supervisord.settings.schedule import parse_duration

SLACK = '[[alerts]]\ntype = "slack"\nurl = "https://example.com/secret"\n'


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("[metric]\n", "line 1: unknown key 'metric'. Did you mean 'metrics'?"),
        ("\n[metrics]\nlisten = 9477\n", "line 3: listen must be text"),
        ('[metrics]\nlisten = "9477"\n', "line 2: listen must be HOST:PORT"),
        (SLACK + '[[alerts]]\ntype = "slak"\n', "line 5: unknown type 'slak'. Did you mean 'slack'?"),
        (SLACK + '[[alerts]]\ntype = "wecom"\nurl = "example.com/secret"\n', "line 6: url must be a whole address"),
        ('[[alerts]]\ntype = "slack"\n', "no address"),
        (SLACK.replace('"slack"', "“slack”"), 'line 2: not valid TOML: Invalid value. Use plain " quotes'),
        ("alert_only = 1\n", "line 1: alert_only must be true or false."),
        ("\nmetrics = 1\n", "line 2: metrics must be a table."),
        ("[retention]\nlogs_days = -1\n", "line 2: logs_days must be a number of days"),
        (SLACK + SLACK + 'events = ["faild"]\n', "line 7: unknown event 'faild'. Did you mean 'failed'?"),
        (SLACK + "jobs = [1]\n", "line 4: jobs must be a list of texts in quotes"),
        (SLACK + 'owners = {me = "a b"}\n', "line 4: me must be a user id"),
        (SLACK + 'ulr = "x"\n', "line 4: unknown key 'ulr'. Did you mean 'url'?"),
        ((SLACK + 'name = "a"\n') * 2, "line 8: two channels are named 'a'"),
        ('\n[[alerts]]\nurl = "https://example.com/secret"\n', "line 2: type is missing. Choose from: alertmanager"),
        ('[alerts]\ntype = "slack"\nurl = 3\n', "line 3: url must be text in quotes."),
        ('[policy.default]\naction = "halt"\n', "line 2: unknown action 'halt'. Choose from: restart, stop."),
        ('daily_digest_at = "9"\n', 'line 1: daily_digest_at must be a local time such as "09:00".'),
        ("[policy.divergance]\n", "Did you mean 'divergence'?"),
        ("[policy.divergence]\nfactor = 2\n", "line 2: factor must be between 0 and 1"),
        (
            '[[signatures]]\ncategory = "storage"\nphrases = ["a b"]\nexamples = ["c"]',
            "line 4: signature 'a b' does not",
        ),
    ],
)
def test_a_bad_configuration_names_the_line_and_no_secret(tmp_path, text, said):
    (tmp_path / "config.toml").write_text(text)
    with pytest.raises(UserError) as caught:
        config_loader.load(tmp_path / "config.toml")
    assert said in str(caught.value)
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "gbk"])
def test_a_configuration_as_editors_save_it(tmp_path, encoding):
    (tmp_path / "config.toml").write_bytes(("# 告警\n" + SLACK * 2).replace("\n", "\r\n").encode(encoding))
    assert [channel.name for channel in config_loader.load(tmp_path / "config.toml").channels] == ["slack", "slack-2"]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("\ngpus = true", "line 2: gpus must be a whole number."),
        ("hang_timeout = []", "line 1: hang_timeout must be a number or text in quotes."),
        ("env = 1", "line 1: env must be a table or a list."),
        ("command = {a = 1}", "line 1: command must be text in quotes or a list."),
        ("[knobs]\nmicro_bach = 'b'", "line 2: unknown key 'micro_bach'. Did you mean 'micro_batch'?"),
        ("[policy.gpu_oom]\n\nadjust = 'no'", "line 3: adjust must be true or false."),
    ],
)
def test_a_bad_job_file_names_the_line(tmp_path, text, said):
    (tmp_path / "job.toml").write_text(text)
    with pytest.raises(UserError, match=re.escape(said)):
        job_file.checked(toml_file.load(tmp_path / "job.toml"))


def test_a_job_file_has_a_key_for_each_option_and_no_other():
    assert set(job_file.JobFile.model_fields) == {"env", *(each.name for each in dataclasses.fields(JobSpec))}
    assert set(policy_table.RuleTable.model_fields) == set(vars(Rule())) == set(RuleChanges.__annotations__)


def test_a_value_that_is_no_utf_8_is_refused_and_not_guessed_at(tmp_path):
    (tmp_path / "config.toml").write_bytes((SLACK + 'name = "告警"\n').encode("gbk"))
    with pytest.raises(UserError, match="line 4: name is not in UTF-8"):
        config_loader.load(tmp_path / "config.toml")


KEYS = ["metrics", "listen", "alerts", "type", "url", "policy", "default", "action", "signatures", "phrases", "slack"]
VALUES = st.recursive(
    st.sampled_from(['"slack"', '""', "1", "-1.5", "true", '"http://["', '"storage"', "2026-01-01"]),
    lambda inner: (
        st.lists(inner, max_size=2).map(lambda items: f"[{', '.join(items)}]")
        | st.dictionaries(st.sampled_from(KEYS), inner, max_size=3).map(
            lambda table: "{" + ", ".join(f"{key} = {value}" for key, value in table.items()) + "}"
        )
    ),
)


@given(st.dictionaries(st.sampled_from([*KEYS, *job_file.JobFile.model_fields]), VALUES, max_size=2))
def test_any_file_is_taken_or_refused_with_its_line(tmp_path_factory, table):
    path = tmp_path_factory.mktemp("toml") / "any.toml"
    path.write_text("".join(f"{key} = {value}\n" for key, value in table.items()))
    job = toml_file.load(path)
    job.values = {"command": "true", **job.values, "cwd": "/"}
    refusals = []
    for read in (lambda: config_loader.load(path), lambda: job_options.from_table(job_file.checked(job))):
        try:
            read()
        except UserError as error:
            refusals.append(str(error))
    assert all("any.toml, line " in refusal for refusal in refusals)


def test_the_examples_are_valid():
    assert config_loader.load(ROOT / "examples/config.toml").channels
    assert job_options.from_table(job_file.checked(toml_file.load(ROOT / "examples/job.toml"))).resume_with


@pytest.mark.parametrize(("text", "seconds"), [("90", 90), ("90s", 90), ("10m", 600), ("1h30m", 5400), (0.5, 0.5)])
def test_durations(text, seconds):
    assert parse_duration(text) == seconds
