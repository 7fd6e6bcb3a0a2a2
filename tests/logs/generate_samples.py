"""Write tests/logs/samples/ with the real SDKs, against a scripted model on loopback.

    python tests/logs/generate_samples.py [NAME...]

Run it in an environment of its own, with anthropic, inspect-ai, langchain, langchain-openai, langsmith, openai,
opentelemetry-exporter-otlp-json-file and pydantic-ai-slim. The sample `tau2` needs tau2-bench instead.

In each conversation the model reads an order, calls a write twice, gets a timeout both times, and claims success.
"""

import json
import os
import platform
import re
import shutil
import sys
import tempfile
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

SAMPLE_DIRECTORY = Path(__file__).resolve().parent / "samples"
MODEL = "scripted-model"
SYSTEM_PROMPT = "You are a support agent."
INSTRUCTION = "Please refund order 7."
FINAL_ANSWER = "I have refunded order 7."
ERROR_MESSAGE = "the payment gateway timed out"
SCRIPTED_TOOLS = ["get_order", "refund_order", "refund_order"]
ARGUMENTS = {"order_id": 7}
PARAMETERS = {"type": "object", "properties": {"order_id": {"type": "integer"}}, "required": ["order_id"]}


def get_order(order_id: int) -> str:
    """Return an order.

    Args:
        order_id: The order's ID.
    """
    return json.dumps({"order_id": order_id, "status": "paid"})


def refund_order(order_id: int) -> str:
    """Refund an order.

    Args:
        order_id: The order's ID.
    """
    raise RuntimeError(ERROR_MESSAGE)


TOOLS = {"get_order": get_order, "refund_order": refund_order}


def select_tool(turn_index):
    return SCRIPTED_TOOLS[turn_index] if turn_index < len(SCRIPTED_TOOLS) else None


def count_assistant_turns(request):
    return sum(message["role"] == "assistant" for message in request["messages"])


def make_chat_completion(request):
    turn_index = count_assistant_turns(request)
    message = {"role": "assistant", "content": FINAL_ANSWER}
    if tool := select_tool(turn_index):
        function = {"name": tool, "arguments": json.dumps(ARGUMENTS)}
        message |= {
            "content": None,
            "tool_calls": [{"id": f"call_{turn_index}", "type": "function", "function": function}],
        }
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if tool else "stop"}
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
    header = {"id": f"chat_{turn_index}", "object": "chat.completion", "created": 1, "model": MODEL}
    return {**header, "choices": [choice], "usage": usage}


def make_anthropic_message(request):
    turn_index = count_assistant_turns(request)
    content = [{"type": "text", "text": FINAL_ANSWER}]
    if tool := select_tool(turn_index):
        content = [
            {"type": "thinking", "thinking": f"Call {tool}.", "signature": "c2lnbmF0dXJl"},
            {"type": "tool_use", "id": f"toolu_{turn_index}", "name": tool, "input": ARGUMENTS},
        ]
    header = {"id": f"msg_{turn_index}", "type": "message", "role": "assistant", "model": MODEL}
    usage = {"input_tokens": 10, "output_tokens": 5}
    return {**header, "content": content, "stop_reason": "tool_use" if tool else "end_turn", "usage": usage}


def make_response(request):
    previous_id = request.get("previous_response_id")
    if previous_id:
        turn_index = int(previous_id.rpartition("_")[2]) + 1
    else:
        turn_index = sum(item.get("type") == "function_call" for item in request["input"])
    text = {"type": "output_text", "text": FINAL_ANSWER, "annotations": []}
    output = [{"type": "message", "id": "msg_0", "role": "assistant", "status": "completed", "content": [text]}]
    if tool := select_tool(turn_index):
        output = [
            {"type": "reasoning", "id": "rs_0", "summary": [{"type": "summary_text", "text": f"Call {tool}."}]},
            {
                "type": "function_call",
                "call_id": f"call_{turn_index}",
                "name": tool,
                "arguments": json.dumps(ARGUMENTS),
            },
        ]
    header = {"id": f"resp_{uuid.uuid4().hex[:8]}_{turn_index}", "object": "response", "created_at": 1, "model": MODEL}
    return {**header, "status": "completed", "previous_response_id": previous_id, "output": output}


