"""Pairs of requests and what changed between them. Both writers must give these answers."""

from typing import NamedTuple

ALL = ["system", "tools", "messages", "params"]
MARK = {"cache_control": {"type": "ephemeral"}}


class Case(NamedTuple):
    before: dict
    after: dict
    changes: list
    compared: list = ALL


def text(words, **fields):
    return {"type": "text", "text": words, **fields}


def user(*content):
    return {"role": "user", "content": list(content)}


def say(role, words):
    return {"role": role, "content": words}


def tool(name, **fields):
    return {"name": name, "input_schema": {"type": "object"}, **fields}


def call(**arguments):
    return {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "input": arguments}]}


def claude(**fields):
    return {"model": "claude-sonnet-4-5", "system": "Hi.", "messages": [say("user", "a")]} | fields


def chat(*messages, **fields):
    return {"model": "gpt-5", "messages": list(messages), **fields}


def responses(items, **fields):
    return {"model": "gpt-5", "input": items, **fields}


def tools(*definitions):
    return claude(tools=list(definitions))


def history(*messages, **fields):
    return claude(messages=list(messages), **fields)


def prompt(rules="r", cwd="/a", head="Hi.", tail=""):
    return claude(system=f"{head}\n\n<rules>\n{rules}\n</rules>\n\n<cwd>\n{cwd}\n</cwd>{tail}")


def in_tools(kind, name=None):
    return {"part": "tools", "kind": kind} | ({"name": name} if name else {})


def in_system(name=None):
    return {"part": "system"} | ({"name": name} if name else {})


def in_message(index, role=None):
    return {"part": "messages", "index": index} | ({"role": role} if role else {})


def in_params(name):
    return {"part": "params", "name": name}


A, B, C = say("user", "a"), say("assistant", "b"), say("user", "c")

