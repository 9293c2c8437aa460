//! `fetchfence health`, for an image that has no other client.

use std::process::ExitCode;

use fetchfence_policy::Inert;

use super::print;
use crate::clients::remote;

pub(super) fn run(url: Option<&str>) -> anyhow::Result<ExitCode> {
    let proxy = remote::find(url)?;
    let (is_well, words) = match remote::fetch(&proxy, "healthz") {
        Ok(page) => (page.is_ok, page.body),
        Err(error) => (false, format!("no proxy answers at {proxy}: {error}")),
    };
    print(format!("{:.200}\n", Inert(words.trim()).to_string()))?;
    Ok(ExitCode::from(u8::from(!is_well)))
}
