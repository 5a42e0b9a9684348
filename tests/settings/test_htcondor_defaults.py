"""References to knobs of HTCondor that pyschedd does not read."""

from pyschedd.settings.config_dump import describe_config
from pyschedd.settings.loader import from_text
from pyschedd.settings.validation import collect_findings


def test_references_get_the_default():
    settings = from_text("A = $(KILLING_TIMEOUT)-1\nB = central:$(shared_port_port)", "SCHEDD")
    assert (settings.get_integer("A"), settings.get_text("B")) == (29, "central:9618")


def test_conditions_and_self_references_get_the_default():
    text = "if $(MATCH_TIMEOUT) > 100\nMATCH_TIMEOUT = 2 * $(MATCH_TIMEOUT)\nendif"
    assert from_text(text, "SCHEDD").get_integer("MATCH_TIMEOUT") == 240


def test_a_definition_hides_the_default():
    assert from_text("A = $(MATCH_TIMEOUT)\nMATCH_TIMEOUT =", "SCHEDD").get_text("A") == ""


def test_config_check_reports_each_undefined_name_at_its_line():
    text = "A = $(TYPO) $(MATCH_TIMEOUT) $(B:1)\nUID_DOMAIN = $(A) $(FLOCK_FROM)"
    assert [(finding.line, finding.message) for finding in collect_findings(from_text(text))] == [
        (1, "A uses $(TYPO), which is not defined"),
        (2, "UID_DOMAIN uses $(FLOCK_FROM), which is not defined"),
    ]


def test_config_val_shows_the_default():
    entries = describe_config(from_text("", "TOOL"), {"names": ["match_timeout", "JOB_QUEUE_LOG"]})["entries"]
    assert (entries["match_timeout"]["value"], entries["JOB_QUEUE_LOG"]) == ("120", None)