CASES = {
    "appended messages": Case(history(A), history(A, B, C), []),
    "appended block": Case(history(A), history(user(text("a"), text("more"))), []),
    "moving marker": Case(
        history(user(text("a", **MARK))), history(A, B, user(text("c", **MARK))), []
    ),
    "marker moves from the system prompt": Case(
        claude(system=[text("x", **MARK), text("y")]),
        history(user(text("a", **MARK)), system=[text("x"), text("y")]),
        [],
    ),
    "marker inside a tool result": Case(
        history(user({"type": "tool_result", "content": [text("x", **MARK)]})),
        history(user({"type": "tool_result", "content": "x"}), B, C),
        [],
    ),
    "respelt message": Case(
        history(A), history({"content": [text("a", citations=None)], "role": "user"}), []
    ),
    "edit past the last marker": Case(
        history(user(text("doc", **MARK), text("q1")), B),
        history(user(text("doc", **MARK), text("q2"))),
        [],
    ),
    "edit past a system marker": Case(
        history(A, system=[text("x", **MARK), text("9:00")]),
        history(C, system=[text("x", **MARK), text("9:01")]),
        [],
    ),
    "edit before a system marker": Case(
        claude(system=[text("x", **MARK)]), claude(system=[text("y", **MARK)]), [in_system()]
    ),
    "edit past a marker, with automatic caching": Case(
        history(A, system=[text("x", **MARK)], **MARK),
        history(C, system=[text("x", **MARK)], **MARK),
        [in_message(0, "user")],
    ),
    "edit past a marker that the model ignores": Case(
        history(user(text("doc", **MARK), text("q1")), model="deepseek-chat"),
        history(user(text("doc", **MARK), text("q2")), model="deepseek-chat"),
        [in_message(0, "user")],
    ),
    "edited message": Case(
        history(A, B, C), history(A, say("assistant", "é"), C), [in_message(1, "assistant")]
    ),
    "dropped messages": Case(history(A, B, C), history(A), [in_message(1)]),
    "reordered arguments": Case(
        history(A, call(x=1, y=2)), history(A, call(y=2, x=1)), [in_message(1, "assistant")]
    ),
    "argument of another type": Case(
        history(A, call(x=[1, "2"])), history(A, call(x=["1", 2])), [in_message(1, "assistant")]
    ),
    "argument named like a marker": Case(
        history(A, call(cache_control=1)),
        history(A, call(cache_control=2)),
        [in_message(1, "assistant")],
    ),
    "added tool": Case(
        tools(tool("a", **MARK)), tools(tool("a"), tool("b", **MARK)), [in_tools("added", "b")]
    ),
    "first tool": Case(claude(), tools(tool("__proto__")), [in_tools("added", "__proto__")]),
    "removed tool": Case(tools(tool("a"), tool("b")), tools(tool("b")), [in_tools("removed", "a")]),
    "changed tool": Case(
        tools(tool("a")), tools(tool("a", strict=True)), [in_tools("changed", "a")]
    ),
    "reordered tools": Case(
        tools(tool("1"), tool("2")), tools(tool("2"), tool("1")), [in_tools("order")]
    ),
    "section": Case(prompt(), prompt(rules="s"), [in_system("rules")]),
    "two sections": Case(prompt(), prompt("s", "/b"), [in_system("rules"), in_system("cwd")]),
    "nested section": Case(prompt("<a>\n1\n</a>"), prompt("<a>\n2\n</a>"), [in_system("rules")]),
    "added section": Case(prompt(), prompt(tail="\n\n<now>\n9\n</now>"), [in_system("now")]),
    "unclosed section": Case(prompt(), prompt(tail="\n<secret>\n9"), [in_system()]),
    "preamble": Case(prompt(), prompt(head="Ho."), [in_system("preamble")]),
    "white space": Case(prompt(), prompt(tail=" "), [in_system()]),
    "thinking": Case(claude(), claude(thinking={"type": "adaptive"}), [in_params("thinking")]),
    "effort": Case(
        claude(output_config={"effort": "low"}),
        claude(output_config={"effort": "high"}),
        [in_params("thinking")],
    ),
    "tool choice": Case(claude(), claude(tool_choice={"type": "any"}), [in_params("tool_choice")]),
    "harmless parameters": Case(
        claude(max_tokens=9), claude(max_tokens=1, temperature=0, tool_choice={"type": "auto"}), []
    ),
    "server-side thread": Case(claude(), claude(system="", thread={"type": "continue"}), [], []),
    "chat: system": Case(chat(say("system", "x"), A), chat(say("system", "y"), A), [in_system()]),
    "chat: later system message": Case(chat(A), chat(A, B, say("system", "x"), C), []),
    "chat: index counts the system message": Case(
        chat(say("developer", "x"), A), chat(say("developer", "x"), C), [in_message(1, "user")]
    ),
    "chat: tool and effort": Case(
        chat(A),
        chat(A, tools=[{"type": "function", "function": {"name": "f"}}], reasoning_effort="low"),
        [in_tools("added", "f"), in_params("thinking")],
    ),
    "responses: string input": Case(responses("a"), responses([A, B, C]), []),
    "responses: instructions": Case(
        responses("a", instructions="x"), responses("a", instructions="y"), [in_system()]
    ),
    "responses: tools in the input": Case(
        responses([{"role": "developer", "tools": [tool("a")]}, A]),
        responses([{"role": "developer", "tools": [{"type": "web_search"}]}, A]),
        [in_tools("added", "web_search"), in_tools("removed", "a")],
    ),
    "responses: tool output": Case(
        responses([A, {"type": "function_call_output", "output": "x"}]),
        responses([A, {"type": "function_call_output", "output": ""}]),
        [in_message(1, "function_call_output")],
    ),
    "responses: hidden history": Case(
        responses([say("developer", "x"), A]),
        responses([C], previous_response_id="resp_1"),
        [],
        ["tools", "params"],
    ),
    "responses: hidden history, shown instructions": Case(
        responses([A], instructions="x"),
        responses([C], instructions="y", previous_response_id="resp_1"),
        [in_system()],
        ["system", "tools", "params"],
    ),
    "responses: stored prompt": Case(
        responses("a"), responses("a", prompt={"id": "p"}), [], ["messages", "params"]
    ),
}
