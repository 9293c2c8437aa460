//! Adding our hook to a Claude Code settings file, and taking it out. The rest keeps its bytes.

use jsonc_parser::cst::{CstArray, CstInputValue, CstNode, CstObject, CstRootNode};

/// Each event, with the tools that we want to hear of.
const EVENTS: [(&str, &str); 3] = [
    ("PreToolUse", "^(Bash|WebFetch|Write|Edit|MultiEdit|NotebookEdit|mcp__.*)$"),
    ("PostToolUse", NETWORK_TOOLS),
    ("PostToolUseFailure", NETWORK_TOOLS),
];
const NETWORK_TOOLS: &str = "^(Bash|WebFetch|mcp__.*)$";
const BYTE_ORDER_MARK: char = '\u{feff}';

#[derive(Debug, thiserror::Error)]
pub enum BadSettings {
    #[error("it is not valid JSON: {0}")]
    Syntax(#[from] jsonc_parser::errors::ParseError),
    #[error("{0} has the wrong type")]
    Shape(&'static str),
}

/// The text with `command` as our one hook, or with none of ours.
pub fn with_hook(text: &str, command: Option<&str>) -> Result<String, BadSettings> {
    let json = text.trim_start_matches(BYTE_ORDER_MARK);
    let root = CstRootNode::parse(json, &super::options(true))?;
    root.object_value().iter().for_each(remove);
    if let Some(command) = command {
        let settings = root.object_value_or_create().ok_or(BadSettings::Shape("the top level"))?;
        let hooks = settings.object_value_or_create("hooks").ok_or(BadSettings::Shape("hooks"))?;
        for (event, matcher) in EVENTS {
            let hook = jsonc_parser::json!({"type": "command", "command": command, "timeout": 10});
            let group = [("matcher".into(), matcher.into()), ("hooks".into(), vec![hook].into())];
            let groups = hooks.array_value_or_create(event).ok_or(BadSettings::Shape(event))?;
            groups.append(CstInputValue::Object(group.into()));
        }
    }
    Ok(format!("{}{root}", &text[..text.len() - json.len()]))
}

/// Removes our hooks, and whatever held nothing else.
fn remove(settings: &CstObject) {
    let Some(hooks) = settings.object_value("hooks") else { return };
    let mut emptied = false;
    for (event, _) in EVENTS {
        let holds_only_ours = |group: &CstNode| {
            let listed = group.as_object().and_then(|group| group.array_value("hooks"));
            listed.is_some_and(|listed| empties(&listed, is_ours))
        };
        if hooks.array_value(event).is_some_and(|groups| empties(&groups, holds_only_ours)) {
            hooks.get(event).into_iter().for_each(|property| property.remove());
            emptied = true;
        }
    }
    if emptied && hooks.properties().is_empty() {
        settings.get("hooks").into_iter().for_each(|property| property.remove());
    }
}

/// Removes the elements that are picked. True if that left none.
fn empties(list: &CstArray, picks: impl Fn(&CstNode) -> bool) -> bool {
    let picked: Vec<_> = list.elements().into_iter().filter(picks).collect();
    let any = !picked.is_empty();
    picked.into_iter().for_each(CstNode::remove);
    any && list.elements().is_empty()
}

fn is_ours(hook: &CstNode) -> bool {
    let command =
        || hook.as_object()?.get("command")?.value()?.as_string_lit()?.decoded_value().ok();
    command().is_some_and(|command| {
        let program = command.split_once(" hook").map_or("", |(program, _)| program);
        program
            .trim_matches(['\'', '"'])
            .rsplit('/')
            .next()
            .is_some_and(|name| name.starts_with("fetchfence"))
    })
}
