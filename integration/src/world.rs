//! A scratch home, project and managed folder, with an origin and a name server beside them.
//! Programs started here get a cleared environment.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Arc, LazyLock};

use fetchfence_certs::{Authority, Leaves, Lifetime};
use serde_json::Value;
use tempfile::TempDir;

use crate::{Dns, Origin, Proxy, Ran, Started};

/// The real binary, built if need be. `FETCHFENCE_BIN` names another, such as a release build.
pub fn binary() -> &'static Path {
    static BINARY: LazyLock<PathBuf> = LazyLock::new(|| {
        if let Some(given) = std::env::var_os("FETCHFENCE_BIN") {
            return fs::canonicalize(given).unwrap();
        }
        // Naming this program too keeps the features, and so the compiled crates, that it was built with.
        let this = std::env::current_exe().unwrap();
        let also = if this.parent().unwrap().ends_with("examples") {
            ["--example", "demo"]
        } else if this.file_name().unwrap().to_string_lossy().starts_with("proxy-") {
            ["--bench", "proxy"]
        } else {
            ["--test", "black_box"]
        };
        let mut build = Command::new(env!("CARGO"));
        build.args(["build", "--quiet", "--workspace", "--bin", "fetchfence"]).args(also);
        build
            .args((!cfg!(debug_assertions)).then_some("--release"))
            .current_dir(env!("CARGO_MANIFEST_DIR"));
        let profile = this.ancestors().nth(2).unwrap();
        build.arg("--target-dir").arg(profile.parent().unwrap());
        // What cargo set for this program would look like a change to build scripts that watch it.
        for (name, _) in std::env::vars().filter(|(name, _)| {
            name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_")
        }) {
            build.env_remove(name);
        }
        Ran::of(&mut build).ok();
        profile.join("fetchfence")
    });
    &BINARY
}

pub struct World {
    pub dns: Dns,
    pub origin: Origin,
    leaves: Arc<Leaves>,
    folder: TempDir,
}

