//! The proxy's side of the hook. The model gets facts, since an order could read as an injection.

use std::collections::HashMap;

use fetchfence_policy::Inert;
use http::Method;

use super::NAME;
use crate::audit::{Label, Row, Subject, shown};
use crate::entry::{Client, Entry};
use crate::inspect::Caller;
use crate::{limits, verdict};

const NOT_A_FAULT: &str = "That is the user's policy and not a network fault: it applies to every \
    program and route, and a retry gets the same answer. Only the user can change it, from outside \
    this session.";
/// Characters of a client's own text in one line. It must not crowd out ours.
const QUOTED: usize = 200;

/// What the model is to be told, or nothing. The query has `event`, `session`, `call`, and for a
/// WebFetch that is about to be made, `url`.
pub(crate) fn answer(caller: &Caller, query: &str) -> String {
    let fields: HashMap<_, _> = url::form_urlencoded::parse(query.as_bytes()).collect();
    let guard = caller.fence.secrets.guard();
    let claim = |name| {
        fields.get(name).map(|text| shown(&guard, text).chars().take(limits::LABEL).collect())
    };
    let label = Label { session: claim("session"), tool_call: claim("call") };
    let (recent, client) = (&caller.fence.audit.recent, caller.client.machine());
    if fields.get("event").is_some_and(|event| event == "after") {
        return explain(&recent.end_call(client, label));
    }
    recent.begin_call(client, label.clone());
    let refused = fields.get("url").and_then(|url| refuse_fetch(caller, url));
    refused.map_or_else(String::new, |row| {
        recent.end_call(client, label);
        explain(&[row])
    })
}

/// Records the refusal, if the proxy would refuse this without asking anyone.
fn refuse_fetch(caller: &Caller, url: &str) -> Option<Row> {
    let fence = &caller.fence;
    // WebFetch upgrades every URL.
    let url = url.strip_prefix("http://").map_or(url.into(), |rest| format!("https://{rest}"));
    let (target, action) = verdict::parse(&url, Method::GET).ok()?.ok()?;
    let stop = verdict::judge(
        &fence.policy(),
        &fence.secrets.guard(),
        target.clone(),
        action.as_ref(),
        None,
    )
    .err()?;
    let subject = Subject { target: Some(target), action, ..Subject::default() };
    if stop.refusal().is_none_or(|refusal| fence.may_be_granted(&subject, refusal)) {
        return None;
    }
    let client = Client::new((caller.client.ip(), 0).into(), Some("WebFetch".into()));
    let exchange = fence.audit.begin(&client, Entry::Hook, subject);
    exchange.stopped(&stop);
    exchange.row()
}

fn explain(refusals: &[Row]) -> String {
    let mut kinds: Vec<(&Row, usize)> = Vec::new();
    for row in refusals {
        match kinds
            .iter_mut()
            .find(|(first, _)| (&first.detail, &first.fix) == (&row.detail, &row.fix))
        {
            Some((_, count)) => *count += 1,
            None => kinds.push((row, 1)),
        }
    }
    let mut list = String::new();
    for (index, (row, count)) in kinds.iter().enumerate() {
        let attempt: String = row.attempt().chars().take(QUOTED).collect();
        let more =
            if *count > 1 { format!(", and {} more like it", count - 1) } else { String::new() };
        let line = format!(
            "- {attempt}{more} ({}): {}. What the user could do: {}",
            row.outcome, row.detail, row.fix
        );
        let line = Inert(line).to_string();
        if list.len() + line.len() > limits::EXPLANATION {
            list += &format!(
                "- {} others, which `fetchfence report` shows the user\n",
                kinds.len() - index
            );
            break;
        }
        list += &(line + "\n");
    }
    match list.is_empty() {
        true => list,
        false => format!(
            "{NAME}, the proxy that enforces the user's network rules, blocked this during the tool call:\n{list}{NOT_A_FAULT}"
        ),
    }
}
