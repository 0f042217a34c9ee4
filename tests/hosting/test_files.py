import os

import pytest

from tests.support import refusal, said, status


class Home:
    """One session's files, through the stock client."""

    def __init__(self, guest, agent):
        self.agents, self.agent = guest.project.agents, agent
        self.session = self.agents.create_session(agent, {}).agent_session_id
        self.route = f"/agents/{agent}/endpoint/sessions/{self.session}/files/content"

    def put(self, path, content):
        return self.agents.upload_session_file(self.agent, self.session, content, path=path)

    def get(self, path):
        return b"".join(self.agents.download_session_file(self.agent, self.session, path=path))

    def names(self, path="", **options):
        return [entry.name for entry in self.agents.list_session_files(self.agent, self.session, path=path, **options)]

    def delete(self, path, **options):
        self.agents.delete_session_file(self.agent, self.session, path=path, **options)


@pytest.fixture
def home(ana, probe):
    return Home(ana, probe)


def test_files_pass_both_ways_between_the_api_and_the_agent(home, ana, probe):
    content, path = os.urandom(3 << 20), "in box/résumé #1?.bin"
    assert home.put(path, content).bytes_written == len(content)
    copy = f"Path('/files/copy').write_bytes((home / {path!r}).read_bytes()); (home / {path!r}).write_text('seen')"
    ana.say(probe, copy, session=home.session)
    assert (home.get("copy"), home.get(path)) == (content, b"seen")
    assert home.names() == ["copy", "in box"]


def test_a_folder_is_listed_across_pages_and_deleted_only_on_purpose(home):
    for number in range(5):
        home.put(f"box/{number}", b"")
    assert home.names("box", limit=2) == list("01234")
    assert home.names("box", limit=2, order="desc") == list("43210")
    assert status(lambda: home.delete("box")) == 409
    home.delete("box", recursive=True)
    assert home.names() == []
    assert status(lambda: home.get("box/0")) == 404


def test_an_upload_that_is_too_large_or_breaks_off_changes_nothing(home, ana):
    home.put("note", b"tea")
    code, error = refusal(lambda: home.put("note", bytes((50 << 20) + 1)))
    assert (code, "50 MiB" in error["message"]) == (413, True)
    unannounced = (bytes(1 << 20) for _ in range(51))
    assert ana.http.put(home.route, params={"path": "note"}, content=unannounced).status_code == 413

    def breaking_off():
        yield b"coffee"
        raise ConnectionAbortedError

    with pytest.raises(Exception, match=r"^$"):
        ana.http.put(home.route, params={"path": "note"}, content=breaking_off())
    assert (home.get("note"), home.names()) == (b"tea", ["note"])


def test_no_path_or_planted_link_leads_out_of_the_session(inn, home, ana, probe, tmp_path):
    (tmp_path / "outside").write_text("the host's")
    plant = f"os.symlink({str(tmp_path)!r}, home / 'folder'); os.symlink({str(tmp_path / 'outside')!r}, home / 'file')"
    assert said(ana.say(probe, f"{plant}; os.symlink('..', home / 'up')", session=home.session))["result"] is None
    for path in ("file", "folder/outside", "up/state", "../state", "a/../../state", "a\0b"):
        assert status(lambda path=path: home.get(path)) in (400, 404), path
    for path in ("folder/new", "up/new", "../new"):
        assert status(lambda path=path: home.put(path, b"x")) == 400, path
    assert status(lambda: home.names("folder")) == 400
    home.delete("folder", recursive=True)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("outside", "the host's")]


def test_the_sdks_own_state_persists_outside_the_files_api(inn, home, ana, probe):
    state = "Path(os.environ['AGENTSERVER_STATE_ROOT'], 'kept')"
    ana.say(probe, f"{state}.write_text('yes')", session=home.session)
    inn.make_idle(probe, home.session)
    assert said(ana.say(probe, f"result = {state}.read_text()", session=home.session))["result"] == "yes"
    assert home.names() == []


def test_a_download_is_never_a_page(home, ana):
    home.put("page.html", b"<script>1</script>")
    headers = ana.http.get(home.route, params={"path": "page.html"}).headers
    assert (headers["content-type"], headers["content-disposition"]) == ("application/octet-stream", "attachment")
