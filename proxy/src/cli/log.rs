//! `fetchfence report` and `fetchfence log verify`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use fetchfence_policy::Inert;

use super::{counted, print, proxy};
use crate::audit::{self, Logs};
use crate::report::{Format, Report};

pub(super) fn report(format: Format, logs: &[PathBuf]) -> anyhow::Result<ExitCode> {
    let logs = match logs {
        [] => {
            let log = proxy::default_log()?;
            let nothing = || {
                format!(
                    "{} holds no run; make one with `fetchfence run -- CMD`, or name a log",
                    log.display()
                )
            };
            Logs::latest_run(&log, |_| true)?.with_context(nothing)?
        }
        named => Logs::whole(named),
    };
    print(Report::of(&logs)?.render(format)?).map(|()| ExitCode::SUCCESS)
}

pub(super) fn verify(log: Option<PathBuf>, head: Option<&[u8]>) -> anyhow::Result<ExitCode> {
    let found = audit::verify(&log.map_or_else(proxy::default_log, Ok)?, head)?;
    let remarks = found.remarks.iter().map(|remark| format!("note: {}\n", Inert(remark)));
    let faults = found.faults.iter().map(|fault| format!("{}\n", Inert(fault)));
    print(format!(
        "{}The log is {}: {} in {}, with the head {}.\n",
        remarks.chain(faults).collect::<String>(),
        if found.faults.is_empty() { "whole" } else { "NOT whole" },
        counted(found.records as usize, "record"),
        counted(found.files, "file"),
        found.head,
    ))?;
    Ok(ExitCode::from(u8::from(!found.faults.is_empty())))
}
