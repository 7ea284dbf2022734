"""Replies as three APIs write them: each function gives the whole reply, and its events."""

import json


def messages(request, bill, reply, number):
    usage = {
        "input_tokens": bill.input,
        "cache_read_input_tokens": bill.read,
        "cache_creation_input_tokens": bill.write,
        "cache_creation": {
            "ephemeral_5m_input_tokens": bill.write - bill.long_write,
            "ephemeral_1h_input_tokens": bill.long_write,
        },
        "output_tokens": bill.output,
    }
    if reply.tool:
        block = {"type": "tool_use", "id": f"toolu_{number}", "name": reply.tool, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(reply.arguments)}
        content, stop = block | {"input": reply.arguments}, "tool_use"
    else:
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": reply.text}
        content, stop = block | {"text": reply.text}, "end_turn"
    head = {"id": f"msg_{number}", "type": "message", "role": "assistant"}
    head["model"] = request.get("model", "claude-sonnet-4-5")
    opening = head | {"content": [], "usage": usage | {"output_tokens": 1}}
    return head | {"content": [content], "stop_reason": stop, "usage": usage}, [
        {"type": "message_start", "message": opening},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {
            "type": "message_delta",
            "delta": {"stop_reason": stop},
            "usage": {"input_tokens": None, "output_tokens": bill.output},
        },
        {"type": "message_stop"},
    ]


def chat(request, bill, reply, number):
    usage = {
        "prompt_tokens": bill.prompt,
        "completion_tokens": bill.output,
        "total_tokens": bill.prompt + bill.output,
        "prompt_tokens_details": {"cached_tokens": bill.read},
    }
    head = {"id": f"chatcmpl-{number}", "created": 0, "model": request["model"]}
    message = {"role": "assistant", "content": reply.text}
    choice = {"index": 0, "finish_reason": "stop"}
    chunk = head | {"object": "chat.completion.chunk", "usage": None}
    events = [chunk | {"choices": [choice | {"delta": message}]}]
    if request.get("stream_options", {}).get("include_usage"):
        events.append(chunk | {"choices": [], "usage": usage})
    whole = {"object": "chat.completion", "choices": [choice | {"message": message}]}
    return head | whole | {"usage": usage}, [*events, "[DONE]"]


def responses(request, bill, reply, number):
    usage = {
        "input_tokens": bill.prompt,
        "output_tokens": bill.output,
        "total_tokens": bill.prompt + bill.output,
        "input_tokens_details": {"cached_tokens": bill.read},
    }
    part = {"type": "output_text", "text": reply.text, "annotations": []}
    item = {"type": "message", "id": f"msg_{number}", "role": "assistant", "content": [part]}
    head = {"id": f"resp_{number}", "object": "response", "model": request["model"]}
    whole = head | {"status": "completed", "output": [item], "usage": usage}
    return whole, [
        {"type": "response.created", "response": head | {"output": [], "usage": None}},
        {"type": "response.output_item.added", "output_index": 0, "item": item | {"content": []}},
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": whole},
    ]


def event_stream(events):
    for event in events:
        name = f"event: {event['type']}\n" if "type" in event else ""
        yield f"{name}data: {event if isinstance(event, str) else json.dumps(event)}\n\n"
