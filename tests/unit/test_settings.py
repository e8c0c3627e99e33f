"""Configuration, job options and masking."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.harness import ROOT
from trainmedic.supervisord.model.errors import UserError
from trainmedic.supervisord.settings import config_loader, job_options, toml_file
from trainmedic.supervisord.settings.schedule import parse_duration
from trainmedic.supervisord.text.masking import mask, mask_command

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


@given(st.dictionaries(st.sampled_from([*KEYS, *job_options.OPTIONS]), VALUES, max_size=2))
def test_any_file_is_taken_or_refused_with_its_line(tmp_path_factory, table):
    path = tmp_path_factory.mktemp("toml") / "any.toml"
    path.write_text("".join(f"{key} = {value}\n" for key, value in table.items()))
    job = toml_file.load(path)
    job.values = {"command": "true", **job.values, "cwd": "/"}
    refusals = []
    for read in (lambda: config_loader.load(path), lambda: job_options.from_table(job)):
        try:
            read()
        except UserError as error:
            refusals.append(str(error))
    assert all("any.toml, line " in refusal for refusal in refusals)


def test_the_examples_are_valid():
    assert config_loader.load(ROOT / "examples/config.toml").channels
    assert job_options.from_table(toml_file.load(ROOT / "examples/job.toml")).resume_with


@pytest.mark.parametrize(("text", "seconds"), [("90", 90), ("90s", 90), ("10m", 600), ("1h30m", 5400), (0.5, 0.5)])
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize(
    "text",
    [
        "HF_TOKEN=hunter2 python t.py",
        "['t.py', '--wandb-api-key', 'hunter2']",
        "t.py --password hunter2",
        '{"api_key": "hunter2"}',
        "https://me:hunter2@example.com/x",
        "https://hooks.slack.com/services/T0/B0/hunter2",
        "Authorization: Bearer hunter2hunter2",
        "HF_TOKEN = hunter2",
        "git clone https://hunter2@example.com/x",
        "https://hunter2:x-oauth-basic@example.com/x",
        "Authorization: Token hunter2",
        "headers={'Authorization': 'token hunter2'}",
    ],
)
def test_secrets_are_masked(text):
    assert "hunter2" not in mask(text)


def test_what_only_looks_like_a_secret_is_not():
    words = ["t.py", "--max-tokens", "512", "--tokenizer=gpt2", "--eos-token", "</s>", "--use-auth-token", "--lr", "1"]
    assert mask_command(words) == words
