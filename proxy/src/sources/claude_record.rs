//! What Claude Code keeps beside its settings: the projects that the user has trusted, and the
//! remote MCP servers that it is to use.

use std::collections::BTreeMap;
use std::io;

use fetchfence_policy::{Document, Hop, Item, McpServer, Scope, Source, settings};
use serde::Deserialize;

use super::{Content, Project, read_if_present};

/// `~/.claude.json`, and each project in it.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Record {
    has_trust_dialog_accepted: Option<bool>,
    mcp_servers: Option<BTreeMap<String, Server>>,
    projects: Option<BTreeMap<String, Record>>,
}

#[derive(Deserialize)]
struct Server {
    url: Option<String>,
}

pub(super) fn parse(bytes: &[u8], source: Source) -> io::Result<Content> {
    let record: Record = serde_json::from_slice(bytes)?;
    let projects = record.projects.iter().flatten();
    let mut document = Document::new(source.clone());
    for (root, _) in
        projects.clone().filter(|(_, project)| project.has_trust_dialog_accepted == Some(true))
    {
        document.set(Item::TrustedProject(root.clone()), source.clone());
    }
    let servers = [&record]
        .into_iter()
        .chain(projects.map(|(_, project)| project))
        .flat_map(|record| record.mcp_servers.iter().flatten());
    let mcp_servers = servers
        .filter_map(|(name, entry)| server(name, entry.url.as_ref()?, source.clone()))
        .collect();
    Ok(Content { documents: vec![document], mcp_servers, ..Content::default() })
}

/// Those in the project's `.mcp.json`.
pub(crate) fn project_mcp_servers(project: &Project) -> Vec<McpServer> {
    let mut servers = Vec::new();
    for path in project.folders().map(|folder| folder.join(".mcp.json")) {
        let source = Source::new(Scope::Project, &path.display().to_string());
        let bytes = read_if_present(&path).ok().flatten().unwrap_or_default();
        let urls = settings::leaves(&bytes, |keys| matches!(keys, ["mcpServers", _, "url"]));
        servers.extend(
            urls.iter().filter_map(|url| server(&url.keys[1], &url.text, source.at(url.line))),
        );
    }
    servers
}

fn server(name: &str, url: &str, source: Source) -> Option<McpServer> {
    let target = Hop::to_url(&url.parse().ok()?, http::Method::POST).ok()?.target;
    Some(McpServer { name: name.into(), target, source })
}
