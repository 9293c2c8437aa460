//! A model API that makes the tool calls in `script.json`, one to a turn, and keeps the latest
//! conversation in `conversation.json`.

use std::path::Path;

use serde_json::{Value, json};

/// The event stream that answers a request to `/v1/messages`.
pub(crate) fn turn(root: &Path, request: &[u8]) -> String {
    let read = |bytes: &[u8]| serde_json::from_slice::<Value>(bytes).unwrap();
    let (script, conversation) =
        (read(&std::fs::read(root.join("script.json")).unwrap()), read(request));
    // A request with no tools is a side question, such as WebFetch's summary of a page.
    let is_agents = conversation["tools"].as_array().is_some_and(|tools| !tools.is_empty());
    if is_agents {
        std::fs::write(root.join("conversation.json"), request).unwrap();
    }
    let step = String::from_utf8_lossy(request).matches(r#""type":"tool_result""#).count();
    let (start, delta, stop) = match script.get(step).filter(|_| is_agents) {
        Some(call) => (
            json!({"type": "tool_use", "id": format!("toolu_{step}"), "name": call[0], "input": {}}),
            json!({"type": "input_json_delta", "partial_json": call[1].to_string()}),
            "tool_use",
        ),
        None => (
            json!({"type": "text", "text": ""}),
            json!({"type": "text_delta", "text": "Done."}),
            "end_turn",
        ),
    };
    let usage = json!({"input_tokens": 1, "output_tokens": 1});
    let message = json!({
        "id": format!("msg_{step}"), "type": "message", "role": "assistant", "content": [],
        "model": conversation["model"], "usage": usage,
    });
    let events = [
        json!({"type": "message_start", "message": message}),
        json!({"type": "content_block_start", "index": 0, "content_block": start}),
        json!({"type": "content_block_delta", "index": 0, "delta": delta}),
        json!({"type": "content_block_stop", "index": 0}),
        json!({"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage}),
        json!({"type": "message_stop"}),
    ];
    events
        .map(|event| format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap()))
        .concat()
}
