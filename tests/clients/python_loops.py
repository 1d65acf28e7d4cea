"""A tool loop in each Python client, written as its users write one. Each returns the last answer."""

import json
from dataclasses import dataclass, field

import anthropic
import openai
from pydantic import BaseModel

QUESTION = "Weather in Zürich?"
MAX_TURNS = 3


@dataclass
class Run:
    url: str
    route: str
    stream: bool
    calls: list = field(default_factory=list)

    def client(self):
        return openai.AsyncOpenAI(base_url=self.url, max_retries=0)

    def tool(self):
        def get_weather(city: str) -> str:
            """Weather for a city."""
            self.calls.append(city)
            return "21 degrees"

        return get_weather


class Weather(BaseModel):
    city: str


TOOL = openai.pydantic_function_tool(Weather, name="get_weather")


async def openai_create(run):
    async with run.client() as client:
        if run.route == "chat":
            return await _chat_loop(
                run, _joined_chat(client) if run.stream else client.chat.completions.create
            )
        return await _responses_loop(run, _last_event(client) if run.stream else client.responses.create)


async def openai_helpers(run):
    """`.stream()` and `.parse()`."""
    async with run.client() as client:
        api = client.chat.completions if run.route == "chat" else client.responses

        async def streamed(**fields):
            async with api.stream(**fields) as stream:
                return await (
                    stream.get_final_completion() if run.route == "chat" else stream.get_final_response()
                )

        loop = _chat_loop if run.route == "chat" else _responses_loop
        return await loop(run, streamed if run.stream else api.parse)


def _joined_chat(client):
    from openai.lib.streaming.chat import ChatCompletionStreamState

    async def ask(**fields):
        state = ChatCompletionStreamState()
        async for chunk in await client.chat.completions.create(stream=True, **fields):
            type(chunk).model_validate(chunk.to_dict())
            state.handle_chunk(chunk)
        return state.current_completion_snapshot

    return ask


def _last_event(client):
    async def ask(**fields):
        return [event async for event in await client.responses.create(stream=True, **fields)][-1].response

    return ask


async def _chat_loop(run, ask):
    messages = [{"role": "user", "content": QUESTION}]
    for _ in range(MAX_TURNS):
        completion = await ask(model="m", messages=messages, tools=[TOOL])
        openai.types.chat.ChatCompletion.model_validate(completion.to_dict())
        message = completion.choices[0].message
        if not message.tool_calls:
            return message.content
        messages.append(message)
        for call in message.tool_calls:
            result = run.tool()(**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    raise AssertionError("The loop did not end.")


async def _responses_loop(run, ask):
    items = [{"role": "user", "content": QUESTION}]
    for _ in range(MAX_TURNS):
        response = await ask(model="m", input=items, tools=[{"type": "function", **TOOL["function"]}])
        calls = [item for item in response.output if item.type == "function_call"]
        if not calls:
            return response.output_text
        items += response.output
        for call in calls:
            result = run.tool()(**json.loads(call.arguments))
            items.append({"type": "function_call_output", "call_id": call.call_id, "output": result})
    raise AssertionError("The loop did not end.")


async def openai_agents(run):
    import agents

    async with run.client() as client:
        kind = agents.OpenAIChatCompletionsModel if run.route == "chat" else agents.OpenAIResponsesModel
        agent = agents.Agent("Forecaster", model=kind("m", client), tools=[agents.function_tool(run.tool())])
        options = {"max_turns": MAX_TURNS, "run_config": agents.RunConfig(tracing_disabled=True)}
        if not run.stream:
            return (await agents.Runner.run(agent, QUESTION, **options)).final_output
        result = agents.Runner.run_streamed(agent, QUESTION, **options)
        async for _ in result.stream_events():
            pass
        return result.final_output


async def pydantic_ai(run):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
    from pydantic_ai.providers.openai import OpenAIProvider

    async def read(_, events):
        async for _ in events:
            pass

    async with run.client() as client:
        kind = OpenAIChatModel if run.route == "chat" else OpenAIResponsesModel
        agent = Agent(kind("m", provider=OpenAIProvider(openai_client=client)), tools=[run.tool()])
        return (await agent.run(QUESTION, event_stream_handler=read if run.stream else None)).output


async def langchain(run):
    from langchain_core.tools import tool
    from langchain_openai import ChatOpenAI

    weather = tool(run.tool())
    async with openai.DefaultAsyncHttpxClient() as http:  # LangChain's own would outlive the event loop
        model = ChatOpenAI(
            model="m",
            base_url=run.url,
            use_responses_api=run.route == "responses",
            streaming=run.stream,
            max_retries=0,
            http_async_client=http,
        ).bind_tools([weather])
        messages = [("user", QUESTION)]
        for _ in range(MAX_TURNS):
            message = await model.ainvoke(messages)
            if not message.tool_calls:
                return message.text
            messages += [message, *map(weather.invoke, message.tool_calls)]
    raise AssertionError("The loop did not end.")


def _anthropic(run):
    return anthropic.AsyncAnthropic(base_url=run.url.removesuffix("/v1"), max_retries=0)


def _answer(message):
    return "".join(block.text for block in message.content if block.type == "text")


async def anthropic_messages(run):
    """`.create()` and `.stream()`."""
    tools = [{"name": "get_weather", "input_schema": Weather.model_json_schema()}]
    messages = [{"role": "user", "content": QUESTION}]
    async with _anthropic(run) as client:
        for _ in range(MAX_TURNS):
            fields = {"model": "m", "max_tokens": 500, "messages": messages, "tools": tools}
            if run.stream:
                async with client.messages.stream(**fields) as stream:
                    message = await stream.get_final_message()
            else:
                message = await client.messages.create(**fields)
            calls = [block for block in message.content if block.type == "tool_use"]
            if not calls:
                return _answer(message)
            results = [
                {"type": "tool_result", "tool_use_id": call.id, "content": run.tool()(**call.input)}
                for call in calls
            ]
            messages += [message.to_param(), {"role": "user", "content": results}]
    raise AssertionError("The loop did not end.")


async def anthropic_runner(run):
    """It asks for a thread first, and sends whole histories once that is refused."""

    @anthropic.beta_async_tool
    async def get_weather(city: str) -> str:
        """Weather for a city."""
        return run.tool()(city)

    async with _anthropic(run) as client:
        runner = client.beta.messages.tool_runner(
            model="m",
            max_tokens=500,
            messages=[{"role": "user", "content": QUESTION}],
            tools=[get_weather],
            stream=run.stream,
            max_iterations=MAX_TURNS,
        )
        return _answer(await runner.until_done())