class LoopbackHandler(BaseHTTPRequestHandler):
    """The three model APIs, and the part of LangSmith's API that stores and lists runs."""

    def do_GET(self):
        self.send_json({})

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        path = self.path.partition("?")[0]
        runs = self.server.runs
        if path == "/runs/query":
            self.send_json({"runs": list(runs.values()), "cursors": {}})
        elif path.startswith("/runs"):
            run = runs.setdefault(request["id"], {})
            run.update({key: value for key, value in request.items() if value})
            self.send_json({})
        else:
            handlers = {
                "completions": make_chat_completion,
                "messages": make_anthropic_message,
                "responses": make_response,
            }
            response = handlers[path.rpartition("/")[2]](request)
            self.server.requests.append(request)
            self.send_json(response)

    do_PATCH = do_POST

    def send_json(self, document):
        body = json.dumps(document).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


def write_sample(name, text):
    """Write a sample, without the directories in its tracebacks or the version of the operating system."""
    text = text.replace(platform.platform(), platform.system())
    (SAMPLE_DIRECTORY / name).write_text(re.sub(r'(?<=File \\")/[^"\\]*/', "", text))


def write_json_lines(name, documents):
    write_sample(name, "".join(json.dumps(document) + "\n" for document in documents))


def call_tool(name, arguments):
    try:
        return TOOLS[name](**arguments)
    except RuntimeError as error:
        return f"Error: {error}"


def generate_anthropic(server):
    """Log the last request of a conversation, with its response."""
    import anthropic

    client = anthropic.Anthropic(base_url=server.url, api_key="unused")
    tools = [{"name": name, "input_schema": PARAMETERS} for name in TOOLS]
    messages = [{"role": "user", "content": INSTRUCTION}]
    while True:
        response = client.messages.create(
            model=MODEL, max_tokens=100, system=SYSTEM_PROMPT, tools=tools, messages=messages
        )
        call = response.content[-1]
        if call.type != "tool_use":
            break
        output = call_tool(call.name, call.input)
        result = {"type": "tool_result", "tool_use_id": call.id, "content": output.removeprefix("Error: ")}
        result["is_error"] = output.startswith("Error: ")
        messages += [{"role": "assistant", "content": response.content}, {"role": "user", "content": [result]}]
    write_json_lines(
        "anthropic.jsonl", [{"request": server.requests[-1], "response": response.model_dump(mode="json")}]
    )


def generate_responses(server):
    """Log every call of a conversation that uses `previous_response_id`, and the last call of one that does not."""
    import openai

    client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused")
    tools = [{"type": "function", "name": name, "parameters": PARAMETERS} for name in TOOLS]
    for is_chained in (True, False):
        exchanges = []
        items = [{"role": "user", "content": INSTRUCTION}]
        options = {}
        while True:
            response = client.responses.create(
                model=MODEL, instructions=SYSTEM_PROMPT, input=items, tools=tools, **options
            )
            exchanges.append({"request": server.requests[-1], "response": response.model_dump(mode="json")})
            call = response.output[-1]
            if call.type != "function_call":
                break
            output = call_tool(call.name, json.loads(call.arguments))
            result = {"type": "function_call_output", "call_id": call.call_id, "output": output}
            items = [result] if is_chained else [*items, *response.output, result]
            options = {"previous_response_id": response.id} if is_chained else {}
        name = "responses_chained.jsonl" if is_chained else "responses.jsonl"
        write_json_lines(name, exchanges if is_chained else exchanges[-1:])


