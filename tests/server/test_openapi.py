import re

from fastapi.openapi.models import OpenAPI

from innkeep.settings import PROJECT_PATH


def get(inn, path):
    return inn.admin.http.get(inn.url.removesuffix(PROJECT_PATH) + path).raise_for_status()


def test_the_page_loads_only_what_the_server_itself_serves(inn):
    links = re.findall(r'(?:src|href)="([^"]+)"', get(inn, "/docs").text)
    assert links and all(link.startswith("/docs/") and get(inn, link).content for link in links)


def test_the_document_is_valid_and_declares_every_path_parameter(inn):
    document = get(inn, "/openapi.json").json()
    OpenAPI.model_validate(document)
    assert f"{PROJECT_PATH}/openai/v1/responses" in document["paths"] and document["security"]
    operations = [(path, each) for path, methods in document["paths"].items() for each in methods.values()]
    assert len({each["operationId"] for _, each in operations}) == len(operations)
    for path, operation in operations:
        declared = {each["name"] for each in operation.get("parameters", ()) if each["in"] == "path"}
        assert declared == set(re.findall(r"\{(\w+)\}", path)), path
        assert "422" not in operation["responses"], "bad input is a 400 in Foundry's shape"
