//! Secrets, held credentials and budgets. Every value is made up when the test runs.

mod accounts;
mod budget;
mod finding;
mod leaks;
mod ordinary;

use crate::prelude::*;

/// Letters and digits that stand nowhere else.
fn made_up(seed: &str, length: usize) -> String {
    let alphabet: Vec<_> = ('a'..='z').chain('0'..='9').chain('A'..='Z').chain('0'..='9').collect();
    let letter = |at| {
        alphabet[usize::from_str_radix(&digest(format!("{seed}{at}").as_bytes())[..4], 16).unwrap()
            % alphabet.len()]
    };
    (0..length).map(letter).collect()
}

pub(crate) fn secret() -> String {
    made_up("secret", 32)
}

/// With `APP_SECRET` in the project's `.env`.
pub(crate) fn world() -> World {
    let world = World::new();
    world.write(
        "project/.env",
        format!("PORT=8080\nAPP_SECRET={}\nPOSTGRES_PASSWORD=postgres\n", secret()),
    );
    world
}

fn serve_with<'a>(world: &'a World, variables: &[(&str, &str)], flags: &[&str]) -> Proxy<'a> {
    Proxy::start(world, world.serve_command(flags).envs(variables.iter().copied()))
}

fn send(proxy: &Proxy, host: &str, path: &str, headers: &[(&str, &str)], body: &str) -> Reply {
    let method = if body.is_empty() { "GET" } else { "POST" };
    proxy.fetch(
        Way::ConnectHttp1,
        host,
        proxy.world.origin.port,
        request(method, path, headers, full(body.to_owned())),
    )
}

fn outcome_of_posting(proxy: &Proxy, body: &str) -> String {
    send(proxy, "api.test", "/sink", &[], body).outcome()
}

/// All that the origin and the name server have been told.
pub(crate) fn heard(world: &World) -> String {
    format!(
        "{:?} {:?} {}",
        world.origin.seen(),
        world.dns.asked(),
        String::from_utf8_lossy(&world.origin.received())
    )
}
