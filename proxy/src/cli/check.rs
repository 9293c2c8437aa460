//! `fetchfence check`: the proxy's own stages, without the proxy.

use std::borrow::Cow;
use std::net::IpAddr;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, bail};
use fetchfence_policy::{Access, Inert, Reason, Source, Warrant};
use http::Method;
use serde::Serialize;

use super::args::CheckArgs;
use super::{policy, print, print_json, say};
use crate::audit::Subject;
use crate::guard::Secrets;
use crate::limits;
use crate::options::Given;
use crate::stop::Stop;
use crate::verdict::{judge, parse};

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
        Ok((Warrant::Rule(rule), address)) => (Some(rule), *address, None),
        // The question is what the rules say, even where the config only observes.
        Ok((Warrant::Observed(refusal), _)) => (refusal.rule.as_ref(), None, Some(&**refusal)),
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
