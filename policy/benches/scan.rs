//! The speed of the secret scan with 1,000 known secrets. Given files or folders, it also scans each
//! file in them as one body, and lists those that would be refused.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::Engine;
use fetchfence_policy::secrets::{Guard, Placeholders, Screened, Secret};
use fetchfence_policy::{
    Access, Approval, Document, Effect, Hop, Policy, Posture, Refusal, Rule, Scope, Source,
};
use http::HeaderMap;

const SIZE: usize = 64 << 20;

fn main() -> Result<(), Box<dyn Error>> {
    let mut state = 1_u64;
    let mut random = |length: usize| -> Vec<u8> {
        let mut next = || {
            state = state
                .wrapping_mul(6_364_136_223_846_793_005)
                .wrapping_add(1_442_695_040_888_963_407);
            (state >> 56) as u8
        };
        (0..length).map(|_| next()).collect()
    };
    let base64 = |bytes| base64::engine::general_purpose::STANDARD.encode(bytes);
    let secrets = (0..1000)
        .map(|n| Secret::new(&format!("S{n}"), "", &base64(random(12 + n % 40))))
        .collect();
    let started = Instant::now();
    let guard = Arc::new(Guard::new(secrets, |_| Vec::new()));
    println!("1,000 secrets taken in: {:.1?}", started.elapsed());
    let screened = screened(&guard)?;

    let sources = ["src", "../proxy/src"]
        .iter()
        .flat_map(|folder| files(&Path::new(env!("CARGO_MANIFEST_DIR")).join(folder)));
    let sources: Vec<_> = sources.map(std::fs::read_to_string).collect::<Result<_, _>>()?;
    let messages: Vec<_> = sources
        .iter()
        .map(
            |text| serde_json::json!({"role": "user", "content": [{"type": "text", "text": text}]}),
        )
        .collect();
    let rows: Vec<_> = (0..9999).map(|n| serde_json::json!({"id": n * 7919, "name": format!("item {n}"), "tags": ["a", "b"], "price": 1.5})).collect();
    for (name, sample) in [
        ("source text", sources.concat().into_bytes()),
        ("JSON, a conversation", serde_json::to_vec(&messages)?),
        ("JSON, records", serde_json::to_vec(&rows)?),
        ("random bytes", random(SIZE)),
        ("base64", base64(random(SIZE / 4)).into_bytes()),
        ("one letter", vec![b'a'; 1024]),
    ] {
        let body = sample.repeat(SIZE.div_ceil(sample.len()));
        let mut best = Duration::MAX;
        for _ in 0..5 {
            let started = Instant::now();
            scan(&screened, &body).map_err(|refusal| refusal.detail)?;
            best = best.min(started.elapsed());
        }
        println!(
            "{name:22} {:.2} GiB/s",
            body.len() as f64 / best.as_secs_f64() / f64::from(1 << 30)
        );
    }

    for root in std::env::args().skip(1).filter(|word| !word.starts_with('-')) {
        let (mut count, mut bytes, mut refused, mut time) = (0, 0, 0, Duration::ZERO);
        for path in files(root.as_ref()) {
            let (body, started) = (std::fs::read(&path)?, Instant::now());
            if let Err(refusal) = scan(&screened, &body) {
                println!("{}: {}", path.display(), refusal.detail);
                refused += 1;
            }
            (count, bytes, time) = (count + 1, bytes + body.len(), time + started.elapsed());
        }
        println!("{root}: {refused} of {count} files refused; {} MiB in {time:.2?}", bytes >> 20);
    }
    Ok(())
}

fn screened(guard: &Arc<Guard>) -> Result<Screened, Box<dyn Error>> {
    let source = Source::new(Scope::User, "");
    let mut document = Document::new(source.clone());
    document.rules.push(Rule::parse(Effect::Allow(Access::Write), "api.test", source)?.into());
    let policy = Arc::new(Policy::merge(&[document], Posture::default()));
    let screen = |Hop { target, action }| {
        let cleared = policy.clear(target, Some(&action)).ok()?;
        let Approval::Granted(approved) = cleared.approve(&action).ok()? else { return None };
        guard.screen(&cleared, approved, &action, &HeaderMap::new(), &Placeholders::default()).ok()
    };
    Ok(Hop::to_url(&"https://api.test/".parse()?, http::Method::POST)
        .ok()
        .and_then(screen)
        .ok_or("the request was refused")?)
}

fn scan(screened: &Screened, body: &[u8]) -> Result<(), Refusal> {
    let Some(mut scan) = screened.body_scan(&HeaderMap::new())? else { return Ok(()) };
    for piece in body.chunks(64 << 10) {
        scan.feed(piece)?;
        std::hint::black_box(scan.held());
    }
    scan.finish()
}

fn files(path: &Path) -> Vec<PathBuf> {
    match std::fs::read_dir(path) {
        Ok(folder) if !path.is_symlink() => {
            folder.flatten().flat_map(|entry| files(&entry.path())).collect()
        }
        _ => path.is_file().then(|| path.into()).into_iter().collect(),
    }
}