impl World {
    #[expect(clippy::new_without_default, reason = "it starts servers")]
    pub fn new() -> Self {
        let folder = tempfile::Builder::new().prefix("fetchfence-").tempdir().unwrap();
        fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o755)).unwrap();
        let leaves =
            Arc::new(Leaves::new(Authority::generate(Lifetime::days(2)).unwrap(), 100).unwrap());
        let origin = Origin::start(
            "127.0.0.1:0",
            &["h2", "http/1.1"],
            leaves.clone(),
            folder.path().join("site"),
        );
        let world = Self { dns: Dns::start("127.0.0.1:0"), origin, leaves, folder };
        for name in ["home", "project", "managed", "site"] {
            fs::create_dir(world.path(name)).unwrap();
        }
        world.write("origin-ca.pem", world.leaves.authority().certificate_pem());
        world
    }

    /// Another origin under the same CA, offering these protocols by ALPN.
    pub fn origin_at(&self, address: &str, protocols: &[&str]) -> Origin {
        Origin::start(address, protocols, self.leaves.clone(), self.path("site"))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().canonicalize().unwrap().join(name)
    }

    pub fn text_path(&self, name: &str) -> String {
        self.path(name).display().to_string()
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    /// Writes the user's Claude Code settings, one entry to a line.
    pub fn settings(&self, settings: Value) {
        self.write("home/.claude/settings.json", format!("{settings:#}"));
    }

    /// Any program, started in the project.
    pub fn program(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        let path =
            format!("{}:{}", binary().parent().unwrap().display(), std::env::var("PATH").unwrap());
        command.env_clear().env("PATH", path).env("HOME", self.path("home"));
        command.current_dir(self.path("project")).stdin(Stdio::null());
        command
    }

    /// A server, by a shell command.
    pub fn start(&self, command: &str) -> Started {
        Started(
            self.program("sh")
                .args(["-c", &format!("exec {command}")])
                .stderr(Stdio::null())
                .spawn()
                .unwrap(),
        )
    }

    pub fn shell(&self, script: &str) -> Ran {
        Ran::of(self.program("sh").args(["-ec", script]))
    }

    /// A command that takes the policy flags, with the scratch managed folder.
    pub fn fetchfence(&self, command: &str, args: &[&str]) -> Command {
        let mut fetchfence = self.program(binary());
        fetchfence.args([command, "--managed-dir", &self.text_path("managed")]).args(args);
        fetchfence
    }

    pub fn check(&self, args: &[&str]) -> Ran {
        Ran::of(&mut self.fetchfence("check", args))
    }

    pub fn trust(&self) -> String {
        Ran::of(&mut self.fetchfence("trust", &["--yes"])).ok()
    }

    /// `allow`, or the reason for which `check` refuses.
    #[track_caller]
    pub fn verdict(&self, args: &[&str]) -> String {
        let ran = self.check(&[args, &["--json"]].concat());
        let verdict: Value =
            serde_json::from_str(&ran.stdout).unwrap_or_else(|_| panic!("{ran:?}"));
        assert_eq!(ran.code, Some((verdict["verdict"] != "allow").into()));
        verdict["reason"].as_str().unwrap_or("allow").into()
    }

    /// The flags that make a proxy use this world's name server and reach its origin.
    pub fn wiring(&self) -> Vec<String> {
        let flags = [
            "--dns",
            &self.dns.address.to_string(),
            "--upstream-ca",
            &self.text_path("origin-ca.pem"),
        ];
        flags.iter().chain(&["--allow-net", "127.0.0.1/32"]).map(|flag| flag.to_string()).collect()
    }

    pub fn serve_command(&self, args: &[&str]) -> Command {
        let mut serve = self.fetchfence("serve", args);
        for flag in ["--listen", "--metrics"].into_iter().filter(|flag| !args.contains(flag)) {
            serve.args([flag, "127.0.0.1:0"]);
        }
        serve.args(self.wiring());
        serve
    }

    pub fn serve(&self, args: &[&str]) -> Proxy<'_> {
        Proxy::start(self, &mut self.serve_command(args))
    }

    /// `fetchfence run`, wired to this world, on a shell script.
    pub fn run_command(&self, flags: &[&str], script: &str) -> Command {
        let mut run = self.fetchfence("run", flags);
        run.args(self.wiring()).args(["--", "sh", "-ec", script]);
        run
    }

    pub fn run(&self, flags: &[&str], script: &str) -> Ran {
        Ran::of(&mut self.run_command(flags, script))
    }

    /// The same command as a user who is not root, who is then given the whole world.
    pub fn without_root(&self, command: Command) -> Command {
        const USER: u32 = 54321;
        if !rustix::process::geteuid().is_root() {
            return command;
        }
        // The build folder may be out of that user's reach.
        self.shell(&format!(
            "cp -n {} ../fetchfence; chown -R {USER}:{USER} ..",
            binary().display()
        ))
        .ok();
        let mut lesser = self.program(self.path("fetchfence"));
        lesser
            .args(command.get_args())
            .env("PATH", format!("{}:/usr/local/bin:/usr/bin:/bin:/usr/sbin", self.text_path("")));
        lesser.uid(USER).gid(USER);
        lesser
    }

    /// The origin heard only GETs for `host`, and the name server only that name.
    pub fn assert_only_read(&self, host: &str) {
        assert!(
            self.origin
                .seen()
                .iter()
                .all(|seen| seen.method == "GET" && seen.host.starts_with(host))
        );
        assert!(self.dns.asked().iter().all(|name| name == host));
    }

    /// The records in the default audit log.
    pub fn records(&self) -> Vec<Value> {
        let log = self.read("home/.local/state/fetchfence/audit.jsonl");
        let whole_lines = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        whole_lines.map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Waits for a record that has these fields.
    #[track_caller]
    pub fn record(&self, fields: Value) -> Value {
        let has_all = |record: &Value| {
            fields.as_object().unwrap().iter().all(|(name, value)| record[name] == *value)
        };
        crate::eventually(&format!("a record with {fields}"), || {
            self.records().into_iter().find(has_all)
        })
    }

    /// Makes a bare repository with one commit, which the origin serves under `/git/NAME`.
    pub fn repository(&self, name: &str) {
        self.write(
            "home/.gitconfig",
            "[user]\nname = Tester\nemail = tester@example.test\n[init]\ndefaultBranch = main\n",
        );
        self.shell(&format!(
            "work=$(mktemp -d ../work.XXXXXX); cd $work; git init -q; echo content > file; git add .; git commit -qm first
             git clone -q --bare . ../site/{name}"
        ))
        .ok();
    }
}

impl Drop for World {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let records = self.records();
            records[records.len().saturating_sub(12)..]
                .iter()
                .for_each(|record| eprintln!("log: {record}"));
        }
    }
}
