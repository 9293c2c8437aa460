//! The command line. Exit codes: 0 for yes, 1 for no, 2 for an error.

mod args;
mod check;
mod consent;
mod doctor;
mod env;
mod health;
mod hook;
mod log;
mod policy;
mod proxy;
mod rules;
mod run;
mod serve;
mod suggest;

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches};
use fetchfence_policy::{Inert, SyntaxError};

use self::args::{Cli, Command, HookCommand, LogCommand};
use crate::options::Given;
use crate::sources::LoadError;

pub fn main() -> ExitCode {
    let failure =
        ExitCode::from(match std::env::args_os().nth(1).as_ref().and_then(|word| word.to_str()) {
            // Any other code could be the command's own.
            Some("run") => crate::confine::OWN_FAILURE,
            // Claude Code would take 2 for a refusal of the tool call.
            Some("hook") => 1,
            _ => 2,
        });
    let parsed = Cli::command()
        .try_get_matches()
        .and_then(|matches| Ok((Cli::from_arg_matches(&matches)?, matches)));
    let (command, given) = match parsed {
        Ok((cli, matches)) => (
            cli.command,
            matches.subcommand().map(|(_, flags)| Given::on(flags)).unwrap_or_default(),
        ),
        Err(error) => {
            let _ = error.print();
            return if error.use_stderr() { failure } else { ExitCode::SUCCESS };
        }
    };
    let outcome = match command {
        Command::Run(args) => run::run(&args, given),
        Command::Serve(args) => serve::run(&args, given),
        Command::Env(args) => env::run(&args),
        Command::Check(args) => check::run(&args, given),
        Command::Rules(args) => rules::run(&args, given),
        Command::Allow(args) => consent::allow(&args, given),
        Command::Trust(args) => consent::trust(&args, given),
        Command::Suggest { logs } => suggest::run(&logs),
        Command::Report { format, logs } => log::report(format, &logs),
        Command::Log(LogCommand::Verify { log, head }) => log::verify(log, head.as_deref()),
        Command::Watch { pid } => consent::watch(pid),
        Command::Hook { change: None, proxy } => hook::run(proxy.as_deref()),
        Command::Hook { change: Some(HookCommand::Install(place)), .. } => {
            hook::install(&place, true)
        }
        Command::Hook { change: Some(HookCommand::Uninstall(place)), .. } => {
            hook::install(&place, false)
        }
        Command::Health { proxy } => health::run(proxy.as_deref()),
        Command::Doctor(args) => doctor::run(&args, given),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "fetchfence", &mut script);
            print(String::from_utf8_lossy(&script)).map(|()| ExitCode::SUCCESS)
        }
    };
    outcome.unwrap_or_else(|error| {
        say(format!("{error:#}"));
        if let Some(LoadError::Syntax(SyntaxError { excerpt: Some(text), line, column, .. })) =
            error.downcast_ref()
        {
            let indent = Inert(text.chars().take(column - 1).collect::<String>())
                .to_string()
                .chars()
                .count();
            let _ = write!(io::stderr(), "{line:>5} | {}\n      | {:indent$}^\n", Inert(text), "");
        }
        failure
    })
}

/// Writes one inert line to standard error.
pub(crate) fn say(line: impl Display) {
    let _ = io::stderr().write_all(format!("fetchfence: {}\n", Inert(line)).as_bytes());
}

/// Writes to standard output. A reader that has seen enough is not an error.
fn print(text: impl AsRef<str>) -> anyhow::Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_ref().as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

fn print_json(value: &impl serde::Serialize) -> anyhow::Result<()> {
    print(serde_json::to_string_pretty(value)? + "\n")
}

/// `1 rule`, `2 rules`.
pub(crate) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
