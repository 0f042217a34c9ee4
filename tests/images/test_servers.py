from tests.images.registry import layer
from tests.images.test_running import AZURE_YAML, Session
from tests.postgres import PostgresServer, fresh_database


def test_a_server_that_joins_after_the_tag_has_moved_gets_the_same_bytes(new_inn, registry, agent, tmp_path):
    registry.push("shared:1", [agent, layer({"edition": "first"})])
    (tmp_path / "azure.yaml").write_text(AZURE_YAML.format(image=f"{registry.host}/shared:1"))
    with PostgresServer() as postgres:
        environment = {"INNKEEP_DATABASE": fresh_database(postgres.url)}
        first, second = (new_inn(f"--registry-auth-file={registry.auth_file}", environment=environment) for _ in "12")
        with first:
            name, key = first.deploy(tmp_path), first.app.key
        registry.push("shared:1", [agent, layer({"edition": "second"})])
        second.data.mkdir()
        (second.data / "volumes").symlink_to(first.data / "volumes")
        with second:
            assert Session(second.bearer(key, "ana"), name)("read /edition") == "first"
