//! `fetchfence doctor`.

use std::process::ExitCode;

use fetchfence_policy::{Inert, Scope};

use super::args::DoctorArgs;
use super::{counted, print, print_json};
use crate::doctor::{self, Finding, Level};
use crate::options::Given;
use crate::sources::Places;

pub(super) fn run(args: &DoctorArgs, given: Given) -> anyhow::Result<ExitCode> {
    let mut keeper = args.policy.rules.keeper(given, None)?;
    let findings = match keeper.view() {
        Ok(loaded) => doctor::examine(&loaded, &keeper.places, args.proxy.as_deref()),
        Err(error) => vec![doctor::unloadable(&error, &keeper.places)],
    };
    let problems = findings.iter().filter(|finding| finding.level == Level::Problem).count();
    if args.json {
        print_json(&serde_json::json!({"v": 1, "problems": problems, "findings": findings}))?;
    } else {
        let lines: String =
            findings.iter().map(|finding| describe(finding, &keeper.places)).collect();
        print(format!("{lines}\n{}.\n", counted(problems, "problem")))?;
    }
    Ok(ExitCode::from(u8::from(problems > 0)))
}

fn describe(Finding { level, message, file, line, fix, .. }: &Finding, places: &Places) -> String {
    let level = match level {
        Level::Problem => "problem",
        Level::Note => "note",
        Level::Ok => "ok",
    };
    let line = line.map(|line| format!(":{line}")).unwrap_or_default();
    let place = file
        .as_ref()
        .map(|file| format!("{}{line}: ", places.show(file, Scope::User)))
        .unwrap_or_default();
    let fix = fix.as_ref().map(|fix| format!("         Fix: {}\n", Inert(fix))).unwrap_or_default();
    format!("{level:7}  {}{}\n{fix}", Inert(place), Inert(message))
}