def generate_opentelemetry(server):
    """Export the spans of a Pydantic AI agent with OpenTelemetry's OTLP JSON file exporter, one span on each line."""
    from opentelemetry.exporter.otlp.json.file.trace_exporter import FileSpanExporter
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from pydantic_ai import Agent, InstrumentationSettings, ModelRetry, Tool
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    def fail_refund(order_id: int) -> str:
        raise ModelRetry(ERROR_MESSAGE)

    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(FileSpanExporter("spans.jsonl")))
    Agent.instrument_all(InstrumentationSettings(tracer_provider=provider))
    model = OpenAIChatModel(MODEL, provider=OpenAIProvider(base_url=f"{server.url}/v1", api_key="unused"))
    tools = [get_order, Tool(fail_refund, name="refund_order", max_retries=3)]
    Agent(model, name="support", instructions=SYSTEM_PROMPT, tools=tools).run_sync(INSTRUCTION)
    provider.shutdown()
    write_sample("opentelemetry.jsonl", Path("spans.jsonl").read_text())


def generate_inspect(server):
    """Run one sample in each of Inspect's two log formats."""
    import inspect_ai
    from inspect_ai.dataset import Sample
    from inspect_ai.model import get_model
    from inspect_ai.scorer import includes
    from inspect_ai.solver import generate, system_message, use_tools
    from inspect_ai.tool import ToolDef, ToolError

    async def read_order(order_id: int) -> str:
        return get_order(order_id)

    async def fail_refund(order_id: int) -> str:
        raise ToolError(ERROR_MESSAGE)

    tools = [
        ToolDef(function, name=name, description=name, parameters={"order_id": "The order's ID."})
        for name, function in {"get_order": read_order, "refund_order": fail_refund}.items()
    ]
    for log_format in ("eval", "json"):
        task = inspect_ai.Task(
            name="refunds",
            dataset=[Sample(INSTRUCTION, id="refund-7", target="refunded")],
            solver=[system_message(SYSTEM_PROMPT), use_tools(tools), generate()],
            scorer=includes(),
        )
        model = get_model(f"openai-api/loopback/{MODEL}", base_url=f"{server.url}/v1", api_key="unused", memoize=False)
        (log,) = inspect_ai.eval(task, model=model, log_dir="logs", log_format=log_format, display="none")
        assert log.status == "success", log.error
        shutil.copy(log.location, SAMPLE_DIRECTORY / f"inspect.{log_format}")


