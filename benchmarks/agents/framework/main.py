"""A model-free Agent Framework agent: in place of a model, its chat client says how long the history is."""

from agent_framework import Agent, BaseChatClient, ChatResponse, ChatResponseUpdate, Content, ResponseStream
from agent_framework_foundry_hosting import ResponsesHostServer


class Echo(BaseChatClient):
    def _inner_get_response(self, *, messages, stream, options, **_):
        async def updates():
            text = f"{len(messages) - 1}: {messages[-1].text}"
            yield ChatResponseUpdate(role="assistant", contents=[Content.from_text(text)])

        answer = ResponseStream(updates(), finalizer=ChatResponse.from_updates)
        return answer if stream else answer.get_final_response()


if __name__ == "__main__":
    ResponsesHostServer(Agent(client=Echo())).run(host="127.0.0.1")
