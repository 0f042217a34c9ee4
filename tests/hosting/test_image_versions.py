import pytest
from azure.ai.projects.models import ContainerConfiguration, HostedAgentDefinition
from azure.core.exceptions import HttpResponseError

from innkeep.agents.definition import HostedDefinition
from innkeep.errors import Invalid
from innkeep.wire import validated

DIGEST = "sha256:" + "0" * 64


def test_an_image_version_has_no_code_to_download(inn):
    image = ContainerConfiguration(image="localhost:1/team/agent:1.2")
    definition = HostedAgentDefinition(cpu="1", memory="1Gi", container_configuration=image)
    agents = inn.admin.project.agents
    version = agents.create_version("from-an-image", definition=definition)
    assert version.definition.container_configuration.image == image.image
    with pytest.raises(HttpResponseError) as refused:
        list(agents.download_code("from-an-image"))
    assert (refused.value.status_code, refused.value.error.code) == (409, "AgentNotCodeBased")


@pytest.mark.parametrize("image", ["agent", "a.io:5000/b/c_d:V1.2", f"Registry.IO/agent:1@{DIGEST}", " agent:1\n"])
def test_names_of_images(image):
    definition = validated(HostedDefinition, {"kind": "hosted", "container_configuration": {"image": image}})
    assert definition.container_configuration.image == image.strip()


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({}, "exactly one"),
        ({"container_configuration": {"image": "https://a.io/agent"}}, "no scheme"),
        ({"container_configuration": {"image": "--help"}}, "give a name"),
        ({"container_configuration": {"image": "agent", "registry_connection_id": "acr"}}, "not served"),
    ],
)
def test_a_bad_definition_is_explained(given, cause):
    with pytest.raises(Invalid, match=cause):
        validated(HostedDefinition, {"kind": "hosted", **given})
