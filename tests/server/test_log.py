import json
import logging

from innkeep.server.log import JsonFormatter
from innkeep.testing.model import RawReply
from tests.support import SAMPLE_AGENTS, said, status

WORD = "marmalade"


def test_the_servers_log_holds_no_content_and_no_secret(start_inn):
    inn = start_inn("--log-level", "debug", environment={"INNKEEP_MODEL_KEY": f"sk-{WORD}"})
    agent = inn.deploy(SAMPLE_AGENTS / "probe", environment_variables={"PASSWORD": WORD})
    user = inn.user(f"{WORD}@example.org")

    reply = said(user.say(agent, f"print({WORD!r}); result = os.environ['IDENTITY_HEADER'], call_id"))
    user.project.agents.upload_session_file(agent, reply["session"], content=WORD.encode(), path=f"{WORD}.txt")
    assert status(lambda: user.say(agent, f"print({WORD!r}); os._exit(1)", session=reply["session"])) == 502
    inn.model.say(RawReply(500, {"error": {"message": WORD}}))
    assert status(lambda: user.openai().responses.create(model="m", input=WORD)) == 500
    for path in (f"/{WORD}", "/openai/v1/conversations", f"/openai/v1/conversations/{WORD}"):
        assert user.http.post(path, content=f'{{"{WORD}').is_client_error
    assert user.http.get("/agents", headers={"authorization": f"Bearer {WORD}"}).status_code == 401
    inn.stop()

    log = inn.log.read_text()
    assert "serving" in [json.loads(line)["message"] for line in log.splitlines()]
    assert not [secret for secret in (WORD, user.key, inn.server.connection.key, *reply["result"]) if secret in log]


def test_an_exception_is_logged_by_its_type_and_place_without_its_text():
    try:
        int(WORD)
    except ValueError as error:
        line = JsonFormatter().format(logging.makeLogRecord({"msg": "failed", "exc_info": (ValueError, error, None)}))
    assert WORD not in line
    assert json.loads(line)["exception"] == "ValueError" and __file__ in json.loads(line)["stack"][0]
