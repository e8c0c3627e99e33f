"""Which listed folders count as a run's data."""

import pytest

from trainmedic.supervisord.model.pins import Input, Inputs, Version
from trainmedic.supervisord.recovery import pinning


@pytest.mark.parametrize(
    ("checkpoint", "is_data"), [("/w/out/last.pt", True), ("/w/a/last.pt", False), ("/w/a/step_7/state.pt", False)]
)
def test_a_folder_that_the_run_saves_in_or_below_is_no_data(checkpoint, is_data):
    read = dict.fromkeys(("/w/a/", "/w/a/plot.png"), Input(Version((1, 1, 1), ""), 1, False))
    assert ("/w/a/" in pinning.of_program(Inputs(read={"p": read}), "p", [checkpoint])) == is_data
