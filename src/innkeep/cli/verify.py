"""`innkeep verify`."""

import os
import sys
from contextlib import ExitStack, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from innkeep.cli import output
from innkeep.cli.options import AsJson
from innkeep.cli.target import Target
from innkeep.client import Client, ClientError, Connection
from innkeep.verify import Finding, check_agent, find_agents

FAILED, UNDECIDED = 1, 2


def verify(
    endpoint: str | None = None,
    /,
    *,
    agent: Annotated[tuple[str, ...], Parameter(negative=())] = (),
    key: str | None = None,
    plain_key: str | None = None,
    ca: Path | None = None,
    data: Path | None = None,
    as_json: AsJson = False,
) -> None:
    """Check that a deployment keeps its users apart. Exits with 1 if a boundary fails, and 2 if it cannot tell.

    Parameters
    ----------
    endpoint
        The project endpoint, as your middle tier reaches it. Default: INNKEEP_ENDPOINT, else the local server.
    agent
        An agent to check; repeat it for more. Default: every hosted agent.
    key
        The middle tier's key, which has the delegate role. Prefer INNKEEP_KEY.
    plain_key
        A key without the delegate role. Prefer INNKEEP_PLAIN_KEY.
    ca
        The certificates to trust, such as the server's ca.pem. Default: INNKEEP_CA, else the system's.
    data
        The data folder of a server on this machine, which needs no key.
    """
    findings: list[Finding] = []
    try:
        with ExitStack() as clients:
            given = _connection(Target(data=data, endpoint=endpoint, key=key, ca=ca))
            plain_key = plain_key or os.environ.get("INNKEEP_PLAIN_KEY") or (given.delegate_key and given.key)
            service = clients.enter_context(Client(replace(given, key=given.delegate_key or given.key)))
            plain = plain_key and clients.enter_context(Client(Connection.remote(given.endpoint, plain_key, given.ca)))
            # Only a key that may delegate gets past this.
            for each in find_agents(service.as_user("innkeep-verify"), agent):
                for finding in check_agent(each, service, plain or None):
                    findings.append(finding)
                    if not as_json:
                        _print(finding)
    except ClientError as error:
        output.complain(str(error))
        sys.exit(UNDECIDED)
    except (ValueError, KeyError, TypeError):
        output.complain("The endpoint does not answer as Foundry's API does. Give the project endpoint.")
        sys.exit(UNDECIDED)

    if as_json:
        output.write_json([asdict(finding) for finding in findings])
    outcomes = [finding.outcome for finding in findings]
    output.say(", ".join(f"{outcomes.count(outcome)} {outcome}" for outcome in dict.fromkeys(outcomes)))
    sys.exit(FAILED if "failed" in outcomes else UNDECIDED if "error" in outcomes else 0)


def _connection(target: Target) -> Connection:
    """A data folder's keys serve only if the endpoint is that folder's own."""
    if target.endpoint and not (target.key or os.environ.get("INNKEEP_KEY")):
        with suppress(ClientError):
            local = replace(target, endpoint=None).connection()
            if Connection.remote(target.endpoint, local.key).endpoint == local.endpoint:
                return local
    return target.connection()


def _print(finding: Finding) -> None:
    line = f"{finding.outcome.upper():7} {finding.agent} {finding.boundary}: {finding.detail}"
    output.write(output.one_line(line) + (f"\n        Cure: {finding.cure}\n" if finding.cure else "\n"))
