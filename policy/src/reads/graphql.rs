//! A GraphQL request that holds queries and nothing else.

use serde::Deserialize;
use serde::de::IgnoredAny;

/// There is no `extensions`, since it can name a stored operation that we cannot see.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[expect(dead_code, reason = "the fields are parsed in order to be checked")]
struct Request {
    query: String,
    operation_name: Option<String>,
    variables: Option<IgnoredAny>,
}

pub(super) fn is_query(body: &[u8]) -> bool {
    let requests = match body.trim_ascii_start().first() {
        // serde would read a request from a nested list too, by position.
        Some(b'[') if !body.trim_ascii_start()[1..].trim_ascii_start().starts_with(b"[") => {
            serde_json::from_slice(body)
        }
        Some(b'{') => serde_json::from_slice(body).map(|request| vec![request]),
        _ => return false,
    };
    requests.is_ok_and(|requests: Vec<Request>| {
        requests.iter().all(|request| only_queries(&request.query) == Some(true))
    })
}

/// Whether every definition starts as a query or a fragment does (GraphQL 2021, §2.2). `None` if
/// the text does not divide into tokens.
fn only_queries(document: &str) -> Option<bool> {
    // Servers disagree on whether these end a comment or a string.
    if document.contains(|c: char| {
        c.is_control() && !"\t\n\r".contains(c) || "\u{2028}\u{2029}".contains(c)
    }) || document.replace("\r\n", "").contains('\r')
    {
        return None;
    }
    let (mut rest, mut depth, mut between_definitions) = (document, 0_usize, true);
    loop {
        rest = rest.trim_start_matches([' ', '\t', '\n', '\r', ',', '\u{feff}']);
        let Some(first) = rest.chars().next() else { return Some(depth == 0) };
        let length = match first {
            '#' => rest.find('\n').unwrap_or(rest.len()),
            '"' => string_length(rest)?,
            _ => rest
                .find(|c: char| !c.is_ascii_alphanumeric() && c != '_')
                .unwrap_or(rest.len())
                .max(first.len_utf8()),
        };
        let token;
        (token, rest) = rest.split_at(length);
        if first == '#' {
            continue;
        }
        if between_definitions && !matches!(token, "{" | "query" | "fragment")
            || depth == 0 && matches!(token, "mutation" | "subscription")
        {
            return Some(false);
        }
        match token {
            "{" | "(" | "[" => depth += 1,
            "}" | ")" | "]" => depth = depth.checked_sub(1)?,
            _ => {}
        }
        between_definitions = depth == 0 && token == "}";
    }
}

fn string_length(text: &str) -> Option<usize> {
    const BLOCK: &str = "\"\"\"";
    if let Some(content) = text.strip_prefix(BLOCK) {
        // Servers that know no block strings would see the inner quotes as strings' ends.
        let end = content.find(['"', '\\']).filter(|&end| content[end..].starts_with(BLOCK))?;
        return Some(end + 2 * BLOCK.len());
    }
    let mut bytes = text.bytes().enumerate().skip(1);
    loop {
        match bytes.next()? {
            (at, b'"') => return Some(at + 1),
            (_, b'\\') => drop(bytes.next()),
            (_, b'\n') => return None,
            _ => {}
        }
    }
}
