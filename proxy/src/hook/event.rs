//! From an event of Claude Code's to the hook's output. No command or file content leaves this process.

use std::path::Path;

use fetchfence_policy::Target;
use fetchfence_policy::secrets::masked_names;
use serde::Deserialize;
use serde_json::{Value, json};

use super::NAME;
use crate::clients::remote;
use crate::sources::read_if_present;

#[derive(Deserialize)]
struct Event {
    hook_event_name: String,
    #[serde(default)]
    session_id: String,
    #[serde(default)]
    tool_use_id: String,
    #[serde(default)]
    tool_name: String,
    #[serde(default)]
    tool_input: Value,
}

/// `None` where there is nothing to say, as when no proxy runs. `in_use` is the proxy that Claude
/// Code's own requests pass through.
pub(crate) fn respond(input: &[u8], in_use: Option<Target>) -> serde_json::Result<Option<Value>> {
    let event: Event =
        serde_json::from_slice(input.strip_prefix("\u{feff}".as_bytes()).unwrap_or(input))?;
    let name = event.hook_event_name.as_str();
    let output = match (name, event.tool_name.as_str()) {
        ("PreToolUse", "Write" | "Edit" | "MultiEdit" | "NotebookEdit") => {
            mask_in(&event.tool_input)
        }
        ("PreToolUse", _) => ask(&event, "before", in_use),
        ("PostToolUse" | "PostToolUseFailure", _) => ask(&event, "after", in_use),
        _ => None,
    };
    Ok(output.map(|text| match name {
        "PreToolUse" => json!({"hookSpecificOutput": {
            "hookEventName": name, "permissionDecision": "deny", "permissionDecisionReason": text,
        }}),
        _ => json!({"hookSpecificOutput": {"hookEventName": name, "additionalContext": text}}),
    }))
}

fn ask(event: &Event, when: &str, in_use: Option<Target>) -> Option<String> {
    // A proxy that serves only the sandbox, or another project, has no say in a WebFetch.
    let url = event.tool_input["url"]
        .as_str()
        .filter(|_| event.tool_name == "WebFetch" && in_use.is_some());
    let query = url::form_urlencoded::Serializer::new(String::new())
        .extend_pairs([
            ("event", when),
            ("session", &event.session_id),
            ("call", &event.tool_use_id),
        ])
        .extend_pairs(url.filter(|_| when == "before").map(|url| ("url", url)))
        .finish();
    let page =
        remote::fetch(&in_use.or_else(|| remote::find(None).ok())?, &format!("hook?{query}"))
            .ok()?;
    Some(page.body).filter(|text| page.is_ok && text.starts_with(NAME))
}

/// The reason to refuse an edit that would write a mask where the file has none.
fn mask_in(input: &Value) -> Option<String> {
    let edits = input["edits"].as_array().into_iter().flatten().chain([input]);
    let written = edits
        .flat_map(|edit| ["content", "new_string", "new_source"].map(|key| edit[key].as_str()))
        .flatten();
    let mut names = written.flat_map(masked_names).peekable();
    names.peek()?;
    let path = input["file_path"].as_str().or(input["notebook_path"].as_str()).unwrap_or_default();
    let before = read_if_present(Path::new(path)).ok().flatten().unwrap_or_default();
    let before = String::from_utf8_lossy(&before);
    let name = names.find(|name| !masked_names(&before).any(|known| known == *name))?;
    Some(format!(
        "{NAME} stopped this edit: its text holds the placeholder that stands for the secret {name} in \
         this conversation, and writing it would destroy the real value. An edit that leaves that value's \
         line untouched works, and the user can change the line by hand."
    ))
}
