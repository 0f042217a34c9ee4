from tests.support import until

INVOCATIONS = [{"protocol": "invocations", "version": "2.0.0"}]


def wait_until_active(admin, agent):
    version = until(
        lambda: (now := admin.get(f"/agents/{agent}/versions/1").json())["status"] != "creating" and now, 400
    )
    assert version["status"] == "active", version
