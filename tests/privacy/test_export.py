import json
import zipfile

from tests.support import said


def test_an_export_holds_the_users_data_and_nobody_elses(probe, pool, ana, bo, innkeep, tmp_path, word):
    bo.say(probe, f"print('{word}')")
    bo.say(pool, f"print('{word}')", session=bo.name)
    ana.say(pool, "pass", session=bo.name)
    code = """
(home / 'a/b').mkdir(parents=True); (home / 'a/b/big').write_bytes(bytes(range(256)) * 4000); print('hello')
(home / 'link').symlink_to('/etc/passwd'); os.mkfifo(home / 'pipe')
(home / '..\\\\out').touch(); os.utime(home / '..\\\\out', (1, 1))"""
    folder = f"sessions/{probe}/{said(ana.say(probe, code))['session']}"

    done = innkeep("export", ana.name)
    assert done.returncode == 0, done.stderr
    with zipfile.ZipFile(tmp_path / f"{ana.name}.zip") as archive:
        assert archive.read(f"{folder}/files/a/b/big") == bytes(range(256)) * 4000
        assert b"hello" in archive.read(f"{folder}/log.jsonl") and b"mkfifo" in archive.read("items.jsonl")
        assert f"{folder}/files/..%5Cout" in archive.namelist()
        assert json.loads(archive.read("user.json"))["skipped"] == [f"{folder}/files/link", f"{folder}/files/pipe"]
        assert not [name for name in archive.namelist() if word.encode() in archive.read(name)]
    assert "exists" in innkeep("export", ana.name).stderr


def test_users_are_paged_and_searched_by_name(inn, word):
    names = [f"{word}_a", f"{word}-a", f"x.{word.upper()}"]
    for name in names:
        inn.user(name).openai().conversations.create()

    def listed(**query):
        return inn.admin.http.get("/users", params=query).raise_for_status().json()

    first = listed(search=word, limit=2)
    users = first["data"] + listed(search=word, after=first["last_id"])["data"]
    assert [user["user"] for user in users] == names[::-1] and first["has_more"]
    assert [user["user"] for user in listed(search=f"{word}_")["data"]] == names[:1]
    assert listed(id=[user["id"] for user in users[:2]])["data"] == users[:2]
    assert listed(search=word, caller="admin")["data"] == []


def test_the_inventory_says_who_reads_what_and_when_it_expires(inn, probe, ana):
    turn = said(ana.say(probe, "pass"))
    held = {each["kind"]: each for each in inn.admin.http.get(f"/users/{turn['user']}").json()["holdings"]}
    session = inn.admin.http.get(f"/agents/{probe}/endpoint/sessions/{turn['session']}").json()
    assert held["sessions"]["next_expiry"] == session["expires_at"] and "admins" in held["sessions"]["readers"]
    assert (held["responses"]["count"], held["responses"]["next_expiry"]) == (1, None)
    first = inn.admin.http.get(f"/users/{turn['user']}/items", params={"limit": 1}).json()
    rest = inn.admin.http.get(f"/users/{turn['user']}/items", params={"after": first["last_id"]}).json()
    assert [item["is_output"] for item in first["data"] + rest["data"]] == [False, True]
