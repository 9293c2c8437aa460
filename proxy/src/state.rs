//! The state folder. Only its owner can enter it, and a file in it is replaced whole or not at all.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use fetchfence_certs::{Authority, Lifetime};

/// The first line of the saved CA. PEM readers skip it.
const AUTHORITY_FORMAT: &str = "fetchfence-ca 1\n";

pub(crate) const PRIVATE: u32 = 0o600;
pub(crate) const PUBLIC: u32 = 0o644;

pub(crate) struct State {
    folder: PathBuf,
}

impl State {
    pub(crate) fn open(folder: PathBuf) -> anyhow::Result<Self> {
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&folder);
        made.with_context(|| format!("cannot make the state folder {}", folder.display()))?;
        Ok(Self { folder })
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    /// Shuts out other fetchfence processes until the returned file is dropped.
    pub(crate) fn lock(&self) -> anyhow::Result<File> {
        let locked = File::open(&self.folder).and_then(|folder| folder.lock().map(|()| folder));
        locked.with_context(|| format!("cannot lock {}", self.folder.display()))
    }

    /// Loads the saved CA, making or renewing it as needed, and leaves its certificate in `ca.pem`.
    pub(crate) fn authority(&self) -> anyhow::Result<Authority> {
        let _lock = self.lock()?;
        let path = self.path("ca-key.pem");
        let advice =
            || format!("cannot use the CA in {}; remove it to get a new one", path.display());
        let (authority, changed) = match fs::read(&path) {
            Ok(saved) if !saved.starts_with(AUTHORITY_FORMAT.as_bytes()) => {
                bail!("{}: it is damaged, or from a later fetchfence", advice())
            }
            Ok(saved) => Authority::from_saved(&saved).with_context(advice)?,
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                (Authority::generate(Lifetime::SAVED)?, true)
            }
            Err(error) => return Err(error).with_context(advice),
        };
        if changed {
            let secret = format!("{AUTHORITY_FORMAT}{}", authority.secret_pem());
            replace(&path, secret.as_bytes(), PRIVATE)?;
        }
        replace(&self.path("ca.pem"), authority.certificate_pem().as_bytes(), PUBLIC)?;
        Ok(authority)
    }
}

/// Gives `path` this content atomically and durably, unless it has it already.
pub(crate) fn replace(path: &Path, content: &[u8], mode: u32) -> anyhow::Result<()> {
    let write = || -> io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(Path::new(".")))?;
        file.as_file().set_permissions(fs::Permissions::from_mode(mode))?;
        file.write_all(content)?;
        file.as_file().sync_data()?;
        Ok(file.persist(path).map(drop)?)
    };
    if fs::read(path).is_ok_and(|old| old == content) {
        return Ok(());
    }
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// Writes a new file with exactly this mode, whatever the umask.
pub(crate) fn create(path: &Path, content: &[u8], mode: u32) -> io::Result<()> {
    let mut file = File::options().write(true).create_new(true).mode(mode).open(path)?;
    file.set_permissions(fs::Permissions::from_mode(mode))?;
    file.write_all(content)
}