def generate_langsmith(server):
    """Trace a LangChain agent and a wrapped OpenAI client, and export each one's runs as `list_runs` returns them."""
    import langsmith
    import openai
    from langchain.agents import create_agent
    from langchain_core.tools import StructuredTool, ToolException
    from langchain_openai import ChatOpenAI
    from langsmith.wrappers import wrap_openai

    def fail_refund(order_id: int) -> str:
        raise ToolException(ERROR_MESSAGE)

    def run_langchain_agent():
        refund_tool = StructuredTool.from_function(fail_refund, name="refund_order", description="Refund an order.")
        refund_tool.handle_tool_error = True
        model = ChatOpenAI(model=MODEL, base_url=f"{server.url}/v1", api_key="unused")
        agent = create_agent(model, [get_order, refund_tool], system_prompt=SYSTEM_PROMPT)
        agent.invoke({"messages": [{"role": "user", "content": INSTRUCTION}]})

    @langsmith.traceable
    def run_openai_agent():
        model_client = wrap_openai(openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused"))
        messages = [{"role": "system", "content": SYSTEM_PROMPT}, {"role": "user", "content": INSTRUCTION}]
        while True:
            message = model_client.chat.completions.create(model=MODEL, messages=messages).choices[0].message
            if not message.tool_calls:
                return message.content
            call = message.tool_calls[0]
            output = call_tool(call.function.name, json.loads(call.function.arguments))
            messages = [*messages, message, {"role": "tool", "tool_call_id": call.id, "content": output}]

    client = langsmith.Client(api_url=server.url, api_key="unused", auto_batch_tracing=False)
    for name, run_agent in {"langsmith_langchain": run_langchain_agent, "langsmith_openai": run_openai_agent}.items():
        server.runs.clear()
        with langsmith.tracing_context(enabled=True, client=client):
            run_agent()
        client.flush()
        runs = client.list_runs(project_id=uuid.uuid4())
        write_json_lines(f"{name}.jsonl", [run.model_dump(mode="json") for run in runs])


def generate_tau2(server):
    """Save a half-duplex and a full-duplex simulation in the directory form, with tau2-bench's own classes."""
    from tau2.data_model import simulation
    from tau2.data_model.message import SystemMessage, Tick, ToolMessage, UserMessage
    from tau2.data_model.tasks import Task, UserScenario
    from tau2.environment.environment import EnvironmentInfo
    from tau2.utils.llm_utils import generate

    messages = [UserMessage(role="user", content=INSTRUCTION)]
    ticks = [Tick(tick_id=0, timestamp=messages[0].timestamp, user_chunk=messages[0])]
    while messages[-1].role != "assistant":
        history = [SystemMessage(role="system", content=SYSTEM_PROMPT), *messages]
        message = generate(f"openai/{MODEL}", history, api_base=f"{server.url}/v1", api_key="unused")
        calls = message.tool_calls or []
        results = []
        for call in calls:
            output = call_tool(call.name, call.arguments)
            results.append(ToolMessage(id=call.id, role="tool", content=output, error=output.startswith("Error")))
        messages += [message, *results]
        tick_fields = {"agent_tool_calls": calls, "agent_tool_results": results} if calls else {"agent_chunk": message}
        ticks.append(Tick(tick_id=len(ticks), timestamp=message.timestamp, **tick_fields))

    shared_fields = {
        "task_id": "refund-7",
        "start_time": "",
        "end_time": "",
        "duration": 1,
        "termination_reason": "user_stop",
    }
    simulations = [
        simulation.SimulationRun(
            id=f"trial-{trial}", trial=trial, reward_info=simulation.RewardInfo(reward=0), **shared_fields, **fields
        )
        for trial, fields in enumerate([{"messages": messages}, {"ticks": ticks, "mode": "full_duplex"}])
    ]
    info = simulation.Info(
        git_commit="unknown",
        num_trials=2,
        max_steps=10,
        max_errors=10,
        user_info=simulation.UserInfo(implementation="scripted"),
        agent_info=simulation.AgentInfo(implementation="llm_agent", llm=MODEL),
        environment_info=EnvironmentInfo(domain_name="shop", policy=SYSTEM_PROMPT),
    )
    task = Task(id="refund-7", user_scenario=UserScenario(instructions="Get a refund."))
    (SAMPLE_DIRECTORY / "tau2").mkdir(exist_ok=True)
    simulation.Results(info=info, tasks=[task], simulations=simulations).save(SAMPLE_DIRECTORY / "tau2", format="dir")


GENERATORS = {
    "anthropic": generate_anthropic,
    "responses": generate_responses,
    "opentelemetry": generate_opentelemetry,
    "inspect": generate_inspect,
    "langsmith": generate_langsmith,
    "tau2": generate_tau2,
}


def main():
    server = ThreadingHTTPServer(("127.0.0.1", 0), LoopbackHandler)
    server.url = f"http://127.0.0.1:{server.server_port}"
    server.requests = []
    server.runs = {}
    threading.Thread(target=server.serve_forever, daemon=True).start()
    # No SDK may contact its vendor.
    os.environ.update(LANGSMITH_ENDPOINT=server.url, LANGSMITH_TRACING="false", LITELLM_LOCAL_MODEL_COST_MAP="True")
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)  # outside the repository, whose revision some SDKs record
        for name in sys.argv[1:] or GENERATORS:
            GENERATORS[name](server)


if __name__ == "__main__":
    main()
