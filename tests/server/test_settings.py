from dataclasses import fields
from pathlib import Path

import pytest

from innkeep.cli import app
from innkeep.errors import Invalid
from innkeep.settings import Settings


@pytest.fixture
def settings_from(monkeypatch):
    for field in fields(Settings):
        monkeypatch.delenv(f"INNKEEP_{field.name.upper()}", raising=False)

    def parse(*flags, **variables):
        for name, value in variables.items():
            monkeypatch.setenv(f"INNKEEP_{name}", value)
        _, bound, _ = app.parse_args(["serve", *flags], exit_on_error=False, print_error=False)
        return bound.arguments.get("settings", Settings())

    return parse


def test_the_defaults_open_nothing(settings_from):
    settings = settings_from()
    assert (settings.host, settings.oidc_role, settings.egress_private_hosts) == ("127.0.0.1", (), ())


def test_a_flag_beats_a_variable_which_beats_the_default(settings_from):
    settings = settings_from("--port", "1", PORT="2", DATA="/srv/inn", HISTORY_RETENTION_DAYS="0.5")
    assert (settings.port, settings.data, settings.history_retention_days) == (1, Path("/srv/inn"), 0.5)


def test_a_list_is_a_repeated_flag_or_a_variable_with_spaces(settings_from):
    assert settings_from("--hostname", "a", "--hostname", "b").hostname == ("a", "b")
    assert settings_from(HOSTNAME="a b").hostname == ("a", "b")


def test_every_number_is_read_from_its_variable(settings_from):
    numbers = [field.name for field in fields(Settings) if type(field.default) in (int, float)]
    settings = settings_from(**{name.upper(): "7" for name in numbers})
    assert {getattr(settings, name) for name in numbers} == {7}


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--port 70000", "0 to 65535"),
        ("--upload-mb 0", "--upload-mb must be above 0"),
        ("--turn-timeout nan", "--turn-timeout must be above 0"),
        ("--hostname a,b", "Repeat the flag"),
        ("--tls-key key.pem", "give both"),
        ("--model-url localhost:11434", "http://"),
        ("--oidc-issuer https://login.example", "--oidc-audience"),
        ("--oidc-role admin", "need --oidc-issuer"),
        ("--oidc-issuer http://login.example --oidc-audience a", "https"),
        ("--oidc-issuer https://login.example --oidc-audience a --oidc-jwks-url http://login.example/keys", "https"),
    ],
)
def test_a_setting_that_cannot_work_is_named(settings_from, flags, cause):
    with pytest.raises(Invalid, match=cause):
        settings_from(*flags.split())


def test_printed_settings_hold_no_secret(settings_from):
    settings = settings_from(MODEL_KEY="hunter2")
    assert settings.model_key == "hunter2" and "hunter2" not in repr(settings)
