//! `fetchfence suggest`: reads get their host, and an upload gets only its method and path.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use fetchfence_policy::{Access, Action, Effect, Inert, Pattern, Target};

use super::{print, proxy};
use crate::audit::{Logs, Record, Verdict};

#[derive(Default)]
struct Suggestion {
    rules: BTreeMap<Access, BTreeSet<String>>,
    /// What no narrow rule can allow, for the person to decide.
    remarks: BTreeSet<String>,
}

pub(super) fn run(logs: &[PathBuf]) -> anyhow::Result<ExitCode> {
    let observes = |record: &Record| &*record.mode == "observe";
    let logs = match logs {
        [] => Logs::latest_run(&proxy::default_log()?, observes)?,
        named => Some(Logs::whole(named)),
    };
    let mut suggestion = None::<Suggestion>;
    logs.iter().try_for_each(|logs| {
        logs.read(|record| {
            if observes(record) {
                suggestion.get_or_insert_default().add(record)
            }
        })
        .map(drop)
    })?;
    let suggestion = suggestion.context(
        "the log holds no --observe run; make one with `fetchfence run --observe -- CMD`",
    )?;
    print(suggestion.to_toml()).map(|()| ExitCode::SUCCESS)
}

impl Suggestion {
    fn add(&mut self, record: &Record) {
        let (Some(target), None) = (record.target(), record.expected) else { return };
        let need = Effect::ALL.into_iter().find_map(|effect| match effect {
            Effect::Allow(access) if Some(access.as_str()) == record.access.as_deref() => {
                Some(access)
            }
            _ => None,
        });
        let action = || {
            Some(Action::assumed(
                record.method.as_ref()?.parse().ok()?,
                record.path.as_ref()?.parse().ok()?,
            ))
        };
        match (record.verdict, need, action()) {
            (Some(Verdict::Block), ..) => {
                let (reason, fix) = (
                    record.reason.as_deref().unwrap_or_default(),
                    record.fix.as_deref().unwrap_or_default(),
                );
                self.remarks.insert(format!(
                    "{} was blocked even so ({reason}). Fix: {fix}",
                    target.brief()
                ));
            }
            (Some(Verdict::WouldBlock), Some(Access::Tunnel), _) => {
                self.allow(Access::Tunnel, target.to_string())
            }
            // An upload that a redirect invited has a record of its own if it was made.
            (Some(Verdict::WouldBlock), Some(Access::Write), _)
                if record.reason.as_deref() == Some("redirect") => {}
            (Some(Verdict::WouldBlock), Some(access), Some(action))
                if access == Access::Write || action.is_plain_post() =>
            {
                self.allow_exactly(access, &target, &action);
            }
            (Some(Verdict::WouldBlock), Some(Access::Read), _) => {
                self.allow(Access::Read, target.brief())
            }
            _ => {}
        }
    }

    fn allow(&mut self, access: Access, pattern: String) {
        self.rules.entry(access).or_default().insert(pattern);
    }

    fn allow_exactly(&mut self, access: Access, target: &Target, action: &Action) {
        if let Some(pattern) = Pattern::exactly(target, action) {
            self.allow(access, pattern.to_string());
        } else {
            let text = format!("{} {target}{}", action.method(), action.path());
            let wider = format!("{} {target}", action.method());
            self.remarks.insert(format!("No rule can name the path of {text} exactly. allow-write = [\"{wider}\"] would allow every path"));
        }
    }

    fn to_toml(&self) -> String {
        let mut text = "version = 1\n".to_owned();
        for (access, patterns) in &self.rules {
            text += &format!("\n{} = [\n", Effect::Allow(*access).key());
            text.extend(
                patterns
                    .iter()
                    .map(|pattern| format!("  {},\n", toml::Value::from(pattern.as_str()))),
            );
            text += "]\n";
        }
        if self.rules.is_empty() && self.remarks.is_empty() {
            text += "\n# The rules in force allowed everything.\n";
        }
        text.extend(self.remarks.iter().map(|remark| format!("\n# {}\n", Inert(remark))));
        text
    }
}
