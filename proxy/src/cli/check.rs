//! `fetchfence check`: the proxy's own stages, without the proxy.

use std::borrow::Cow;
use std::net::{IpAddr, SocketAddr};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, bail};
use fetchfence_policy::secrets::{Guard, Placeholders};
use fetchfence_policy::{
    Access, Action, Approval, BadHost, Cleared, Hop, Host, Inert, Passage, Policy, Reason, Rule,
    Source, Target, Warrant,
};
use http::Method;
use serde::Serialize;
use url::Url;

use super::args::CheckArgs;
use super::{policy, print, print_json, say};
use crate::audit::Subject;
use crate::egress::{self, Resolver};
use crate::guard::Secrets;
use crate::limits;
use crate::options::Given;
use crate::stop::Stop;

/// Named as in the audit log.
#[derive(Default, Serialize)]
struct Verdict<'a> {
    verdict: &'static str,
    reason: Option<Reason>,
    method: &'a str,
    host: Option<String>,
    port: Option<u16>,
    path: Option<Cow<'a, str>>,
    address: Option<IpAddr>,
    access: Option<&'static str>,
    rule: Option<&'a str>,
    source: Option<&'a Source>,
    secret: Option<&'a str>,
    detail: Option<Cow<'a, str>>,
    fix: Option<String>,
}

struct Allowed {
    rule: Option<Arc<Rule>>,
    address: Option<IpAddr>,
}

pub(super) fn run(args: &CheckArgs, given: Given) -> anyhow::Result<ExitCode> {
    let method: Method =
        args.method.to_ascii_uppercase().parse().ok().context("the method is not valid")?;
    let request = parse(&args.url, method.clone())?;
    let mut keeper = args.policy.rules.keeper(given, None)?;
    let loaded = keeper.view()?;
    policy::caveats(&keeper, &loaded).into_iter().for_each(say);
    let guard = Secrets::find(&loaded, &keeper.places, &limits::AT_START).guard();
    let (policy, name_servers) =
        (Arc::new(loaded.policy), args.resolve.then_some(loaded.options.proxy.dns));
    policy::say_warnings(&policy);

    let (target, action) = request.clone().ok().unzip();
    let subject = Subject { target, action: action.flatten(), ..Subject::default() };
    let outcome = request
        .and_then(|(target, action)| judge(&policy, &guard, target, action.as_ref(), name_servers));
    let (rule, address, refusal) = match &outcome {
        Ok(allowed) => (allowed.rule.as_ref(), allowed.address, None),
        Err(Stop::Refused(refusal) | Stop::Malformed(refusal)) => {
            (refusal.rule.as_ref(), None, Some(refusal))
        }
        Err(Stop::Failed(failure)) => bail!("{failure}"),
    };
    let access = rule.and_then(|rule| rule.access()).map(Access::as_str);
    let what = Inert(subject.describe(&guard));
    match refusal {
        _ if args.json => print_json(&Verdict {
            verdict: if refusal.is_some() { "block" } else { "allow" },
            reason: refusal.map(|refusal| refusal.reason),
            method: method.as_str(),
            host: subject
                .target
                .as_ref()
                .map(|target| guard.scrub(&target.host.to_string()).into()),
            port: subject.target.as_ref().map(|target| target.port),
            path: subject.action.as_ref().map(|action| guard.scrub(action.path())),
            address,
            access,
            rule: rule.map(|rule| &*rule.text),
            source: rule.map(|rule| &rule.source),
            secret: refusal.and_then(|refusal| refusal.secret.as_deref()),
            detail: refusal.map(|refusal| guard.scrub(&refusal.detail)),
            fix: refusal.map(|refusal| guard.scrub(&refusal.fix.to_string()).into()),
        }),
        Some(refusal) => print(format!(
            "blocked {what} ({}): {}\nFix: {}\n",
            refusal.reason,
            Inert(guard.scrub(&refusal.detail)),
            Inert(guard.scrub(&refusal.fix.to_string()))
        )),
        None => {
            let at = address.map(|address| format!(" at {address}")).unwrap_or_default();
            let rule = rule.map(ToString::to_string).unwrap_or_default();
            print(format!("allowed {what}{at} ({}): {}\n", access.unwrap_or_default(), Inert(rule)))
        }
    }?;
    Ok(ExitCode::from(u8::from(refusal.is_some())))
}

/// The target, and the action unless the URL stands for a tunnel. A URL that the proxy would
/// refuse for its host is a verdict; text that is no URL is an error.
fn parse(text: &str, method: Method) -> anyhow::Result<Result<(Target, Option<Action>), Stop>> {
    let url = if text.contains("://") {
        Url::parse(text)
    } else {
        Url::parse(&format!("https://{text}"))
    };
    let url = url.context("the URL is not valid")?;
    if matches!(url.scheme(), "http" | "https" | "ws" | "wss") {
        let hop = Hop::to_url(&url, method).map_err(Stop::from);
        return Ok(hop.map(|hop| (hop.target, Some(hop.action))));
    }
    let port = url.port_or_known_default().or((url.scheme() == "ssh").then_some(22));
    let port = port.with_context(|| format!("a {}: URL needs a host and a port", url.scheme()))?;
    let host: Result<_, BadHost> = Host::parse(url.host_str().unwrap_or_default());
    Ok(host.map(|host| (Target { host, port }, None)).map_err(Stop::from))
}

fn judge(
    policy: &Arc<Policy>,
    guard: &Arc<Guard>,
    target: Target,
    action: Option<&Action>,
    name_servers: Option<Vec<SocketAddr>>,
) -> Result<Allowed, Stop> {
    let cleared = policy.clear(target, action)?;
    let warrant = match action {
        Some(action) if action.method() == Method::CONNECT => cleared.warrant(),
        Some(action) => match cleared.approve(action)? {
            Approval::Granted(approved) => guard
                .screen(
                    &cleared,
                    approved,
                    action,
                    &http::HeaderMap::new(),
                    &Placeholders::default(),
                )?
                .approved()
                .warrant()
                .clone(),
            Approval::IfBodyReads(provisional) => provisional.if_it_reads(),
        },
        None if cleared.passage() == Passage::Tunnel => cleared.warrant(),
        None => return Err(cleared.not_http("only a tunnel carries this protocol").into()),
    };
    guard.check_host(&cleared)?;
    // The question is what the rules say, even where the config only observes.
    let rule = match warrant {
        Warrant::Rule(rule) => Some(rule),
        Warrant::Observed(refusal) => return Err((*refusal).into()),
    };
    Ok(Allowed { rule, address: screen(&cleared, name_servers)? })
}

/// Looks a name up only if `name_servers` is given; an empty list means the system's.
fn screen(
    cleared: &Cleared,
    name_servers: Option<Vec<SocketAddr>>,
) -> Result<Option<IpAddr>, Stop> {
    let resolved = match Resolver::fixed(&cleared.target().host) {
        Some(resolved) => Arc::new(resolved),
        None if let Some(name_servers) = name_servers => {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            let runtime = runtime.map_err(|error| {
                crate::stop::FailureKind::Dns.caused_by("cannot resolve", &error)
            })?;
            runtime.block_on(Resolver::new(name_servers, None).resolve(cleared))?
        }
        None => return Ok(None),
    };
    let route = cleared.screen(&resolved, &egress::this_machine(Vec::new()))?;
    Ok(route.addresses().first().map(|address| address.ip()))
}
